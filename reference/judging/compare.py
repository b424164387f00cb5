"""Holds a program's results against an expectation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_cts.reference.judging.expected import (
    NO_POSITION,
    Array,
    Candidates,
    Expectation,
    Expected,
    Origin,
    Value,
    masked,
    rms,
    typical,
)
from edge_cts.reference.judging.faults import Fault, FaultKind

_MIN_SAMPLE = 32
_SIGMAS = 4
_SLICE_FACTOR = 3  # on the RMS of one row or channel, whose errors may all have one cause
_MIN_SLICE = 8
_STEP_SLACK = 4  # among a handful of elements, one that rounds the other way would exceed any RMS


@dataclass(frozen=True)
class Judgement:
    faults: list[Fault]  # the first is the earliest
    metrics: dict[str, float]
    far: Sequence[int] = ()  # the results that wide limits have let through, though they are far from the reference


@dataclass(frozen=True)
class _Errors:
    """The errors of one output in one call. Where a NaN or infinity is missing or out of place, it is infinite."""

    number: int  # of the call, from 1
    output: str
    expected: Expected
    got: Array
    error: Array

    def spread(self, limit: Array | float) -> Array:
        return np.broadcast_to(limit, self.error.shape)

    def usage(self, limit: Array | float) -> Array:
        """Each error as a multiple of its limit."""
        used = np.where(np.isfinite(self.error), np.abs(self.error) / self.spread(limit), np.inf)
        return np.where((self.error == 0) | np.isposinf(limit), 0.0, used)

    def fault(self, finding: str, outside: Array | None = None) -> Fault:
        index = np.unravel_index(np.argmax(self.usage(self.expected.bound)), self.error.shape)
        got, wanted, bound = self.got[index], self.expected.value.array[index], self.spread(self.expected.bound)[index]
        worst = f"{[int(i) for i in index]}: got {_number(got)}, expected {_number(wanted)}, bound {bound:.3g}"
        message = f"call {self.number}, {self.output}: {finding}; worst at {worst}"
        return Fault(FaultKind.VALUES, message, self.number, self.output, worst, not np.isfinite(wanted), outside)


@dataclass(frozen=True)
class _Sample:
    """The elements of one call that come from one origin, and have a finite value, error and scale."""

    call: _Errors
    origin: Origin
    values: Array
    errors: Array
    scales: Array
    positions: Array

    @classmethod
    def of(cls, call: _Errors, number: int) -> "_Sample":
        expected, scale = call.expected, call.spread(call.expected.scale)
        usable = (scale > 0) & np.isfinite(scale) & np.isfinite(call.error) & np.isfinite(expected.value.array)
        own = expected.elements_of(number) & usable
        positions = np.flatnonzero(own) if expected.places is None else expected.places[own] & NO_POSITION
        return cls(call, expected.origins[number], expected.value.array[own], call.error[own], scale[own], positions)

    def allowed(self, count: Array | int) -> Array | float:
        return 1 + _STEP_SLACK / np.sqrt(count) if self.origin.quantized else 1.0


def judge(expectation: Expectation, results: Sequence[Sequence[Value]]) -> Judgement:
    if faults := list(_faults_of_form(expectation, results)):
        return Judgement(faults, {})
    usages, measured, far = [0.0], [], []
    with np.errstate(all="ignore"):
        for position in range(len(expectation.calls[0])):
            name = expectation.name(position)
            calls = [
                _Errors(call, name, expected[position], got[position].array, _error(expected[position], got[position]))
                for call, (expected, got) in enumerate(zip(expectation.calls, results, strict=True), 1)
            ]
            for usage, fault in [*map(_elements, calls), *_statistics(calls)]:
                usages.append(usage)
                if fault:
                    faults.append(fault)
            if calls[-1].expected.random and len(calls) > 1 and np.array_equal(calls[-1].got, calls[-2].got):
                message = f"{name} is random, yet two calls with the same inputs gave the same values"
                faults.append(Fault(FaultKind.REPEATS, message, output=name))
            calls = [call for call in calls if not any(each.random for each in call.expected.origins.values())]
            measured += [call for call in calls if call.got.dtype.kind == "f"]
            if any(map(_is_far, calls)) or _mostly_differs(calls):
                far.append(position)
        metrics = {"bound_used": max(usages), **_accuracy(measured)}
    finite = {name: value for name, value in metrics.items() if np.isfinite(value)}
    return Judgement(faults, finite, far)


def _faults_of_form(expectation: Expectation, results: Sequence[Sequence[Value]]) -> Iterator[Fault]:
    for call, (expected, got) in enumerate(zip(expectation.calls, results, strict=True), 1):
        if len(got) != len(expected):
            extra = len(expectation.updated_inputs)
            message = f"call {call}: got {len(got) - extra} outputs, expected {len(expected) - extra}"
            yield Fault(FaultKind.COUNT, message, call)
            continue
        for position, (wanted, value) in enumerate(zip((e.value for e in expected), got, strict=True)):
            name = expectation.name(position)
            if value.array.shape != wanted.array.shape:
                shapes = f"got shape {list(value.array.shape)}, expected {list(wanted.array.shape)}"
                yield Fault(FaultKind.SHAPE, f"call {call}, {name}: {shapes}", call, name)
            elif value.dtype != wanted.dtype:
                dtypes = f"got dtype {value.dtype}, expected {wanted.dtype}"
                yield Fault(FaultKind.DTYPE, f"call {call}, {name}: {dtypes}", call, name)


def _error(expected: Expected, value: Value) -> Array:
    got, wanted = value.array, expected.value.array
    if expected.candidates is not None:
        return np.where(_valid_choices(expected.candidates, got, wanted), 0.0, 1.0)
    # Two large integers can differ and yet be one float64.
    error = got.astype(np.float64) - wanted
    error = np.where(np.isfinite(error), np.where(error == 0, 1.0, error), np.inf)
    same = (got == wanted) | ((got != got) & (wanted != wanted))
    if expected.held_as is not None:
        rounded_alike = got.astype(expected.held_as) == wanted.astype(expected.held_as)
        same |= rounded_alike & ~(np.abs(error) <= expected.bound)
    if expected.alternatives is not None:
        error = np.where((expected.alternatives == got).any(0), error, np.inf)
    return np.where(same, 0.0, error)


def _valid_choices(candidates: Candidates, got: Array, wanted: Array) -> Array:
    length, is_index = candidates.values.shape[1], candidates.rows >= 0
    inside = is_index & (got >= 0) & (got < length)
    best, chosen = (np.where(inside, candidates.rows * length + side, 0) for side in (wanted, got))
    values, reach = candidates.values.ravel(), candidates.reach.ravel()
    ours, theirs = values[best], values[chosen]
    close = np.abs(ours.astype(np.float64) - theirs) < reach[best] + reach[chosen]
    valid = inside & ((ours == theirs) | close | ((ours != ours) & (theirs != theirs)))
    if candidates.distinct:
        pairs = np.unique(np.stack([chosen[inside], best[inside]]), axis=1)
        named, times = np.unique(pairs[0], return_counts=True)
        valid &= ~np.isin(chosen, named[times > 1])
    return np.asarray(np.where(is_index, valid, got == wanted))


def _elements(call: _Errors) -> tuple[float, Fault | None]:
    usage = call.usage(call.expected.bound)
    worst = float(usage.max(initial=0))
    if worst <= 1:
        return worst, None
    outside = ~(usage <= 1)
    count = f"{np.count_nonzero(outside)} of {usage.size} elements"
    return worst, call.fault(f"{count} are out of bounds ({call.expected.rule})", outside)


def _statistics(calls: Sequence[_Errors]) -> Iterator[tuple[float, Fault | None]]:
    """Each origin is judged apart, and over all calls together."""
    pools: dict[tuple[int, bool], list[_Sample]] = {}
    for call in calls:
        for number, origin in call.expected.origins.items():
            if (sample := _Sample.of(call, number)).errors.any():
                yield from _worded([sample], _slices(sample), _offset(sample))
            if sample.errors.size:
                pools.setdefault((number, origin.estimated), []).append(sample)
    for samples in pools.values():
        yield from _worded(samples, _rms(samples), _slope(samples))


def _worded(samples: Sequence[_Sample], *findings: tuple[float, str]) -> Iterator[tuple[float, Fault | None]]:
    for usage, finding in findings:
        if usage <= 1:
            yield usage, None
            continue
        call = max((sample.call for sample in samples), key=lambda call: call.usage(call.expected.bound).max(initial=0))
        count = f"{np.count_nonzero(call.error)} of {call.error.size} elements differ"
        yield usage, call.fault(f"{finding} ({samples[0].origin.rule}); {count}")


def _rms(samples: Sequence[_Sample]) -> tuple[float, str]:
    scaled = np.concatenate([sample.errors / sample.scales for sample in samples])
    usage = float(rms(scaled) / samples[0].allowed(scaled.size))
    return usage, f"the RMS error is {usage:.3g} times its limit"


def _slices(sample: _Sample) -> tuple[float, str]:
    """One wrong row or channel is lost in the RMS of thousands."""
    worst, finding = 0.0, ""
    if not sample.origin.shape or (sample.positions == NO_POSITION).any():
        return worst, finding
    squares = np.square(sample.errors / sample.scales)
    for axis, indices in enumerate(np.unravel_index(sample.positions, sample.origin.shape)):
        counts = np.bincount(indices)
        usages = np.sqrt(np.bincount(indices, squares) / counts) / (_SLICE_FACTOR * sample.allowed(counts))
        usages = np.where(counts >= _MIN_SLICE, usages, 0.0)
        if usages.max() > worst:
            worst = float(usages.max())
            finding = f"the RMS error at index {usages.argmax()} of axis {axis} is {worst:.3g} times its limit"
    return worst, finding


def _slope(samples: Sequence[_Sample]) -> tuple[float, str]:
    limits = [sample.origin.slope for sample in samples]
    # The scales of one integer kernel are least where a small error cannot show, in the middle of a step.
    units = [1.0 if each.origin.quantized and not each.origin.estimated else each.scales for each in samples]
    values = np.concatenate([sample.values / unit for sample, unit in zip(samples, units, strict=True)])
    errors = np.concatenate([sample.errors / unit for sample, unit in zip(samples, units, strict=True)])
    if None in limits or np.count_nonzero(values) < _MIN_SAMPLE:
        return 0.0, ""
    energy = values @ values
    slope = errors @ values / energy
    # Noise alone gives some slope. Only what stands clear of that counts.
    noise = np.linalg.norm(values * (errors - slope * values)) / energy
    limit = max(filter(None, limits)) + _SIGMAS * noise
    return float(np.nan_to_num(abs(slope) / limit)), f"values are off by {slope:+.3%}, limit {limit:.3%}"


def _offset(sample: _Sample) -> tuple[float, str]:
    if sample.origin.offset is None or sample.errors.size < _MIN_SAMPLE:
        return 0.0, ""
    mean = sample.errors.mean()
    limit = sample.origin.offset + _SIGMAS * sample.errors.std() / np.sqrt(sample.errors.size)
    return float(abs(mean) / limit), f"the mean error is {mean:+.3g}, limit {limit:.3g}"


def _is_far(call: _Errors) -> bool:
    """Whether limits that the ensemble made wide have let through values that no reader would call right."""
    expected, error = call.expected, np.abs(call.error)
    if expected.eager is not None:
        error = np.fmin(error, np.where(call.got == expected.eager, 0.0, np.abs(call.got - expected.eager)))
    floor = np.finfo(expected.held_as or "float32").smallest_normal
    for number, origin in expected.origins.items():
        if not (own := expected.elements_of(number)).any() or not (origin.estimated or origin.slope):
            continue
        values = np.nan_to_num(expected.value.array[own], posinf=0, neginf=0)
        # Where the true result is nothing but zeros, there is no size to measure against.
        if (size := typical(values)) < floor:
            continue
        relative = error[own] / np.maximum(np.abs(values), size)
        # Pairs of a relative error and the share of elements that may exceed it.
        tolerated = [(0.9, 0.2)] if origin.quantized else [(1 / 8, 0.2)] if expected.jumps else [(1 / 8, 0.05), (1, 0)]
        if any((relative >= limit).mean() > share for limit, share in tolerated):
            return True
    return False


def _mostly_differs(calls: Sequence[_Errors]) -> bool:
    """Of integers that rounding may decide."""
    differing = total = 0
    for call in calls:
        candidates, wanted = call.expected.candidates, call.expected.value.array
        if call.got.dtype.kind != "f" and (call.expected.jumps or (candidates and candidates.reach.any())):
            far = _far_choices(candidates, call.got, wanted) if candidates else np.abs(call.error) > np.abs(wanted / 8)
            differing, total = differing + int(np.count_nonzero(far)), total + wanted.size
    return differing > total / 2


def _far_choices(candidates: Candidates, got: Array, wanted: Array) -> Array:
    """Where the value that was chosen is not even near the best, by the spread of all."""
    values = candidates.values
    best, chosen = (values[candidates.rows, side.clip(0, values.shape[1] - 1)] for side in (wanted, got))
    ordinary = np.where(masked(values) | ~np.isfinite(values), np.nan, values)
    return np.asarray(np.abs(best - chosen) > np.nanstd(ordinary) / 8)


def _accuracy(calls: Sequence[_Errors]) -> dict[str, float]:
    if not calls:
        return {}
    errors = np.concatenate([call.error.ravel() for call in calls])
    values = np.concatenate([call.expected.value.array.ravel() for call in calls])
    finite = values[np.isfinite(values)]
    size = rms(np.where(masked(finite), 0.0, finite))
    relative = {"relative_rms_error": rms(errors) / size} if size else {}
    return {"max_error": float(np.abs(errors).max(initial=0)), **relative}


def _number(value: np.generic) -> str:
    return f"{value:.8g}" if isinstance(value, np.floating) else str(value)
