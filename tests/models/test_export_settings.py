"""A user's model gets the documented flow, and the settings that it states."""

import pytest
from interpreting import Interpreting
from user_models import lowered, model_file, outcome

from edge_cts.conformance.diagnosis.capture import capture
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.harness.adapters import BackendSpec, adapter, describe
from edge_cts.conformance.harness.export_settings import with_needed_settings
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.pipeline import run_here
from edge_cts.conformance.harness.preparation import prepare
from edge_cts.conformance.harness.undefined_state import undefined_reads
from edge_cts.conformance.models.sketches.source import model_file as written
from edge_cts.conformance.operands import State, X, case
from edge_cts.reports.records import Verdict

HEEDED = ["InitializedMutableBufferPass", "_check_ir_validity=False"]


def accumulating(folder, start, more=""):
    holds = f'self.linear = nn.Linear(4, 4)\nself.register_buffer("total", torch.full((1, 4), {start}))'
    body = "self.total.add_(self.linear(x))\nreturn self.total * 2"
    return model_file(folder, body, "(torch.randn(1, 4),)", holds=holds, more=more)


def failed(verdict, detail):
    return Outcome(verdict, detail, failure=verdict.plain_failure(detail))


def explained(address, failure, part):
    return with_needed_settings(address, failure, part, HEEDED, lambda other: outcome(other, "xnnpack"))


def test_state_that_starts_at_zero_passes_with_trainable_weights(tmp_path):
    assert outcome(accumulating(tmp_path, 0.0), "xnnpack").verdict == "pass"


def test_a_model_that_needs_a_setting_fails_and_the_line_that_it_is_given_mends_it(tmp_path):
    address = accumulating(tmp_path, 3.0)
    failure = explained(address, outcome(address, "xnnpack"), lowered(address).parts[0])
    assert failure.verdict == "wrong-result"
    assert failure.detail.splitlines()[0].endswith("it is right only with InitializedMutableBufferPass")
    (line,) = [line[line.index("EXPORT_SETTINGS") :] for line in failure.detail.splitlines() if "EXPORT_SET" in line]
    stating = accumulating(tmp_path, 3.0, line)
    assert outcome(stating, "xnnpack").verdict == "pass"
    assert line in written(capture(stating.case(), adapter(BackendSpec("xnnpack")), "fp32", 0)).text


def test_the_verifier_is_on_and_is_named_alone(tmp_path):
    address = model_file(tmp_path, "return torch.fft.rfft(x).abs()", "(torch.randn(6),)")
    with pytest.raises(Exception, match="mismatched dtypes") as raised:
        lowered(address)
    failure = explained(address, failed(Verdict.LOWERING_ERROR, first_line(raised.value)), None)
    assert failure.failure.only_with == ("_check_ir_validity=False",)


def test_no_setting_is_named_that_does_not_help_and_none_is_tried_without_state(tmp_path):
    failure, tried = failed(Verdict.WRONG_RESULT, "off"), []

    def attempt(address):
        tried.append(address.settings)
        return failure

    for make in (lambda: model_file(tmp_path, "return x * 2", "(torch.ones(2),)"), lambda: accumulating(tmp_path, 0.0)):
        address = make()
        assert with_needed_settings(address, failure, lowered(address).parts[0], HEEDED, attempt) == failure
    assert tried == [("InitializedMutableBufferPass",)]


def test_the_catalogue_keeps_its_settings_and_they_are_recorded():
    assert run_here(case("total", lambda x, total: total.add_(x) * 2, X(4), State(4)), "xnnpack").verdict == "pass"
    assert describe(BackendSpec("xnnpack")).catalogue_settings == HEEDED


@pytest.mark.parametrize("stated", ['["InitializedBufferPass"]', '"skip_mutable_buffer"', "[[]]"])
def test_an_unknown_setting_is_refused(tmp_path, stated):
    with pytest.raises(UsageError, match=r"EXPORT_SETTINGS.*InitializedMutableBufferPass"):
        accumulating(tmp_path, 0.0, f"EXPORT_SETTINGS = {stated}").case().model(0)


@pytest.mark.parametrize(("result", "reads"), [("self.rows[:1] * 2", False), ("self.rows.sum(0)", True)])
def test_undefined_state_is_a_fault_only_if_it_is_read_before_it_is_written(tmp_path, result, reads):
    holds = 'self.register_buffer("rows", torch.zeros(3, 4))'
    address = model_file(tmp_path, f"self.rows[:1] = x\nreturn {result}", "(torch.randn(1, 4),)", holds=holds)
    model = prepare(address.case(), Interpreting(), "fp32", 0).model
    assert ("rows" in str(undefined_reads(model, ["rows"]))) == reads
    assert undefined_reads(model, []) is None


@pytest.mark.parametrize("declared", [{"anything-goes"}, "flush-subnormals", None])
def test_an_allowance_outside_the_list_is_refused(monkeypatch, declared):
    monkeypatch.setattr(Interpreting, "allowances", declared)
    with pytest.raises(UsageError, match=r"allowances.*fp16-accumulation, flush-subnormals"):
        describe(BackendSpec("interpreting:Interpreting"))
