"""What import-linter cannot hold of the design."""

import subprocess
import sys
from pathlib import Path

import pytest

import edge_cts

PACKAGE = Path(edge_cts.__file__).parent
ABOUT_BACKENDS = (
    "backends/registry.py",  # the list of the built-in adapters
    *("conformance/test_", "conformance/suites/"),  # each check is about some backend's pass or builder
    "backends/targets/device_runner/CMakeLists.txt",  # the libraries that ExecuTorch installs
    "reference/torchscript/effects.py",  # an operator in Glow's namespace
)


def sources():
    folders = [PACKAGE, *(each for each in PACKAGE.iterdir() if each.is_symlink())]
    found = {path for folder in folders for kind in ("py", "txt", "js", "html") for path in folder.rglob(f"*.{kind}")}
    return {str(path.relative_to(PACKAGE)): path.read_text(encoding="utf-8") for path in found}


@pytest.mark.parametrize("backend", ["xnnpack", "qnn", "glow"])
def test_no_shared_file_names_a_backend(backend):
    naming = {name for name, text in sources().items() if backend in text.lower()}
    assert "backends/registry.py" in naming
    assert [name for name in sorted(naming) if backend not in name and not name.startswith(ABOUT_BACKENDS)] == []


def test_checks_are_listed_without_executorch():
    """pytest's own process must outlive whatever a backend's libraries do."""
    script = (
        "import sys, edge_cts.conformance.plugin.session, edge_cts.conformance.harness.checks.rules as rules\n"
        "print(len({check.module for check in rules.all_checks()}), 'executorch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["7", "False"]
