"""Whether a measurement got worse between two runs. docs/lookup/benchmarks.md gives the reasoning."""

import functools
import itertools
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from edge_cts.reports.records import Record
from edge_cts.reports.timings import Blocks

UNDISTURBED = 1.08  # a round is, if its control takes at most this many times its best time
MOST_WAITING = 0.05  # of the time; a run that waited longer for a core was on a busy machine
WAITED = "it waited for a core"  # how its record's `noise` then starts, before the share, in stored results too
_FEWEST_ROUNDS = 8
_FALSE_ALARMS = 0.05  # for a whole comparison, however many measurements it holds
_DRIFT = 0.03  # between two runs, unseen by the control and by either run's own rounds
_DRIFT_WITHOUT_CONTROL = 0.10
# Other work competes for the clock and the caches for a whole run, and the small control does not feel that as a
# model does. So on a busy machine the control is worth no more than none.
_DRIFT_FROM_LOAD = _DRIFT_WITHOUT_CONTROL - _DRIFT
_CONTROL_DOUBT = 0.25  # a model does not feel the machine's state exactly as the control does
_COUNT_GROWTH = 1.02
_WORTH_KNOWING = 1.10
_UNITS = {"latency_ms": "ms", "instructions": "instructions", "ddr_bytes": "bytes of memory traffic"}


@dataclass(frozen=True)
class Slowdown:
    record: Record  # of the new run
    ratio: float  # new over old; for latency, after allowing for the control
    interval: tuple[float, float] | None  # None if the runs hold too few rounds to give one, or ran on different cores
    significant: bool
    inconclusive: bool  # not significant, yet a slowdown of 10% cannot be ruled out
    description: str


def slowdowns(old: Sequence[Record], new: Sequence[Record], latency: bool = True) -> list[Slowdown]:
    """One for each measurement that both runs hold, significant or not, worst first."""
    earlier = {_identity(record): record for record in old if not record.verdict.failed}
    pairs = [
        (before, after, metric)
        for after in new
        if not after.verdict.failed and (before := earlier.get(_identity(after)))
        for metric in _UNITS
        if latency or metric != "latency_ms"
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
    return record.id, record.kind, *record.setup[:4], *options, record.threads


def _of_count(old: Record, new: Record, metric: str) -> Slowdown:
    ratio = new.metrics[metric] / old.metrics[metric]
    description = f"{_change(old, new, metric)}: {ratio - 1:+.1%} (a count, not a latency)"
    return Slowdown(new, ratio, (ratio, ratio), ratio > _COUNT_GROWTH, False, description)


def _of_latency(old: Record, new: Record, alpha: float) -> Slowdown:
    if old.cores != new.cores:
        cores = f"OLD ran on cores {old.cores or 'all'}, and NEW on {new.cores or 'all'}"
        return _unjudged(old, new, f"{cores}. Measure both with the same --cores")
    # So many that the interval need not reach to the most extreme pair of rounds.
    fewest = next(count for count in itertools.count(_FEWEST_ROUNDS) if _critical_rank(count, count, alpha) >= count)
    before, after = (each.blocks and _least_disturbed(each.blocks, fewest) for each in (old, new))
    if not (before and after and (rank := _critical_rank(len(before.ms), len(after.ms), alpha))):
        return _unjudged(
            old, new, "there are too few rounds. Measure with `edge-cts bench`, and a higher --rounds or --max-time"
        )

    controlled = before.control == after.control
    machine = statistics.median(after.control_ms) / statistics.median(before.control_ms)
    doubt = _CONTROL_DOUBT * abs(math.log(machine)) if controlled else _DRIFT_WITHOUT_CONTROL - _DRIFT
    waiting = {"OLD": _waiting(old), "NEW": _waiting(new)}
    loads = {name: min(share / MOST_WAITING, 1) for name, share in waiting.items()}
    drift = _DRIFT + doubt + _DRIFT_FROM_LOAD * max(loads.values())
    # Hodges and Lehmann's estimate, with the interval that belongs to Mann and Whitney's test.
    ratios = sorted(b / a for a in _costs(before, controlled) for b in _costs(after, controlled))
    ratio = statistics.median(ratios)
    # Any one latency can raise an alarm, but it takes all to clear a run, so the upper end need not share its risk.
    least, most = ratios[rank - 1], ratios[-_critical_rank(len(before.ms), len(after.ms), _FALSE_ALARMS)]
    # With half as much of a core, even calls that are never interrupted can take twice as long.
    core = (1 - waiting["NEW"]) / (1 - waiting["OLD"])
    low = least / (1 + drift) * min(1 - statistics.median(after.inflated), core)
    high = most * (1 + drift) / min(1 - statistics.median(before.inflated), 1 / core)

    control = f"allowing for the control's {machine - 1:+.1%}" if controlled else "with no common control"
    change = _change(old, new, "latency_ms")
    description = f"{change}: {ratio - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%}), {control}"
    if inconclusive := low <= 1 and high >= _WORTH_KNOWING:
        description += f"; too noisy to judge: {_why_so_wide(loads, controlled, doubt, math.log(most / least) / 2)}"
    return Slowdown(new, ratio, (low, high), low > 1, inconclusive, description)


def _unjudged(old: Record, new: Record, why: str) -> Slowdown:
    ratio = new.metrics["latency_ms"] / old.metrics["latency_ms"]
    description = f"{_change(old, new, 'latency_ms')}: {ratio - 1:+.1%}; too noisy to judge: {why}"
    return Slowdown(new, ratio, None, False, True, description)


def _waiting(record: Record) -> float:
    """The share of its time without a core. Every round is a witness, and not only the undisturbed."""
    assert record.blocks
    # Waiting inflates no median of short calls, and then only `noise` tells of it.
    stated = re.match(rf"{WAITED} ([0-9]{{1,2}})%", record.noise)
    return int(stated[1]) / 100 if stated else statistics.fmean(record.blocks.inflated)


def _why_so_wide(loads: dict[str, float], controlled: bool, doubt: float, spread: float) -> str:
    """What widens the interval most, and what to do. A busy machine comes first, as it causes the others too."""
    if busy := [name for name, load in loads.items() if load == 1 or _DRIFT_FROM_LOAD * load > max(doubt, spread)]:
        return f"{' and '.join(busy)} waited for a core. Measure again on an idle machine, with a core for each thread"
    if spread > doubt:
        return "the rounds disagree. Measure with `edge-cts bench` and a higher --rounds, on an idle machine"
    if controlled:
        return "the machine changed speed between the runs. Measure both again, one straight after the other"
    return "the controls differ. Measure both with one version of numpy, or of the device runner"


def _change(old: Record, new: Record, metric: str) -> str:
    name = f"{new.id} on {new.variant}" + (f", {new.threads} threads" if new.threads != 1 else "")
    form = ".4g" if metric == "latency_ms" else ",.0f"
    return f"{name}: {old.metrics[metric]:{form}} -> {new.metrics[metric]:{form}} {_UNITS[metric]}"


def _least_disturbed(blocks: Blocks, fewest: int) -> Blocks:
    """The control alone chooses, so the choice favours neither run."""
    rounds = sorted(zip(blocks.control_ms, blocks.inflated, blocks.ms, strict=True), key=lambda r: r[0] / (1 - r[1]))
    # Not the very best: a few lucky controls would shut out the usual rounds, and make the model look slow beside them.
    best = statistics.median_high(control for control, _, _ in rounds[:fewest])
    undisturbed = sum(control / (1 - inflated) <= UNDISTURBED * best for control, inflated, _ in rounds)
    control_ms, inflated, ms = map(list, zip(*rounds[: max(undisturbed, fewest)], strict=True))
    return Blocks(ms=ms, control_ms=control_ms, control=blocks.control, inflated=inflated)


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
