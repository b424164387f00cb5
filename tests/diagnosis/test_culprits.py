"""A fault is charged to the part that it was planted in, real defects to theirs, and a healthy case to nobody."""

import pytest
from commands import records_in
from typer.testing import CliRunner

from edge_cts.cli import app
from edge_cts.conformance.diagnosis.culprits import diagnose
from edge_cts.conformance.diagnosis.models import diagnosed
from edge_cts.conformance.diagnosis.stacks import Stack
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

MODEL = """
import torch
import torch.nn.functional as F

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 2, 1)

    def forward(self, x):
        return {}

def build():
    return Model().eval(), (torch.randn(2, 2, 3, 3),)
"""


def examine(tmp_path, body, backend="xnnpack", how=diagnose, **options):
    path = tmp_path / "model.py"
    path.write_text(MODEL.format(body))
    address = Address("model", None, str(path))
    with Runner(Settings(backend_options=options, in_process=True)) as runner:
        trials = Trials(runner, backend, "fp32")
        return how(trials, address, trials.record(address, trials.attempt(address)))


@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        ("pass:DecomposeConcatenate", "pass DecomposeConcatenate"),
        ("raising-pass:FuseActivationPass", "pass FuseActivationPass"),
        ("builder:aten.sigmoid.default", "lowering Sigmoid (aten.sigmoid.default)"),
        ("raising-builder:aten.abs.default", "lowering AbsVisitor (aten.abs.default)"),
        ("", None),
    ],
)
def test_a_planted_fault_is_charged_to_its_part(tmp_path, fault, culprit):
    assert examine(tmp_path, "x.abs().sigmoid()", "planted_parts:Xnnpack", fault=fault).culprit == culprit


def test_a_planted_kernel_is_told_from_the_others_in_the_delegate(tmp_path):
    fault = "kernel:aten.sigmoid.default"
    record = examine(tmp_path, "x.abs().sigmoid().neg()", "planted_parts:Xnnpack", diagnosed, fault=fault)
    assert record.culprit == "kernel Sigmoid"
    assert "number 2 of 3: aten.sigmoid.default" in record.detail
    assert [(layer.wrong, layer.first_wrong) for layer in record.layers] == [
        (False, False),
        (True, True),
        (True, False),
    ]


def test_an_overclaim_that_is_not_the_cause_does_not_hide_the_cause(tmp_path):
    """With a bias of zeros, addmm's ignored beta does no harm."""
    body = "torch.addmm(self.conv.bias * 0, x.flatten(0, 2)[:, :2], self.conv.weight[..., 0, 0], beta=2).sigmoid()"
    found = examine(tmp_path, body, "planted_parts:Xnnpack", fault="raising-builder:aten.sigmoid.default")
    assert found.culprit.startswith("lowering Sigmoid ")


@pytest.mark.parametrize(
    ("body", "culprit"),
    [
        ("F.max_pool2d(x[0], 2)", "partitioner"),  # a pass raises, on a rank that should never have been claimed
        ("F.group_norm(x + 1000, 1)", "fallback runtime"),
    ],
)
def test_real_defects(tmp_path, body, culprit):
    assert examine(tmp_path, body).culprit == culprit


def test_a_defect_that_looking_at_it_would_undo_is_still_located(tmp_path):
    """The two activations are wrongly fused only while nothing else reads the first."""
    record = examine(tmp_path, "F.hardtanh(self.conv(x * 9)).relu().neg()", how=diagnosed)
    assert record.culprit == "pass FuseActivationPass"
    assert "number 4 of 5: aten.relu.default" in record.detail


def test_the_first_wrong_operator_of_a_long_model_and_no_guess_at_an_unknown_backend(tmp_path):
    body = "x" + ".sin().add(x)" * 12 + ".softmax(1)" + ".cos().add(x)" * 8
    record = examine(tmp_path, body, "faulty:SoftmaxAxis", diagnosed)
    assert record.culprit == "undetermined"
    assert "number 25 of 41: aten.softmax.int" in record.detail
    rows = [(line[0], int(line[1:6])) for line in record.detail.splitlines() if "  aten." in line]
    assert len(rows) > 16
    assert all(mark == (" " if number < 25 else ">" if number == 25 else "!") for mark, number in rows)


def test_a_crash_is_charged_to_the_builder_on_its_stack(tmp_path):
    source = tmp_path / "op_max.py"
    source.write_text("class Other:\n    pass\nclass MaxDim:\n    def define_node(self):\n        helper()\n")
    log = f'  File "/x/utils.py", line 9 in helper\n  File "{source}", line 5 in define_node\n'
    assert Stack.of_crash(log).builder == "MaxDim"


def test_check_records_the_culprit_of_a_failure_only_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, body in {"wrong": "x.abs().sigmoid()", "right": "x.cumsum(0)"}.items():
        (tmp_path / f"{name}.py").write_text(MODEL.format(body))
    arguments = ["check", "wrong.py", "right.py", "--diagnose", "--in-process", "--results", "r"]
    arguments += ["--backend", "planted_parts:Xnnpack", "--backend-option", "fault=raising-pass:ConstPropPass"]
    assert "pass ConstPropPass" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    culprits = {id: record["culprit"] for id, record in records_in(tmp_path / "r").items()}
    assert culprits == {"wrong": "pass ConstPropPass", "right": None}

    resumed = CliRunner().invoke(app, [*arguments, "--resume"], catch_exceptions=False)
    assert (resumed.exit_code, "2 of 2 are done" in resumed.stdout) == (1, True)
    (tmp_path / "wrong.py").write_text(MODEL.format("x"))
    with pytest.raises(UsageError, match=r"model wrong\.py was"):
        CliRunner().invoke(app, [*arguments, "--resume"], catch_exceptions=False)


@pytest.mark.parametrize(
    ("id", "culprit", "evidence"),
    [
        ("relaid/add", "fallback runtime", "another memory format"),
        ("growth/depthwise_batch", "undetermined", "before any kernel runs"),
    ],
)
def test_no_kernel_is_blamed_for_what_the_runtime_does_to_an_input(id, culprit, evidence):
    with Runner(Settings(in_process=True)) as runner:
        trials, address = Trials(runner, "xnnpack", "fp32"), Address(id)
        found = diagnose(trials, address, trials.record(address, trials.attempt(address)))
    assert found.culprit == culprit
    assert evidence in found.evidence
