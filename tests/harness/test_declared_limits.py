"""A case beyond a declared limit is declined before it is lowered, and no other case is."""

import json
from dataclasses import replace

import checks
import pytest
import torch
import torch.nn.functional as F
from export_scripts import exported, write
from limited import Limited, LimitedXnnpack
from results import call
from user_models import model_file

from edge_cts.backends.base import Limit
from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness import backend_process, pipeline
from edge_cts.conformance.harness.adapters import BackendSpec, describe
from edge_cts.conformance.harness.declared_limits import limits_named_by
from edge_cts.conformance.harness.isolation import InProcess
from edge_cts.conformance.harness.programs.standing_in import ProgramCase
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.operands import Dynamic, Integer, State, Usage, W, X, case

IMAGE, ROWS = X(2, 3, 4, 5), Dynamic("rows", (3, 5, 2))


def to_channels_last(x):
    return x.relu().contiguous(memory_format=torch.channels_last)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(backend_process, "ForkServer", InProcess)


class NeverAsked(Limited):
    def lower(self, *arguments):
        raise AssertionError("it was lowered")


@pytest.mark.parametrize(
    ("beyond", "limit", "why"),
    [
        (case("a", F.relu, X(4, ROWS)), "static-shapes", "axis 1 of the input"),
        (case("a", torch.nonzero, X(4).mask()), "static-shapes", "axis 0 of the result of nonzero"),
        (case("a", F.relu, IMAGE.channels_last()), "contiguous", "input 0 of call 1"),
        (case("a", F.relu, IMAGE, usage=Usage(relaid=True)), "contiguous", "input 0 of call 3"),
        (case("a", F.conv2d, IMAGE, W(2, 3, 2, 2).channels_last()), "contiguous", "w1 is not contiguous"),
        (case("a", to_channels_last, IMAGE), "contiguous", "contiguous asks for channels-last"),
        (case("a", lambda x, total: total.add_(x) * 2, X(4), State(4)), "no-state", "its calls change w1"),
    ],
)
def test_a_case_beyond_a_limit_is_declined_for_that_limit_alone(beyond, limit, why):
    outcome = pipeline.run_here(beyond, NeverAsked())
    assert (outcome.verdict, limits_named_by(outcome), outcome.delegated) == ("declined", [limit], None)
    assert outcome.detail.startswith(f"beyond the declared limit {limit}: {why}")
    others = NeverAsked()
    others.limits = frozenset(Limit) - {limit}
    with pytest.raises(AssertionError, match="it was lowered"):
        pipeline.run_here(beyond, others)


@pytest.mark.parametrize(
    "within",
    [
        case("view", lambda x: x.permute(0, 2, 3, 1).relu(), IMAGE),
        case("one_channel", to_channels_last, X(2, 1, 4, 5).channels_last()),
        case("unchanged_buffer", torch.add, X(4), State(4), tags=["alone"]),
        case("updated_input", lambda x: x.relu_() * 2, X(4)),
    ],
    ids=lambda each: each.id,
)
def test_a_case_within_the_limits_is_judged(within):
    assert pipeline.run_here(within, Limited()).verdict == "pass"


def test_an_integer_that_is_no_size_is_within_static_shapes():
    with pytest.raises(AssertionError, match="it was lowered"):
        pipeline.run_here(case("shift", torch.add, X(4), Integer(3, 8, 1)), NeverAsked())


def test_a_limit_excuses_no_failure_within_it(quick, monkeypatch):
    monkeypatch.setattr(Limited, "op_relu", lambda self, op, given: op(**given) * 1.1, raising=False)
    with Runner(Settings()) as runner:
        record = runner.run(Address("relu/plain"), "limited:Limited", "fp32")
    assert (record.verdict, record.beyond_limits) == ("wrong-result", [])


def test_lifted_limits_show_what_happens_and_the_record_says_so(quick):
    records = []
    for lift in (False, True):
        with Runner(Settings(lift_limits=lift)) as runner:
            records.append(runner.run(Address("conv2d/form_channels_last"), "limited:Limited", "fp32"))
            assert runner.process("limited:Limited").info.limits_lifted == lift
    heeded, lifted = records
    assert (heeded.verdict, heeded.beyond_limits, heeded.lifted_limits) == ("declined", ["contiguous"], [])
    assert (lifted.verdict, lifted.beyond_limits, lifted.lifted_limits) == ("wrong-result", [], sorted(Limit))
    assert ["--lift-limits" in each.command for each in records] == [False, True]


@pytest.mark.parametrize("within", [[], ["relu/plain"], ["relu/plain", "add/plain"]])
def test_the_rest_of_a_pack_is_still_lowered_as_one(quick, monkeypatch, within):
    ids = ["conv2d/form_channels_last", *within[:1], "relu/form_dynamic1", *within[1:]]
    lower, lowered = LimitedXnnpack.lower, []
    monkeypatch.setattr(LimitedXnnpack, "lower", lambda *arguments: lowered.append(1) or lower(*arguments))
    with Runner(Settings(in_process=True)) as runner:
        records = runner.run_packed(list(map(Address, ids)), "limited:LimitedXnnpack", "fp32")
    expected = {"conv2d/form_channels_last": ["contiguous"], "relu/form_dynamic1": ["static-shapes"]}
    assert {r.id: r.beyond_limits for r in records.values() if r.verdict == "declined"} == expected
    assert [r.id for r in records.values() if r.verdict == "pass"] == within and len(lowered) == bool(within)


@pytest.mark.parametrize(
    ("subject", "id", "implementation"),
    [
        ("transforms", "passes/xnnpack/ChannelsLastTaggedReshapePass/fires/channels_last_input", "pipeline"),
        ("lowerings", "channels_last", "builders"),
    ],
)
def test_a_check_that_lowers_through_the_adapter_is_declined(subject, id, implementation):
    own = (each for each in checks.checks(subject) if each.row.backend == "xnnpack" and id in each.row.id)
    outcome = checks.outcome(next(each for each in own if each.implementation == implementation), LimitedXnnpack())
    assert (outcome.verdict, limits_named_by(outcome)) == ("declined", ["contiguous"])


def test_a_given_program_is_held_to_the_limits(tmp_path):
    module, x = torch.nn.ReLU().eval(), torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    given = Given(str(write(tmp_path / "model.pte", exported(module, (x,)))))
    model = Model(module, [(x,)], None, frozenset())
    program = ProgramCase("model", lambda _: replace(model), tags=frozenset({"model"}), given=given)
    assert limits_named_by(pipeline.run_here(program, LimitedXnnpack())) == ["contiguous"]


@pytest.mark.parametrize("command", [["check", "--explain"], ["bench", "--no-baselines"]])
def test_a_model_beyond_a_limit_proves_nothing(tmp_path, capsys, command):
    shapes = "def dynamic_shapes():\n    return ({0: Dim('batch', min=2, max=8)},)"
    model = model_file(tmp_path, "return x.relu()", "(torch.randn(3, 4),)", more=shapes).model
    where = "--backend", "limited:Limited", "--in-process", "--results", tmp_path / "out"
    done = call(capsys, *command, model, *where)
    assert done.status == 3 and done.out.endswith("as it is beyond the declared limit static-shapes.\n")
    assert "declares the limits: contiguous, no-state, static-shapes" in done.out
    assert "latency_ms" not in json.loads((tmp_path / "out/results.jsonl").read_text())["metrics"]


@pytest.mark.parametrize("declared", [{"no-loops"}, "contiguous"])
def test_a_limit_outside_the_list_is_refused(monkeypatch, declared):
    monkeypatch.setattr(Limited, "limits", declared)
    with pytest.raises(UsageError, match=r"limits.*static-shapes, contiguous, no-state"):
        describe(BackendSpec("limited:Limited"))
