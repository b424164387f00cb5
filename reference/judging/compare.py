"""Holds a program's results against an expectation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_cts.reference.judging.expected import Array, Candidates, Expectation, Expected, Value, rms

_MIN_SAMPLE = 32
_SIGMAS = 4


@dataclass(frozen=True)
class Judgement:
    faults: list[str]  # the first is the earliest
    metrics: dict[str, float]


@dataclass(frozen=True)
class _Errors:
    """The errors of one output in one call. Where a NaN or infinity is missing or out of place, it is infinite."""

    where: str
    expected: Expected
    got: Array
    error: Array

    def spread(self, limit: Array | float) -> Array:
        return np.broadcast_to(limit, self.error.shape)

    def usage(self, limit: Array | float) -> Array:
        """Each error as a multiple of its limit."""
        used = np.abs(self.error) / self.spread(limit)
        return np.where(self.error == 0, 0.0, np.where(np.isfinite(self.error), used, np.inf))

    def worst(self) -> str:
        index = np.unravel_index(np.argmax(self.usage(self.expected.bound)), self.error.shape)
        got, wanted, bound = self.got[index], self.expected.value.array[index], self.spread(self.expected.bound)[index]
        return f"worst at {[int(i) for i in index]}: got {_number(got)}, expected {_number(wanted)}, bound {bound:.3g}"


def judge(expectation: Expectation, results: Sequence[Sequence[Value]]) -> Judgement:
    if faults := list(_faults_of_form(expectation, results)):
        return Judgement(faults, {})
    usages, measured = [0.0], []
    with np.errstate(all="ignore"):
        for position in range(len(expectation.calls[0])):
            name = expectation.name(position)
            calls = [
                _errors(f"call {call}, {name}", expected[position], got[position])
                for call, (expected, got) in enumerate(zip(expectation.calls, results, strict=True), 1)
            ]
            groups = [calls] if calls[0].expected.pooled else [[call] for call in calls]
            for usage, fault in [
                *map(_elements, calls),
                *map(_rms, groups),
                *map(_slope, groups),
                *map(_offset, calls),
            ]:
                usages.append(usage)
                if not usage <= 1:
                    faults.append(fault)
            if calls[0].expected.random and np.array_equal(calls[-1].got, calls[-2].got):
                faults.append(f"{name} is random, yet two calls with the same inputs gave the same values")
            measured += [call for call in calls if call.got.dtype.kind == "f" and not call.expected.random]
        metrics = {"bound_used": max(usages), **_accuracy(measured)}
    return Judgement(faults, {name: value for name, value in metrics.items() if np.isfinite(value)})


def _faults_of_form(expectation: Expectation, results: Sequence[Sequence[Value]]) -> Iterator[str]:
    for call, (expected, got) in enumerate(zip(expectation.calls, results, strict=True), 1):
        if len(got) != len(expected):
            extra = len(expectation.updated_inputs)
            yield f"call {call}: got {len(got) - extra} outputs, expected {len(expected) - extra}"
            continue
        for position, (wanted, value) in enumerate(zip((e.value for e in expected), got, strict=True)):
            where = f"call {call}, {expectation.name(position)}"
            if value.array.shape != wanted.array.shape:
                yield f"{where}: got shape {list(value.array.shape)}, expected {list(wanted.array.shape)}"
            elif value.dtype != wanted.dtype:
                yield f"{where}: got dtype {value.dtype}, expected {wanted.dtype}"


def _errors(where: str, expected: Expected, value: Value) -> _Errors:
    got, wanted = value.array, expected.value.array
    if expected.candidates is not None:
        return _Errors(where, expected, got, np.where(_valid_choices(expected.candidates, got, wanted), 0.0, 1.0))
    if expected.held_as is not None:
        got, wanted = (side.astype(expected.held_as).astype(np.float64) for side in (got, wanted))
    # Two large integers can differ and yet be one float64.
    error = got.astype(np.float64) - wanted
    error = np.where(np.isfinite(error), np.where(error == 0, 1.0, error), np.inf)
    same = (got == wanted) | ((got != got) & (wanted != wanted)) | np.isposinf(expected.bound)
    return _Errors(where, expected, got, np.where(same, 0.0, error))


def _valid_choices(candidates: Candidates, got: Array, wanted: Array) -> Array:
    values, axis = candidates.values, -1 if candidates.axis is None else candidates.axis
    if wanted.size == 0:
        return np.ones(wanted.shape, bool)
    shape = list(values.shape)
    shape[axis] = -1
    chosen, best = got.reshape(shape), wanted.reshape(shape)
    inside = (chosen >= 0) & (chosen < values.shape[axis])
    ours, theirs = (np.take_along_axis(values, np.where(inside, side, 0), axis) for side in (best, chosen))
    close = np.abs(ours.astype(np.float64) - theirs) < candidates.tolerance
    valid = inside & ((ours == theirs) | close | ((ours != ours) & (theirs != theirs)))
    if candidates.axis is not None:
        # A ranking names no element twice.
        valid &= (np.diff(np.sort(chosen, axis), axis=axis) != 0).all(axis, keepdims=True)
    return np.asarray(valid).reshape(wanted.shape)


def _elements(call: _Errors) -> tuple[float, str]:
    usage = call.usage(call.expected.bound)
    worst = float(usage.max(initial=0))
    if worst <= 1:
        return worst, ""
    count = f"{np.count_nonzero(~(usage <= 1))} of {usage.size} elements"
    return worst, f"{call.where}: {count} are out of bounds ({call.expected.rule}); {call.worst()}"


def _rms(calls: Sequence[_Errors]) -> tuple[float, str]:
    scaled = [call.usage(call.expected.rms_scale).ravel() for call in calls if call.expected.rms_scale is not None]
    usage = rms(np.concatenate(scaled)) if scaled else 0.0
    return usage, "" if usage <= 1 else _statistical_fault(calls, f"the RMS error is {usage:.3g} times its limit")


def _slope(calls: Sequence[_Errors]) -> tuple[float, str]:
    limits = [call.expected.slope for call in calls]
    if None in limits:
        return 0.0, ""
    values = np.concatenate([call.expected.value.array.ravel() for call in calls])
    errors = np.concatenate([call.error.ravel() for call in calls])
    usable = np.isfinite(values) & np.isfinite(errors) & (values != 0)
    values, errors = values[usable], errors[usable]
    if values.size < _MIN_SAMPLE:
        return 0.0, ""
    energy = values @ values
    slope = errors @ values / energy
    # Noise alone gives some slope. Only what stands clear of that counts.
    noise = np.linalg.norm(values * (errors - slope * values)) / energy
    limit = max(filter(None, limits)) + _SIGMAS * noise
    usage = float(abs(slope) / limit)
    return usage, "" if usage <= 1 else _statistical_fault(calls, f"values are off by {slope:+.3%}, limit {limit:.3%}")


def _offset(call: _Errors) -> tuple[float, str]:
    if call.expected.offset is None or call.error.size < _MIN_SAMPLE:
        return 0.0, ""
    mean, limit = call.error.mean(), call.expected.offset + _SIGMAS * call.error.std() / np.sqrt(call.error.size)
    usage = float(abs(mean) / limit)
    return usage, "" if usage <= 1 else _statistical_fault([call], f"the mean error is {mean:+.3g}, limit {limit:.3g}")


def _statistical_fault(calls: Sequence[_Errors], finding: str) -> str:
    call = max(calls, key=lambda call: call.usage(call.expected.bound).max(initial=0))
    count = f"{np.count_nonzero(call.error)} of {call.error.size} elements differ"
    return f"{call.where}: {finding} ({call.expected.rule}); {count}; {call.worst()}"


def _accuracy(calls: Sequence[_Errors]) -> dict[str, float]:
    if not calls:
        return {}
    errors = np.concatenate([call.error.ravel() for call in calls])
    values = np.concatenate([call.expected.value.array.ravel() for call in calls])
    size = rms(values[np.isfinite(values)])
    relative = {"relative_rms_error": rms(errors) / size} if size else {}
    return {"max_error": float(np.abs(errors).max(initial=0)), **relative}


def _number(value: np.generic) -> str:
    return f"{value:.8g}" if isinstance(value, np.floating) else str(value)
