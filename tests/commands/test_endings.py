"""How commands end when nothing is proven, when the suite itself fails, and when --resume finds a change."""

import errno
import sys
from xml.etree import ElementTree

import pytest
import torch
from results import call, store

from edge_cts.backends import registry
from edge_cts.benchmarking import bench
from edge_cts.checking import model_check, reading
from edge_cts.conformance.errors import SuiteError
from edge_cts.conformance.harness import sources
from edge_cts.conformance.harness.fingerprints import fingerprints
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import parse_request
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.fuzzing.search import Fuzzer
from edge_cts.reports.runs import read_results
from edge_cts.reports.writing import holding

HERE = "--backend", "interpreting:Interpreting", "--in-process", "--results", "r"
QUICKLY = "--rounds", 1, "--min-time", 0.01, "--no-baselines"
TRACE = "Traceback (most recent call last):\n  File 'oracle.py'\nKeyError: 'planted'"
MODEL = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return {}

def build():
    return Model(), (torch.randn(3),)
"""


@pytest.fixture
def edge_cts(tmp_path, monkeypatch, capfd):
    """In this process, and without the child that takes fingerprints, which has tests of its own below."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reading, "fingerprints", lambda *_: {})
    for name, body in {"good": "x.relu()", "other": "x + 1", "branching": "x if x.sum() > 0 else -x"}.items():
        (tmp_path / f"{name}.py").write_text(MODEL.format(body))
    return lambda *words: call(capfd, *words)


def plant(monkeypatch, owner, name, case_id, error):
    real = getattr(owner, name)

    def failing(runner, address, *rest, **more):
        if address.id == case_id:
            raise error
        return real(runner, address, *rest, **more)

    monkeypatch.setattr(owner, name, failing)


def ending(folder):
    run, records = read_results(folder / "r")
    return run.complete, [record.id for record in records]


@pytest.mark.parametrize("command", [["check"], ["bench", *QUICKLY]])
def test_an_invalid_model_is_no_success(edge_cts, command):
    result = edge_cts(*command, "good.py", "branching.py", *HERE, "--precision", "FP32")
    assert result.status == 3 and result.out.splitlines()[-1].startswith("Not proven: branching is invalid")


def test_a_run_needs_a_pass(edge_cts):
    declining = "--backend", "misbehaving:Unruly", "--in-process", "--level", "Smoke", "--case"
    result = edge_cts("run", *declining, "neg/plain")
    assert (result.status, result.out.splitlines()[-1]) == (3, "Not proven: no pass in 1 case (1 declined).")
    assert edge_cts("run", *declining, "neg/plain,relu/plain").status == 0
    assert edge_cts("run", *declining, "neg/plain", "--collect-only").status == 0


@pytest.mark.parametrize(
    ("command", "owner", "name"), [(["check"], model_check, "measure_one"), (["bench", *QUICKLY], bench, "measure")]
)
def test_our_own_error_spares_the_other_models(edge_cts, tmp_path, monkeypatch, command, owner, name):
    with monkeypatch.context() as patch:
        plant(patch, owner, name, "good", SuiteError(TRACE))
        result = edge_cts(*command, "good.py", "other.py", *HERE)
    assert (result.status, ending(tmp_path)) == (2, (False, ["other"]))
    assert TRACE in result.err and "incomplete" in result.err.splitlines()[-1]
    for limit in ("--case-timeout", "--case-memory"):
        refused = edge_cts(*command, "good.py", "other.py", *HERE, "--resume", limit, 999)
        assert refused.status == 2 and f"{limit} was" in refused.err
    assert edge_cts(*command, "good.py", "other.py", *HERE, "--resume").status == 0
    assert ending(tmp_path) == (True, ["other", "good"])


def test_our_own_error_is_an_error_to_pytest(edge_cts, tmp_path, monkeypatch):
    plant(monkeypatch, Runner, "run", "relu/plain", SuiteError(TRACE))
    result = edge_cts("run", *HERE, "--case", "relu/plain,add/plain", "--junitxml", "j.xml")
    assert (result.status, ending(tmp_path)) == (2, (False, ["add/plain"])) and TRACE in result.out
    counts = ElementTree.parse(tmp_path / "j.xml").find("testsuite").attrib
    assert [counts[name] for name in ("tests", "errors", "failures", "skipped")] == ["2", "1", "0", "0"]
    assert edge_cts("run", *HERE, "--case", "relu/plain", "--junitxml", "j.xml").status == 2
    assert ending(tmp_path) == (False, [])


def test_our_own_error_makes_a_search_incomplete(edge_cts, tmp_path, monkeypatch):
    def fail(*_):
        raise SuiteError(TRACE)

    monkeypatch.setattr("edge_cts.fuzzing.search.accepted_layers", lambda *_: ["relu"])
    monkeypatch.setitem(registry._BUILT_IN, "npu", "interpreting:Interpreting")
    monkeypatch.setattr(Fuzzer, "examine", fail)
    monkeypatch.setattr("edge_cts.fuzzing.search.Runner", lambda _: Runner(Settings(in_process=True)))
    result = edge_cts("fuzz", "--backend", "NPU", "--precision", "Fp32", "--minutes", 0.001, "--results", "r")
    assert (result.status, result.err.count(TRACE), ending(tmp_path)) == (2, 1, (False, []))


@pytest.mark.parametrize(
    ("command", "owner", "name", "case_id"),
    [
        (["check", "good.py"], model_check, "measure_one", "good"),
        (["run", "--case", "relu/plain"], Runner, "run", "relu/plain"),
    ],
)
def test_a_full_disk_has_no_traceback(edge_cts, monkeypatch, command, owner, name, case_id):
    plant(monkeypatch, owner, name, case_id, OSError(errno.ENOSPC, "No space left on device"))
    result = edge_cts(*command, *HERE)
    text = result.out + result.err
    assert (result.status, text.count("the disk is full"), "Traceback" in text) == (2, 1, False)


@pytest.mark.parametrize("command", [["run"], ["check", "good.py"], ["bench"], ["fuzz", "--backend", "portable"]])
def test_a_folder_is_refused_from_the_start_of_another_run(edge_cts, tmp_path, command):
    (folder := tmp_path / "r").mkdir()
    with holding(folder):
        result = edge_cts(*command, "--results", "r")
    assert (result.status, list(folder.iterdir())) == (2, []) and "still writing" in result.err


def test_junitxml_does_not_replace_a_model(edge_cts, tmp_path):
    assert edge_cts("run", *HERE, "--case", "relu/plain", "--junitxml", "good.py").status == 2
    assert "def build" in (tmp_path / "good.py").read_text()


def test_a_run_with_the_checks_of_an_earlier_release_is_not_resumed(edge_cts, tmp_path):
    store(tmp_path / "r", [], complete=False, conditions={"tests": ["test_execution", "test_passes"]})
    result = edge_cts("run", *HERE, "--case", "relu/plain", "--resume")
    (line,) = result.err.splitlines()
    assert result.status == 2 and "an earlier release began it" in line


def test_only_registered_names_lose_their_case():
    request = parse_request(backend=["XNNPACK,xnnpack", "Qnn", "My.Module:Class"])
    assert request.backends == ["xnnpack", "qnn", "My.Module:Class"]


USES_FILES = """
import pathlib, torch
from safetensors.torch import load_file
import eager_helper

HERE = pathlib.Path(__file__).parent

class Model(torch.nn.Linear):
    def forward(self, x):
        import lazy_helper
        return super().forward(x) * float((HERE / "scale.txt").read_text())

def build():
    model = Model(2, 2)
    model.load_state_dict(load_file(HERE / "weights.safetensors"))
    return model, (torch.randn(2),)
"""


def test_fingerprints_change_with_whatever_a_model_uses_and_with_nothing_else(tmp_path):

    save_file = pytest.importorskip("safetensors.torch").save_file
    texts = {"net.py": USES_FILES, "eager_helper.py": "", "lazy_helper.py": "", "scale.txt": "1", "unused.py": ""}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    save_file(torch.nn.Linear(2, 2).state_dict(), tmp_path / "weights.safetensors")
    model = str(tmp_path / "net.py")
    with Runner(Settings()) as runner:
        seen = [fingerprints(runner, "interpreting:Interpreting", [[Address("net", None, model)]])]

        def changes():
            seen.append(fingerprints(runner, "interpreting:Interpreting", [[Address("net", None, model)]]))
            return {name for name in seen[-1] | seen[-2] if seen[-1].get(name) != seen[-2].get(name)}

        for name in ("unused.py", "eager_helper.py", "lazy_helper.py", "scale.txt"):
            (tmp_path / name).write_text("2")
            assert changes() == {name} - {"unused.py"}
        save_file(torch.nn.Linear(2, 2).state_dict(), tmp_path / "weights.safetensors")
        assert f"a weight or input of {model}" in changes()


def test_resume_refuses_when_a_module_of_own_cases_has_changed(edge_cts, tmp_path, request):
    request.addfinalizer(sources.cases_in.cache_clear)
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in ("resumed_cases", "resumed_helper")])
    (tmp_path / "resumed_helper.py").write_text("from torch import relu as function")
    (tmp_path / "resumed_cases.py").write_text(
        "from edge_cts.conformance.operands import X, case\nfrom resumed_helper import function\n"
        "CASES = [case('mine/a', function, X(3))]"
    )
    command = "run", *HERE, "--cases", "resumed_cases", "--case", "mine/a"
    assert edge_cts(*command).status == 0
    (tmp_path / "resumed_helper.py").write_text("from torch import sigmoid as function")
    result = edge_cts(*command, "--resume")
    assert result.status == 2 and "cannot resume r: resumed_helper.py has changed. " in result.err
