"""The host path needs nothing that only Linux has, and says what is wrong with the machine or its versions."""

import contextlib
import importlib.metadata
import json
import os
import time
from functools import partial
from pathlib import Path

import commands
import psutil
import pytest
from commands import edge_cts, records_in
from results import a_record, a_run

from edge_cts import doctor
from edge_cts.backends.base import Unavailable
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness import dependencies
from edge_cts.conformance.harness.isolation import ForkServer, Limits
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import parse_request
from edge_cts.conformance.harness.settings import Settings
from edge_cts.reports.failures import Ending
from edge_cts.reports.html import render_html
from edge_cts.reports.markdown import render_markdown
from edge_cts.reports.summary import caveats

ENDINGS = {
    "relu/plain": ("pass", None),
    "sqrt/plain": ("wrong-result", "values"),
    "sin/plain": ("crash", "died"),
    "exp/plain": ("crash", "over-memory"),
}
# The installed wheel is taken for one that is not known to work.
ANOTHER_WHEEL = """
import importlib.metadata, os
os.environ.pop("QNN_SDK_ROOT", None)
version = importlib.metadata.version
importlib.metadata.version = lambda name: "9.9.9" if name == "onnxruntime-qnn" else version(name)
from edge_cts.backends.qnn_sdk import load_sdk
load_sdk()
"""
NO_DEVICE = """
from unittest import mock
from executorch.backends.qualcomm.utils.qnn_manager_lifecycle import PyQnnManager
from edge_cts.backends.qnn_sdk import load_sdk
del __import__("os").environ["QNN_SDK_ROOT"]
with mock.patch.object(PyQnnManager.QnnManager, "InitBackend", lambda manager: mock.Mock(value=1)):
    load_sdk.__wrapped__()
"""


@pytest.fixture
def like_macos(monkeypatch):
    folder = Path(commands.__file__).with_name("like_macos")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH")))))


def test_without_linuxs_facilities_a_run_tells_its_endings_apart(like_macos, tmp_path):
    cases = ",".join(ENDINGS)
    run = edge_cts(
        tmp_path, "run", "--backend", "misbehaving:Unruly", "--case-memory", 1500, "--case", cases, "--results", "r"
    )
    assert run.returncode == 1, run.stdout + run.stderr
    records = records_in(tmp_path / "r").items()
    assert {name: (each["verdict"], (each.get("failure") or {}).get("kind")) for name, each in records} == ENDINGS
    assert json.loads((tmp_path / "r/run.json").read_text())["machine"]["architecture"] == "arm64"


def test_without_them_a_hang_is_stopped_and_the_cache_knows_the_libraries(like_macos):
    with contextlib.closing(ForkServer()) as server:
        assert server.call(Path("/proc/self/maps").read_text, Limits()).trouble.is_a(FileNotFoundError)
        assert server.call(partial(time.sleep, 600), Limits(seconds=0.1)).trouble.kind is Ending.TIMED_OUT
        used = server.call(dependencies.files_used, Limits()).value
    assert any(Path(path).stem == "libtorch_cpu" for path in used)


@pytest.mark.skipif(not psutil.LINUX, reason="psutil reads /proc only there")
def test_linux_without_proc_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    with pytest.raises(UsageError, match="To mend it: mount /proc"):
        Runner(Settings())


@pytest.mark.parametrize(
    ("executorch", "torch", "tried"),
    [
        ("1.5.1", "2.13.0+cpu", True),
        ("1.6.0+cpu", "2.15.0+cu130", True),
        ("1.5.1", "2.15.0", False),
        ("1.7.0", "2.15.0", False),
        ("1.6.0+0a1b2c3", "2.15.0", False),
    ],
)
def test_the_summary_and_the_reports_say_when_a_pair_is_untried(executorch, torch, tried):
    run, records = a_run(versions={"executorch": executorch, "torch": torch}), [a_record()]
    for text in (" ".join(caveats(run)), render_markdown(run, records), render_html(run, records)):
        assert ("Untried: executorch" in text) is not tried


def test_doctor_names_untried_versions_and_optional_backends(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "9.9.9")
    monkeypatch.setattr(doctor, "default_backends", list)
    monkeypatch.setenv("EDGE_CTS_PACKAGES", str(tmp_path))
    assert doctor.examine(parse_request()) == 0
    said = capsys.readouterr().out
    assert said.startswith("Untried: executorch 9.9.9 with torch 9.9.9")
    assert "edge-cts install openvino" in said and "edge-cts install tosa" in said


def test_an_unknown_qnn_wheel_is_refused_only_if_it_opens_no_device():
    with contextlib.closing(ForkServer()) as server:
        fitting = server.call(partial(exec, ANOTHER_WHEEL, {}), Limits(), None)
        if fitting.trouble and "cannot open" not in fitting.why and isinstance(fitting.trouble.refusal, Unavailable):
            pytest.skip(fitting.why)
        assert fitting.ok, fitting.why
        refusal = server.call(partial(exec, NO_DEVICE, {}), Limits(), None).trouble.refusal
    assert refusal.cause.endswith("cannot open the HTP emulator of onnxruntime-qnn 9.9.9")
    assert refusal.remedy.startswith("pip install onnxruntime-qnn==2.")
