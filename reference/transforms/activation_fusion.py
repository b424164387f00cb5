"""Activation fusion: an operator clamps its own result as it writes it.

The rule
    relu, relu6, hardtanh and clamp all confine a value to an interval. Confining to [a, b] and then to [c, d] is
    confining once, to the interval that the second makes of a and b. So a run of activations becomes one pair of
    bounds on the operator before it, spelled out as a `clamp` that `is_folded`.

When it applies
    To an activation with fixed bounds that alone reads a floating-point convolution, linear layer, add, sub or mul.

What it preserves
    Every result exactly, NaN included.
"""

import math

from torch.fx import Node

from edge_cts.reference.transforms.nodes import (
    CONVOLUTIONS,
    arguments,
    aten,
    calls,
    is_folded,
    mark_folded,
    name_of,
    operand,
    traced,
)
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

ACTIVATIONS = "relu relu6 hardtanh clamp clamp_min clamp_max"
CLAMPING_OPERATORS = f"{CONVOLUTIONS} linear add sub mul"


@transformation
def fuse_activations(rewriter: Rewriter) -> None:
    for activation in rewriter.visit(ACTIVATIONS):
        source, bounds = operand(activation), _bounds(activation)
        if bounds is None or len(source.users) > 1 or not traced(source).is_floating_point():
            continue
        low, high = bounds
        if is_folded(source) and calls(source, "clamp") and (earlier := _bounds(source)):
            source, bounds = operand(source), (min(max(earlier[0], low), high), min(max(earlier[1], low), high))
        if calls(source, CLAMPING_OPERATORS):
            rewriter.replace(activation, mark_folded(rewriter.call(aten.clamp.default, source, *bounds)))


def _bounds(activation: Node) -> tuple[float, float] | None:
    given = arguments(activation)
    fixed = {"relu": (0, None), "relu6": (0, 6), "hardtanh": (given.get("min_val"), given.get("max_val"))}
    low, high = fixed.get(name_of(activation), (given.get("min"), given.get("max")))
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if any(isinstance(bound, Node) or math.isnan(bound) for bound in (low, high)):
        return None
    return float(min(low, high)), float(high)  # Where they cross, PyTorch lets the upper bound win.
