"""What an SQNR leaves open of a quantized program that has only the float model to be held against.

Probabilities near 1/n, and outputs that a bias dominates, are many dB from those of any other weights.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge_cts.reference.judging.expected import Array, Expectation, Results, masked
from edge_cts.reference.judging.faults import Fault, FaultKind

_FLOOR_DB = 3.0  # unrelated values of the same spread give -3
_MIN_SAMPLE = 8  # of distinct values; among fewer, an honest program may be unlucky


@dataclass(frozen=True)
class Likeness:
    fault: Fault | None = None
    doubt: str = ""  # why the outputs do not show that it is this model


def likeness(floats: Expectation, results: Results, own_weights: bool) -> Likeness:
    """With `own_weights`, it is known to be made from this model, and its floats are left to the SQNR."""
    doubts, follows, has_floats = [], False, False
    for position in range(len(floats.calls[0])):
        pairs = [
            (call[position].value.array, got[position].array) for call, got in zip(floats.calls, results, strict=True)
        ]
        exact, got = (np.concatenate([each.ravel() for each in side]) for side in zip(*pairs, strict=True))
        name = floats.name(position)
        if exact.dtype.kind != "f":
            if (differing := np.count_nonzero(exact != got)) > exact.size / 2:
                found = f"{name}: {differing} of its {exact.size} elements differ from the float model's"
                if exact.size >= _MIN_SAMPLE:
                    return Likeness(Fault(FaultKind.NOISE, found))
                doubts.append(found)
            continue
        has_floats |= exact.size > 0
        if own_weights:
            continue
        judged = np.isfinite(exact) & np.isfinite(got) & ~masked(exact)
        exact, got = exact[judged], got[judged]
        if exact.size and np.ptp(exact) and (db := _db(exact - exact.mean(), got - exact)) < _FLOOR_DB:
            found = f"{name} is hardly nearer to the float model's than a constant is ({db:.1f} dB without its mean)"
            if np.unique(exact).size >= _MIN_SAMPLE:
                return Likeness(Fault(FaultKind.NOISE, f"{found}; the program may be made from other weights"))
            doubts.append(found)
        changes = list(_changes(pairs))
        follows |= not changes or _db(*map(np.concatenate, zip(*changes, strict=True))) >= _FLOOR_DB
    if not has_floats:
        doubts.append("it has no float output whose error could be measured")
    elif not (own_weights or follows):
        doubts.append("its outputs change less with the inputs than quantization changes them")
    advice = "; give data and the loss that you accept, or the quantized graph as the model"
    return Likeness(doubt=doubts[0] + advice if doubts else "")


def _changes(pairs: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """From one call to the next of the same shape: the float model's change, and the program's error in it."""
    by_shape = defaultdict(list)
    for exact, got in pairs:
        by_shape[exact.shape].append((exact, got))
    for calls in by_shape.values():
        with np.errstate(invalid="ignore"):
            exact, got = (np.diff(np.stack(side), axis=0).ravel() for side in zip(*calls, strict=True))
        judged = np.isfinite(exact) & np.isfinite(got) & ~masked(exact)
        if exact[judged].any():
            yield exact[judged], (got - exact)[judged]


def _db(signal: Array, noise: Array) -> float:
    return 10 * math.log10(np.square(signal).sum() / energy) if (energy := np.square(noise).sum()) else math.inf
