"""What import-linter cannot hold of the design."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import edge_cts
from edge_cts.backends.registry import OPTIONAL_BACKENDS

PACKAGE = Path(edge_cts.__file__).parent
ABOUT_BACKENDS = (
    "backends/registry.py",  # the list of the built-in adapters
    *("conformance/test_", "conformance/suites/"),  # each check is about some backend's pass or builder
    "backends/targets/device_runner/CMakeLists.txt",  # the libraries that ExecuTorch installs
    "reference/torchscript/effects.py",  # an operator in Glow's namespace
)
BESIDE_THE_INTERFACES = (
    *("registry.use_installed", "cache_folder."),  # where its files are, which a vendor's package knows for itself
    "inspection.spelling.",  # the tools that the manual gives to inspectors
)


def sources():
    folders = [PACKAGE, *(each for each in PACKAGE.iterdir() if each.is_symlink())]
    found = {path for folder in folders for kind in ("py", "txt", "js", "html") for path in folder.rglob(f"*.{kind}")}
    return {str(path.relative_to(PACKAGE)): path.read_text(encoding="utf-8") for path in found}


@pytest.mark.parametrize("backend", ["xnnpack", "qnn", "glow", *OPTIONAL_BACKENDS])
def test_no_shared_file_names_a_backend(backend):
    naming = {name for name, text in sources().items() if backend in text.lower()}
    assert "backends/registry.py" in naming
    assert [name for name in sorted(naming) if backend not in name and not name.startswith(ABOUT_BACKENDS)] == []


@pytest.mark.parametrize("backend", OPTIONAL_BACKENDS)
def test_an_optional_backend_uses_only_what_any_vendor_may(backend):
    nodes = [node for path in PACKAGE.glob(f"backends/{backend}*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        assert not node.level
        names |= {f"{node.module}.{each.name}" for each in node.names}
    allowed = tuple(f"edge_cts.backends.{each}" for each in (backend, *BESIDE_THE_INTERFACES))
    ours = [name.rpartition(".") for name in names if name.startswith("edge_cts") and not name.startswith(allowed)]
    assert ours
    assert [each for each in ours if each[2] not in getattr(importlib.import_module(each[0]), "__all__", ())] == []


def test_checks_are_listed_without_executorch():
    """pytest's own process must outlive whatever a backend's libraries do."""
    script = (
        "import sys, edge_cts.conformance.plugin.session, edge_cts.conformance.harness.checks.rules as rules\n"
        "print(len({check.module for check in rules.all_checks()}), 'executorch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["7", "False"]
