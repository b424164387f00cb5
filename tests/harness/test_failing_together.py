"""A failure that needs several cases in one program is reported, and no other failure is taken for one."""

import dataclasses
import shlex

import pytest
import torch
from commands import edge_cts, records_in

from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.isolation import InProcess
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

BACKEND = "interfering:Interfering"


def packed(names, backend=BACKEND, in_process=True):
    """The records by operator."""
    with Runner(Settings(in_process=in_process)) as runner:
        records = runner.run_packed([Address(f"{name}/plain") for name in names.split()], backend, "fp32")
    return {address.id.partition("/")[0]: record for address, record in records.items()}


def others_than_passes(records):
    return {name: record.verdict for name, record in records.items() if record.verdict != "pass"}


def test_a_wrong_result_names_the_smallest_set_and_its_command_repeats_it(tmp_path):
    records = packed("abs relu add sin tanh mul")
    assert len(records) == 6 and others_than_passes(records) == {"relu": "wrong-result"}
    assert records["relu"].headline.endswith("(only in one program of relu/plain, tanh/plain; each passes alone)")
    assert "only-in-pack" in records["relu"].tags
    again = edge_cts(tmp_path, *shlex.split(records["relu"].command)[1:], "--results", "again")
    assert again.returncode == 1, again.stdout + again.stderr
    verdicts = {name: record["verdict"] for name, record in records_in(tmp_path / "again").items()}
    assert verdicts == {"relu/plain": "wrong-result", "tanh/plain": "pass"}


def test_a_crash_is_charged_to_each_case_of_the_set():
    records = packed("sin add cos mul abs", in_process=False)
    assert others_than_passes(records) == dict.fromkeys(("sin", "cos", "abs"), "crash")
    assert "SIGABRT while loading" in records["cos"].headline and records["cos"].ops == ["aten.cos.default"]
    assert "--case sin/plain,cos/plain,abs/plain " in records["cos"].command


def test_one_failure_hides_no_other():
    assert others_than_passes(packed("floor relu log neg tanh ceil add")) == {
        **dict.fromkeys(("floor", "ceil"), "lowering-error"),
        **{"relu": "wrong-result", "log": "run-error", "neg": "declined"},
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("relu sqrt add", {"sqrt": "wrong-result"}),  # it also spoils relu
        ("relu log add", {"log": "run-error"}),
        ("relu neg add", {"neg": "declined"}),
        ("sigmoid exp add", {}),
    ],
    ids=["wrong alone", "raises alone", "declined alone", "out of memory"],
)
def test_what_is_no_failure_of_the_set(names, expected):
    records = packed(names)
    assert len(records) == 3 and others_than_passes(records) == expected
    assert not any("passes alone" in record.detail for record in records.values())


def test_a_fault_in_the_packing_is_not_the_backends(monkeypatch):
    forward = pipeline._Pack.forward
    monkeypatch.setattr(pipeline._Pack, "forward", lambda self, *inputs: list(map(torch.neg, forward(self, *inputs))))
    assert [record.verdict for record in packed("relu abs", "interfering:Packing").values()] == ["pass", "pass"]


def test_nor_is_a_bound_that_is_tighter_in_a_pack(monkeypatch):
    def lower(cases, *arguments, lower=pipeline.lower):
        lowered = lower(cases, *arguments)
        if len(cases) > 1 and arguments[0].packs:
            calls = lowered.parts[0].expectation.calls
            calls[:] = [[dataclasses.replace(each, bound=0.0) for each in call] for call in calls]
        return lowered

    monkeypatch.setattr(pipeline, "lower", lower)
    assert [record.verdict for record in packed("sin abs", "interfering:Packing").values()] == ["pass", "pass"]


@pytest.mark.parametrize(("names", "jobs"), [("abs add sin mul", 2), ("abs add sin sqrt", 4)])
def test_an_ordinary_pack_costs_one_program_and_one_more_for_each_wrong_case(monkeypatch, names, jobs):
    calls, call = [], InProcess.call
    monkeypatch.setattr(InProcess, "call", lambda self, *given: (calls.append(given[2]), call(self, *given))[1])
    packed(names)
    assert calls.count("fork") == jobs
