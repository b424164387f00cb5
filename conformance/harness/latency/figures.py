"""From blocks to a record's figures.

The calls of one process share its memory layout and its moment, so they are not independent, and an interval
made from them would be far too narrow. Every interval here rests on one figure for each process.
"""

import math
from collections.abc import Sequence
from statistics import median, median_low

import numpy as np

from edge_cts.backends.targets.blocks import Block
from edge_cts.reports.slowdowns import MOST_WAITING, UNDISTURBED, WAITED
from edge_cts.reports.timings import CONFIDENCE, Blocks

_FEWEST_ROUNDS = 6  # with which a median has such an interval
_SAMPLES_BEYOND = 10  # a percentile is given if this many samples lie above it
_WIDEST_INTERVAL = 0.10
_UNDISTURBED_SHARE = 0.4


def samples_of(blocks: Sequence[Block]) -> list[float]:
    return [sample for block in blocks for sample in block.samples]


def median_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The order statistics that the sign test gives, which assume no distribution."""
    count, outside, tail = len(values), 0, 1
    while 2 * tail / 2**count <= 1 - CONFIDENCE:
        outside += 1
        tail += math.comb(count, outside)
    ordered = sorted(values)
    return (ordered[outside - 1], ordered[-outside]) if outside else None


def latency(blocks: Sequence[Block]) -> dict[str, float]:
    samples = np.array(samples_of(blocks)) * 1e3
    figures = {"latency_ms": float(np.median(samples))}
    figures |= _interval("latency_low_ms", "latency_high_ms", figures["latency_ms"], _medians_ms(blocks))
    for percent in (90, 99):
        if len(samples) * (100 - percent) >= 100 * _SAMPLES_BEYOND:
            figures[f"p{percent}_ms"] = float(np.percentile(samples, percent))
    figures["load_ms"] = median(block.load for block in blocks) * 1e3
    figures["first_call_ms"] = median(block.first_call for block in blocks) * 1e3
    if peaks := [block.peak_bytes for block in blocks if block.peak_bytes is not None]:
        figures["peak_memory_mb"] = median(peaks) / 2**20
    return figures | {"samples": len(samples), "rounds": len(blocks)}


def generation(blocks: Sequence[Block], prompt_tokens: int) -> dict[str, float]:
    """Of a decoder. Its first call after a load reads the prompt, and each timed call gives one more token."""
    firsts, rate = [block.first_call * 1e3 for block in blocks], 1 / median(samples_of(blocks))
    figures = {"prompt_tokens": prompt_tokens, "first_token_ms": median(firsts), "tokens_per_s": rate}
    figures |= _interval("first_token_low_ms", "first_token_high_ms", median(firsts), firsts)
    return figures | _interval("tokens_per_s_low", "tokens_per_s_high", rate, [1e3 / ms for ms in _medians_ms(blocks)])


def speedup(name: str, ours: Sequence[Block], baseline: Sequence[Block]) -> dict[str, float]:
    """The interval pairs the blocks of each round, which met the machine in much the same state."""
    ratio = median(samples_of(baseline)) / median(samples_of(ours))
    by_round = [theirs / own for own, theirs in zip(_medians_ms(ours), _medians_ms(baseline), strict=False)]
    return {name: ratio} | _interval(f"{name}_low", f"{name}_high", ratio, by_round)


def enough_undisturbed(blocks: Sequence[Block], rounds: int) -> bool:
    """Whether, for a run of so many rounds, enough of them had their core, and a control at close to its best."""
    best = np.percentile([seconds for block in blocks for seconds in block.control], 2)
    good = [median_low(b.control) <= UNDISTURBED * best and b.scheduling.waiting_share <= MOST_WAITING for b in blocks]
    return sum(good) >= _UNDISTURBED_SHARE * rounds


def noise(blocks: Sequence[Block]) -> str:
    """Why these times should not be relied on, or nothing."""
    waiting = sum(block.scheduling.waiting_share for block in blocks) / len(blocks)
    medians = _medians_ms(blocks)
    interval = median_interval(medians)
    if waiting > MOST_WAITING:
        return f"{WAITED} {waiting:.0%} of the time"
    if interval is None:
        return f"there was time for {len(blocks)} of the {_FEWEST_ROUNDS} rounds that an interval needs"
    width = (interval[1] - interval[0]) / median(medians)
    if width > _WIDEST_INTERVAL:
        return f"its rounds disagree: the interval spans {width:.0%} of the median"
    return "" if enough_undisturbed(blocks, len(blocks)) else "in most rounds the machine ran below its best speed"


def for_comparison(blocks: Sequence[Block]) -> Blocks:
    return Blocks(
        ms=_medians_ms(blocks),
        control_ms=[median_low(block.control) * 1e3 for block in blocks],
        control=blocks[0].control_name,
        # Waiting moves a median only if it strikes many of the calls.
        inflated=[b.scheduling.waiting_share if 4 * b.scheduling.slices > len(b.samples) else 0 for b in blocks],
    )


def _medians_ms(blocks: Sequence[Block]) -> list[float]:
    return [median(block.samples) * 1e3 for block in blocks]


def _interval(low: str, high: str, estimate: float, by_round: Sequence[float]) -> dict[str, float]:
    """The estimate pools all calls, so it may lie just outside what the rounds give; the interval then stretches."""
    interval = median_interval(by_round)
    return {low: min(interval[0], estimate), high: max(interval[1], estimate)} if interval else {}
