"""A delegate that the suite has never heard of is tested and diagnosed through its adapter and inspector alone."""

import pytest
from commands import records_in
from toy_adapter import ToyBackend
from typer.testing import CliRunner

from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.cli import app
from edge_cts.conformance.diagnosis.culprits import diagnose
from edge_cts.conformance.diagnosis.lowerings import Agreement, interpret_delegates
from edge_cts.conformance.diagnosis.passes import trace_passes
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.records import Verdict

# Both passes fire. Each planted fault spoils the operators after its own too, which must not be accused.
MODEL = """
import torch

class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.nn.functional.silu((x + y).relu()) * y

def build():
    return Model(), (torch.randn(4, 8), torch.randn(8))
"""


@pytest.fixture(autouse=True)
def lowering_as_in_a_child():
    apply_speedups()


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    return Address("model", None, str(tmp_path / "model.py"))


@pytest.fixture
def runner():
    with Runner(Settings(in_process=True)) as runner:
        yield runner


@pytest.mark.parametrize("id", ["silu/plain", "add/second_constant", "relu/form_dynamic1"])
def test_it_passes_cases_of_the_catalogue(runner, id):
    record = runner.run(Address(id), "toy_adapter:ToyBackend", "fp32")
    assert (record.verdict, record.delegated) == (Verdict.PASS, 1)


def test_its_passes_are_seen_and_cleared(model):
    trace = trace_passes(model.case(), ToyBackend(), "fp32", 0)
    assert trace.cleared
    assert [step.name for step in trace.passes if step.in_delegate and step.fired] == ["MakeSwish", "FuseRelu"]


def test_its_builders_are_seen_and_cleared(model):
    finding = interpret_delegates(model.case(), ToyBackend(), "fp32", 0)
    assert (finding.status, finding.kernels) == (Agreement.AGREES, ("Sum", "Logistic", "Product"))


@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        ("WrongFloor", "pass FuseRelu"),
        ("WrongBeta", "pass MakeSwish"),
        ("DropsTheFloor", "lowering add_without_floor (aten.add.Tensor)"),
    ],
)
def test_a_planted_fault_is_charged_to_its_part(runner, model, fault, culprit):
    trials = Trials(runner, f"toy_faults:{fault}", "fp32")
    record = trials.record(model, trials.attempt(model))
    assert (record.verdict, diagnose(trials, model, record).culprit) == (Verdict.WRONG_RESULT, culprit)


def test_a_builder_that_crashes_is_named(model):
    with Runner(Settings()) as runner:
        trials = Trials(runner, "toy_faults:Crashes", "fp32")
        record = trials.record(model, trials.attempt(model))
        culprit = diagnose(trials, model, record).culprit
    assert (record.verdict, culprit) == (Verdict.CRASH, "lowering crashing (toy.swish.default)")


def test_check_names_the_builder_of_its_own_operator(model, tmp_path):
    arguments = ["check", model.model, "--diagnose", "--in-process", "--results", str(tmp_path / "r")]
    result = CliRunner().invoke(app, [*arguments, "--backend", "toy_faults:SquaresTheGate"], catch_exceptions=False)
    (record,) = records_in(tmp_path / "r").values()
    assert (result.exit_code, record["culprit"]) == (1, "lowering swish_of_the_gate (toy.swish.default)")
    assert record["culprit"] in " ".join(result.stdout.split())
