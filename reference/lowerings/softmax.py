"""Softmax, along any axis."""

from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site


def softmax(ops: OpSet, site: Site) -> Tensor:
    """The libraries take the last axis in memory. So the axis is moved there and back, whatever layout came before."""
    order = list(range(len(site.x.shape)))
    order[site.axis()], order[-1] = order[-1], order[site.axis()]
    return ops.transpose(ops.softmax(ops.transpose(site.x, order)), order)


RULES: dict[Lowering, str] = {softmax: "softmax"}
