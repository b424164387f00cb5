"""Means with their 95% intervals. Program and float see the same samples, so a loss is taken sample by sample."""

import math
from statistics import NormalDist

import numpy as np

from edge_cts.reference.judging.expected import Array
from edge_cts.reports.evaluations import Estimate

_UPPER = 0.975
_Z = NormalDist().inv_cdf(_UPPER)


def mean(values: Array, weights: Array) -> Estimate:
    """Student's interval. Each value is the mean of one independent unit, and its weight is that unit's size."""
    from scipy.special import stdtrit

    count, centre = len(values), float(np.average(values, weights=weights))
    if count < 2:
        return Estimate(value=centre)
    error = math.sqrt(np.square(weights * (values - centre)).sum() * count / (count - 1)) / weights.sum()
    half = float(stdtrit(count - 1, _UPPER) * error)
    return Estimate(value=centre, low=centre - half, high=centre + half)


def share(hits: Array) -> Estimate:
    value, low, high = _wilson(hits)
    return Estimate(value=value, low=low, high=high)


def share_lost(lost: Array, gained: Array) -> Estimate:
    """Two Wilson intervals combined (Zou and Donner's MOVER). It keeps its width where no answer has changed."""
    (down, down_low, down_high), (up, up_low, up_high) = _wilson(lost), _wilson(gained)
    opposition = math.sqrt(down * up / ((1 - down) * (1 - up))) if down and up else 0.0

    def reach(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 + 2 * opposition * one * other)

    value = down - up
    low, high = value - reach(down - down_low, up_high - up), value + reach(down_high - down, up - up_low)
    return Estimate(value=value, low=low, high=high)


def fewest_to_show(limit: float) -> int:
    """The samples with which a share lost is under the limit, if no answer changes."""
    return math.ceil(_Z**2 * (1 - limit) / limit)


def _wilson(hits: Array) -> tuple[float, float, float]:
    count, value = len(hits), float(np.mean(hits))
    centre = (value * count + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(count * value * (1 - value) + _Z**2 / 4) / (count + _Z**2)
    return value, max(centre - half, 0.0), min(centre + half, 1.0)
