"""The manual's vendor certifies their own adapter, cases, precision and profile, on their own target."""

import re
from pathlib import Path

import pytest
import tomli_w
import vendors_package
from certificates import CLAIM, invoke

import tools
from edge_cts.certification import running
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness import backend_process
from edge_cts.conformance.harness.isolation import InProcess
from edge_cts.conformance.harness.sources import cases_in
from edge_cts.conformance.operands import X, case

BOARD = "acme-lab://7"


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    vendors_package.install(tmp_path, monkeypatch)
    monkeypatch.setattr(backend_process, "ForkServer", InProcess)
    monkeypatch.setattr(running, "_workloads", lambda *claim: [])


def certify(target):
    keys = {"targets": [target], "precisions": ["fp32", "acme8"], "profiles": ["camera.toml"]}
    Path("manifest.toml").write_text(tomli_w.dumps(CLAIM | keys))
    return invoke("certify", "manifest.toml", "--output", "out.zip")


def test_it_is_certified_verified_and_run_again(monkeypatch):
    tools.require("g++")
    done = certify(BOARD)
    assert done.exit_code == 0 and "7 passed, 1 declined" in done.output
    assert f"Target {BOARD}: the vendor's own: acme_lab:Board of acme-sdk 2.1;" in done.output
    again = "verify", "out.zip", "--rerun", 2, "--target", BOARD, "--profile", "camera.toml"
    assert "2 of 8 records were checked" in invoke(*again).output

    monkeypatch.setitem(cases_in("my_cases"), "acme/wide-conv", case("acme/wide-conv", lambda x: x.relu(), X(4)))
    with pytest.raises(UsageError, match="the installed cases are not those of acme/camera@1: acme/wide-conv"):
        invoke(*again)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("conv2d/plain", "conv2d/plane", "acme/camera@1: unknown case 'conv2d/plane'; did you mean conv2d/plain"),
        ('module = "my_cases"', "", "for one of your own, give its group a module"),
        ("my_cases", "my_kases", "the module my_kases: ModuleNotFoundError"),
        ("conv2d/plain", "add/values_nan", "add/values_nan is not run at acme8"),
        ("weight_bits = 8", "weight_bits = 4", "and the backend has Precision(name='acme8'"),
    ],
)
def test_a_profile_that_does_not_fit_what_is_installed_is_refused_before_the_run(old, new, message):
    Path("camera.toml").write_text(Path("camera.toml").read_text().replace(old, new))
    with pytest.raises(UsageError, match=re.escape(message)):
        certify("host")
    assert not list(Path().glob("out.zip*"))


def test_a_vendors_case_cannot_take_the_id_of_one_of_ours():
    Path("easy_cases.py").write_text(Path("my_cases.py").read_text().replace("acme/log", "log/plain"))
    profile = Path("camera.toml").read_text().replace("my_cases", "easy_cases").replace("acme/wide-conv", "log/plain")
    Path("camera.toml").write_text(profile)
    with pytest.raises(UsageError, match="log/plain is that of one of our cases"):
        certify("host")
