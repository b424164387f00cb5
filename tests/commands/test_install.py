"""`edge-cts install`, with the real pip and a folder of wheels in place of an index."""

import importlib.util
import os
import sys
import zipfile
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from typer.testing import CliRunner

from edge_cts.backends import package_sets, registry
from edge_cts.backends.base import Unavailable
from edge_cts.cli import app
from edge_cts.conformance.errors import UsageError

WHEEL = {
    "acme_sdk.py": "",
    "tests/__init__.py": "",
    "acme_sdk-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme-sdk\nVersion: 1\nRequires-Dist: numpy<1\n",
    "acme_sdk-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "acme_sdk-1.dist-info/RECORD": "",
}


@pytest.fixture
def pin(tmp_path, monkeypatch):
    """Gives the optional backend `acme` these requirements."""
    with zipfile.ZipFile(tmp_path / "acme_sdk-1-py3-none-any.whl", "w") as wheel:
        for name, text in WHEEL.items():
            wheel.writestr(name, text)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": str(tmp_path)}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setenv("EDGE_CTS_PACKAGES", str(tmp_path / "packages"))
    monkeypatch.setattr(package_sets, "_PINS", tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda *pins: (tmp_path / "acme_packages.toml").write_text(f"requirements = {[*pins]}\ndiscard = ['tests']")


def install(name="acme"):
    return CliRunner().invoke(app, ["install", name], catch_exceptions=False).output


def test_the_packages_are_importable_only_once_the_adapter_asks(pin):
    pin("acme-sdk==1")
    assert "Installing" in install() and "Installing" not in install("ACME")
    assert importlib.util.find_spec("acme_sdk") is None
    registry.use_installed("acme")
    assert importlib.util.find_spec("acme_sdk").origin.startswith(sys.path[0])
    installed = {path.name for path in Path(sys.path[0]).iterdir()} - {"__pycache__"}
    assert installed == {"acme_sdk.py", "acme_sdk-1.dist-info"}
    pin("acme-sdk==2")
    with pytest.raises(Unavailable, match="To mend it: edge-cts install acme"):
        registry.use_installed("acme")


def test_a_failed_install_leaves_nothing(pin, tmp_path):
    pin("acme-sdk==1", "acme-sdk-tools==1")
    with pytest.raises(UsageError, match="acme was not installed: pip ended with status 1"):
        install()
    assert not registry.is_installed("acme") and not list((tmp_path / "packages").iterdir())


def test_what_stands_in_the_way_is_named(pin, tmp_path, monkeypatch):
    pin("acme-sdk==1")
    with pytest.raises(UsageError, match="'xnnpack' is no optional backend"):
        install("xnnpack")
    (tmp_path / "packages").touch()
    with pytest.raises(UsageError, match=r"cannot write to .*packages.*set EDGE_CTS_PACKAGES"):
        install()
    monkeypatch.setattr(package_sets, "distributions", lambda name: [])
    with pytest.raises(UsageError, match=r"no pip; get it with .* -m ensurepip"):
        install()


def test_the_folder_belongs_to_the_python_environment(monkeypatch):
    monkeypatch.delenv("EDGE_CTS_PACKAGES", raising=False)
    assert package_sets.PackageSet.of("openvino").folder.is_relative_to(sys.prefix)


@pytest.mark.parametrize("name", registry.OPTIONAL_BACKENDS)
def test_an_optional_backend_runs_only_when_named_and_says_how_to_get_it(name, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_CTS_PACKAGES", str(tmp_path))
    assert name in registry.known_backends().keys() - registry.default_backends()
    assert all("==" in each for each in package_sets.PackageSet.of(name).requirements)
    with pytest.raises(Unavailable, match=f"To mend it: edge-cts install {name}$"):
        registry.create(name, {}).prepare()


def test_a_vendors_own_adapter_keeps_an_optional_backends_name(monkeypatch):
    theirs = [EntryPoint(name, "acme:Backend", registry.ENTRY_POINT_GROUP) for name in ("openvino", "portable")]
    monkeypatch.setattr(registry, "entry_points", lambda group: theirs)
    assert [name for name, address in registry.known_backends().items() if address == "acme:Backend"] == ["openvino"]
    assert "openvino" in registry.default_backends() and not registry.all_built_in(["openvino"])
