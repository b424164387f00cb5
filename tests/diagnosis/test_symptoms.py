"""Which failures count as the same one."""

import math
import signal

import numpy as np
import pytest

from edge_cts.conformance.diagnosis.symptoms import Symptom
from edge_cts.conformance.harness.attempts import record_of
from edge_cts.conformance.harness.isolation import Limits, death_of
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.replies import Reply, Trouble
from edge_cts.conformance.harness.verdicts import outcome_of_trouble
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expectation, Value
from edge_cts.reports.failures import Ending, Failure, Stage
from edge_cts.reports.records import Record, Verdict


def wrong(got, expected=(2.0,), dtype="float32"):
    found = judge(Expectation.within([[Value(np.array(expected), "float32")]]), [[Value(np.array(got), dtype)]])
    return Outcome(
        Verdict.WRONG_RESULT, str(found.faults[0]), metrics=found.metrics, failure=Failure.of(found.faults[0])
    )


def raised(message, line=10, stage=Stage.LOWER, log=""):
    trace = f'File "/x/pass.py", line {line}, in call'
    trouble = Trouble(Ending.RAISED, message, (message.partition(":")[0],), f"pass.py:{line}", trace)
    return outcome_of_trouble(Reply(trouble, stage, log=log), Limits())


def logged(place):
    return raised("RuntimeError: execute() failed with error 0x1", stage=Stage.RUN, log=f"[{place}] failed")


def crashed(name, stage=Stage.RUN):
    return outcome_of_trouble(Reply(death_of(-signal.Signals[name]), stage), Limits())


PAIRS = {
    "other numbers": (wrong([1.0]), wrong([3.0, 4.1], [3.0, 4.0]), True),
    "a worse error": (wrong([2.0002]), wrong([6.0]), True),
    "a far slighter error": (wrong([1.0]), wrong([2.0002]), False),
    "a new infinity": (wrong([1.0]), wrong([math.nan], [math.inf]), False),
    "a shape": (wrong([1.0]), wrong([2.0, 2.0]), False),
    "a dtype": (wrong([2.0], dtype="float16"), wrong([2.0, 2.0]), False),
    "other names": (raised("Error: node 'add_3' of x1 is [2, 3]"), raised("Error: node 'relu' of x0 is [1]"), True),
    "another message": (raised("Error: no such node"), raised("Error: rank is too high"), False),
    "another line": (raised("AssertionError"), raised("AssertionError", line=11), False),
    "another operator": (
        raised("Missing out variants: {'aten::a'}"),
        raised("Missing out variants: {'aten::b'}"),
        False,
    ),
    "the same log": (logged("XNNExecutor.cpp:139"), logged("XNNExecutor.cpp:139"), True),
    "another log": (logged("XNNExecutor.cpp:139"), logged("op_add.cpp:30"), False),
    "the same crash": (crashed("SIGSEGV"), crashed("SIGSEGV"), True),
    "another signal": (crashed("SIGSEGV"), crashed("SIGABRT"), False),
    "a kill": (crashed("SIGKILL", Stage.LOAD), crashed("SIGSEGV", Stage.LOAD), False),
    "another stage": (crashed("SIGSEGV"), crashed("SIGSEGV", Stage.LOWER), False),
    "an invalid case": (raised("Error: no"), raised("Error: no", stage=Stage.APPROACH), False),
}


@pytest.mark.parametrize(("first", "second", "same"), PAIRS.values(), ids=PAIRS)
def test_a_candidate_must_show_the_same_symptom(first, second, same):
    assert Symptom.of(first).shown_by(second) is same


@pytest.mark.parametrize("outcome", [each for pair in PAIRS.values() for each in pair[:2]])
def test_a_record_that_holds_only_text_is_read_as_the_failure_that_gave_it(outcome):
    record = record_of(outcome, id="a", kind="execution", backend="npu")
    assert Record.model_validate_json(record.model_dump_json()) == record
    assert Record.model_validate_json(record.model_dump_json(exclude={"failure"})) == record


def test_two_programs_of_one_model_must_agree_in_more_than_their_signature():
    first, second, _ = PAIRS["other names"]
    assert first.failure.repeats(first.failure) and not first.failure.repeats(second.failure)
    assert wrong([1.0]).failure.repeats(wrong([1.001]).failure)
    assert not wrong([1.0]).failure.repeats(wrong([1.0]).failure.model_copy(update={"call": 2}))
