"""Whether a measurement got worse between two runs. docs/benchmarks.md gives the reasoning and the error rates."""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, PositiveFloat, ValidationError, model_validator

from edge_cts.reports.records import Record

__all__ = ["Slowdown", "slowdowns"]

CALM = 1.08  # a control that takes at most this many times its best time has found the machine calm
_FEWEST_CALM = 8
_FALSE_ALARMS = 0.05  # for a whole comparison, however many measurements it holds
_DRIFT = 0.03  # between two runs, unseen by the control and by either run's own rounds
_DRIFT_WITHOUT_CONTROL = 0.10
_CONTROL_DOUBT = 0.25  # a model does not feel the machine's state exactly as the control does
_COUNT_GROWTH = 1.02
_WORTH_KNOWING = 1.10
_UNITS = {"latency_ms": "ms", "instructions": "instructions", "ddr_bytes": "bytes of memory traffic"}


class Blocks(BaseModel):
    """A record's `blocks`: one entry for each fresh process that timed the program."""

    ms: list[PositiveFloat]  # the median call
    control_ms: list[PositiveFloat]  # the median run of a fixed loop, between those calls
    control: str  # which loop
    inflated: list[float]  # the share of `ms` that may be waiting for a core

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < len(self.ms) == len(self.control_ms) == len(self.inflated):
            raise ValueError("each list needs one entry for each round")
        if not all(0 <= share < 1 for share in self.inflated):
            raise ValueError("a share lies between 0 and 1")
        return self

    def calmest(self, fewest: int) -> "Blocks":
        """The control alone chooses, so the choice favours neither run."""
        rounds = sorted(zip(self.control_ms, self.inflated, self.ms, strict=True), key=lambda r: r[0] / (1 - r[1]))
        best = statistics.median_high(control for control, _, _ in rounds[:3])
        calm = sum(control / (1 - inflated) <= CALM * best for control, inflated, _ in rounds)
        control_ms, inflated, ms = map(list, zip(*rounds[: max(calm, fewest)], strict=True))
        return Blocks(ms=ms, control_ms=control_ms, control=self.control, inflated=inflated)


@dataclass(frozen=True)
class Slowdown:
    record: Record  # of the new run
    metric: str
    ratio: float  # new over old; for latency, after allowing for the control
    interval: tuple[float, float] | None  # None if the runs hold too few rounds to give one
    significant: bool
    inconclusive: bool  # not significant, yet a slowdown of 10% cannot be ruled out
    description: str


def slowdowns(old: Sequence[Record], new: Sequence[Record]) -> list[Slowdown]:
    """One for each measurement that both runs hold, significant or not, worst first."""
    earlier = {_identity(record): record for record in old if not record.verdict.failed}
    pairs = [
        (before, after, metric)
        for after in new
        if not after.verdict.failed and (before := earlier.get(_identity(after)))
        for metric in _UNITS
        if all(0 < record.metrics.get(metric, 0) < math.inf for record in (before, after))
    ]
    timed = sum(metric == "latency_ms" for _, _, metric in pairs)
    found = [
        _of_latency(before, after, _FALSE_ALARMS / timed)
        if metric == "latency_ms"
        else _of_count(before, after, metric)
        for before, after, metric in pairs
    ]
    return sorted(found, key=lambda each: (not each.significant, -each.ratio))


def _identity(record: Record) -> tuple[object, ...]:
    options = sorted(record.backend_options.items())
    return record.id, record.kind, *record.setup[:4], *options, record.metrics.get("threads")


def _of_count(old: Record, new: Record, metric: str) -> Slowdown:
    ratio = new.metrics[metric] / old.metrics[metric]
    description = f"{_change(old, new, metric)}: {ratio - 1:+.1%} (a count, not a latency)"
    return Slowdown(new, metric, ratio, (ratio, ratio), ratio > _COUNT_GROWTH, False, description)


def _of_latency(old: Record, new: Record, alpha: float) -> Slowdown:
    change = _change(old, new, "latency_ms")
    # So many that the interval need not reach to the most extreme pair of rounds.
    fewest = next(count for count in itertools.count(_FEWEST_CALM) if _critical_rank(count, count, alpha) >= count)
    before, after = _blocks(old, fewest), _blocks(new, fewest)
    if not (before and after and (rank := _critical_rank(len(before.ms), len(after.ms), alpha))):
        ratio = new.metrics["latency_ms"] / old.metrics["latency_ms"]
        description = f"{change}: {ratio - 1:+.1%}, from too few rounds to tell a change from noise"
        return Slowdown(new, "latency_ms", ratio, None, False, True, description)

    controlled = before.control == after.control
    machine = statistics.median(after.control_ms) / statistics.median(before.control_ms)
    drift = _DRIFT + _CONTROL_DOUBT * abs(math.log(machine)) if controlled else _DRIFT_WITHOUT_CONTROL
    # Hodges and Lehmann's estimate, with the interval that belongs to Mann and Whitney's test.
    ratios = sorted(b / a for a in _costs(before, controlled) for b in _costs(after, controlled))
    ratio = statistics.median(ratios)
    low = ratios[rank - 1] / (1 + drift) * (1 - statistics.median(after.inflated))
    high = ratios[-rank] * (1 + drift) / (1 - statistics.median(before.inflated))

    inconclusive = low <= 1 and high >= _WORTH_KNOWING
    control = f"allowing for the control's {machine - 1:+.1%}" if controlled else "with no common control"
    description = f"{change}: {ratio - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%}), {control}"
    description += "; too noisy to tell" if inconclusive else ""
    return Slowdown(new, "latency_ms", ratio, (low, high), low > 1, inconclusive, description)


def _change(old: Record, new: Record, metric: str) -> str:
    threads = new.metrics.get("threads", 1)
    name = f"{new.id} on {new.variant}" + (f", {threads:.0f} threads" if threads != 1 else "")
    form = ".4g" if metric == "latency_ms" else ",.0f"
    return f"{name}: {old.metrics[metric]:{form}} -> {new.metrics[metric]:{form}} {_UNITS[metric]}"


def _blocks(record: Record, fewest: int) -> Blocks | None:
    try:
        return Blocks.model_validate(getattr(record, "blocks", None)).calmest(fewest)
    except ValidationError:
        return None


def _costs(blocks: Blocks, controlled: bool) -> list[float]:
    return [ms / control if controlled else ms for ms, control in zip(blocks.ms, blocks.control_ms, strict=True)]


@functools.cache
def _critical_rank(n: int, m: int, alpha: float) -> int:
    """The largest k with P(U < k) <= alpha / 2, for Mann and Whitney's U on samples of n and m."""
    # The orderings that give each U are the coefficients of the Gaussian binomial (n + m choose n).
    counts = [1] + [0] * (n * m // 2)
    for step in range(1, n + 1):
        for u in reversed(range(m + step, len(counts))):
            counts[u] -= counts[u - m - step]
        for u in range(step, len(counts)):
            counts[u] += counts[u - step]
    orderings = math.comb(n + m, n)
    return sum(below / orderings <= alpha / 2 for below in itertools.accumulate(counts))
