"""Which failures count as the same one."""

import pytest

from edge_cts.conformance.diagnosis.symptoms import Symptom
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.reports.records import Verdict


def wrong(text, error=0.5):
    return Outcome(Verdict.WRONG_RESULT, f"call 1, output 0: {text}", metrics={"relative_rms_error": error})


def raised(message, line=10):
    return Outcome(Verdict.LOWERING_ERROR, f'{message}\n    File "/x/pass.py", line {line}, in call')


def logged(place):
    return Outcome(Verdict.RUN_ERROR, f"RuntimeError: execute() failed with error 0x1\nOutput:\n  [{place}] failed")


def crashed(signal, doing):
    return Outcome(Verdict.CRASH, f"the process was killed by {signal} while {doing}")


VALUES = "3 of 9 elements are out of bounds (graph); worst at [0]: got 1, expected 2, bound 1e-05"
PAIRS = {
    "other numbers": (wrong(VALUES), wrong("the RMS error is 4 times its limit; got 3, expected 4", 0.02), True),
    "a worse error": (wrong(VALUES, 1e-4), wrong(VALUES, 2), True),
    "a far slighter error": (wrong(VALUES), wrong(VALUES, 1e-4), False),
    "a new infinity": (wrong(VALUES), wrong("worst at [0]: got nan, expected inf"), False),
    "a shape": (wrong(VALUES), wrong("got shape [1], expected [2]"), False),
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
    "the same crash": (crashed("SIGSEGV", "running"), crashed("SIGSEGV", "running"), True),
    "another signal": (crashed("SIGSEGV", "running"), crashed("SIGABRT", "running"), False),
    "another stage": (crashed("SIGSEGV", "running"), crashed("SIGSEGV", "lowering"), False),
    "an invalid case": (raised("Error: no"), Outcome(Verdict.INVALID, raised("Error: no").detail), False),
}


@pytest.mark.parametrize(("first", "second", "same"), PAIRS.values(), ids=PAIRS)
def test_a_candidate_must_show_the_same_symptom(first, second, same):
    assert Symptom.of(first).shown_by(second) is same
