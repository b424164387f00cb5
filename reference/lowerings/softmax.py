"""Softmax, along any axis."""

from math import inf

import numpy as np

from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site


def softmax(ops: OpSet, site: Site) -> Tensor:
    """The libraries take the last axis in memory. So the axis is moved there and back, whatever layout came before."""
    return along(ops, site.x, site.axis())


def safe_softmax(ops: OpSet, site: Site) -> Tensor:
    """Attention's: a row of nothing but -inf gives zeros, not NaN. It is raised to zeros first, and cleared after."""
    x = ops.widened(site.x)
    largest = ops.reduced(x, [site.axis()], "max")
    finite = ops.confine(largest, float(np.finfo(np.float32).min), inf)
    minus_empty = ops.confine(ops.apply("sub", largest, finite), -1.0, 0.0)
    filled = ops.apply("add", minus_empty, 1.0)
    floor = ops.apply("neg", ops.apply("div", filled, ops.apply("abs", minus_empty)))  # -inf, or 0 in an empty row
    return ops.apply("mul", along(ops, ops.apply("maximum", x, floor), site.axis()), filled)


def along(ops: OpSet, x: Tensor, axis: int) -> Tensor:
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return ops.transpose(ops.softmax(ops.transpose(x, order)), order)


RULES: dict[Lowering, str] = {softmax: "softmax", safe_softmax: "safe_softmax"}
