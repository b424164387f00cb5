"""Holds what one program gave for a case against another program for the same case."""

import dataclasses

import numpy as np

from edge_cts.conformance.errors import own_work
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expected, Results, Value


def right_by_bounds_of(alone: Attempt, packed: Attempt) -> bool:
    """Whether the case would have passed alone with the values that it gave in a pack."""
    if alone.lowered is None:
        return False
    with own_work("judging the case"):
        return not pipeline.conclude(alone.lowered, alone.lowered.parts[0], _own_results(packed)).verdict.failed


def same_values(ours: Attempt, theirs: Attempt) -> bool:
    """Whether our results are within our bounds of theirs, right or wrong."""
    got, wanted = _own_results(ours), _own_results(theirs)
    if not (ours.lowered and theirs.lowered and got) or list(map(len, got)) != list(map(len, wanted)):
        return False
    if all(_identical(*pair) for calls in zip(got, wanted, strict=True) for pair in zip(*calls, strict=True)):
        return True
    expectation, their_expectation = (each.lowered.parts[0].expectation for each in (ours, theirs) if each.lowered)
    got, wanted = _judged(ours), _judged(theirs)
    if any(len(values) != len(expectation.calls[0]) for values in wanted):
        return False
    calls = [
        [_centred_on(*each) for each in zip(*call, strict=True)]
        for call in zip(wanted, expectation.calls, their_expectation.calls, strict=True)
    ]
    return not judge(dataclasses.replace(expectation, calls=calls), got).faults


def _centred_on(value: Value, ours: Expected, theirs: Expected) -> Expected:
    # The other program may be of another precision, where another dtype is the right one.
    value = Value(value.array, ours.value.dtype if value.dtype == theirs.value.dtype else value.dtype)
    if value.array.shape == ours.value.array.shape:
        return dataclasses.replace(ours, value=value)
    bounds = np.asarray(ours.bound)
    return Expected(ours.rule, value, float(bounds[np.isfinite(bounds)].max(initial=0)))


def _identical(one: Value, other: Value) -> bool:
    return one.dtype == other.dtype and np.array_equal(one.array, other.array, equal_nan=one.array.dtype.kind == "f")


def _own_results(attempt: Attempt) -> Results:
    """For each call, the outputs and then the case's own inputs, without those of the rest of its pack."""
    if attempt.lowered is None or attempt.results is None:
        return []
    count, inputs = len(attempt.lowered.calls[0]), attempt.lowered.parts[0].inputs
    return [[*call[: len(call) - count], *(call[at - count] for at in inputs)] for call in attempt.results]


def _judged(attempt: Attempt) -> Results:
    assert attempt.lowered is not None
    part = attempt.lowered.parts[0]
    count, updated = len(part.inputs), part.expectation.updated_inputs
    return [[*call[: len(call) - count], *(call[at - count] for at in updated)] for call in _own_results(attempt)]
