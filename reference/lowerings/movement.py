"""Operators that only move data. Their results are exact."""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site


def reshape(ops: OpSet, site: Site) -> Tensor:
    """The elements keep their order, so at most the shape changes. Dropout does nothing outside training."""
    if site["train"]:
        raise Refused("it is in training")
    return site.x


def expand(ops: OpSet, site: Site) -> Tensor:
    """Times ones, along the axes that grow."""
    x, shape = site.x, site.shapes[0]
    if prod(shape) == prod(x.shape):
        return x
    given = (1,) * (len(shape) - len(x.shape)) + x.shape
    return ops.apply("mul", x, np.ones([1 if a == b else int(b) for a, b in zip(given, shape, strict=True)]))


def permute(ops: OpSet, site: Site) -> Tensor:
    """Axes may count from the end. A scalar stays as it is."""
    order = list(range(len(site.x.shape)))
    if site.op == "permute":
        return ops.transpose(site.x, [axis % len(order) for axis in site["dims"]] or order)
    first, second = (0, -1) if site.op == "t" else (site.axis("dim0"), site.axis("dim1"))
    order[first], order[second] = order[second], order[first]
    return ops.transpose(site.x, order)


def narrow(ops: OpSet, site: Site) -> Tensor:
    """As in Python, a slice's ends count from the end if they are negative, and are then clamped to the axis."""
    if site.shapes[0] == site.x.shape:
        return site.x
    indices = range(site.x.shape[site.axis()])
    if site.op == "select":
        return ops.slice(site.x, site.axis(), indices[site["index"] :][:1])
    return ops.slice(site.x, site.axis(), indices[site["start"] : site["end"] : site["step"]])


def split(ops: OpSet, site: Site) -> list[Tensor]:
    """A slice for each result."""
    axis = site.axis()
    sizes = [1 if site.op == "unbind" else shape[axis] for shape in site.shapes]
    return [ops.slice(site.x, axis, range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def concatenate(ops: OpSet, site: Site) -> Tensor:
    """Of any number of tensors. To stack them is to give each the new axis first."""
    parts, shape = site["tensors"], site.shapes[0]
    axis = site["dim"] % len(shape)
    if site.op == "stack":
        parts = [ops.reshape(part, (*shape[:axis], 1, *shape[axis + 1 :])) for part in parts]
    return ops.concatenate(parts, axis)


def pad(ops: OpSet, site: Site) -> Tensor:
    """With a constant. The amounts start at the last axis, and a negative one cuts."""
    if site["mode"] not in (None, "constant"):
        raise Refused(f"it pads by {site['mode']}")
    x, given = site.x, site["pad"]
    amounts = [*zip(given[::2], given[1::2], strict=True), *[(0, 0)] * len(x.shape)][: len(x.shape)][::-1]
    x = ops.pad(x, [(max(before, 0), max(after, 0)) for before, after in amounts], site["value"] or 0)
    for axis, (before, after) in enumerate(amounts):
        if min(before, after) < 0:
            x = ops.slice(x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
    return x


RULES: dict[Lowering, str] = {
    reshape: "view reshape unsafe_view flatten unflatten squeeze unsqueeze clone contiguous alias detach dropout",
    expand: "expand",
    permute: "permute transpose t",
    narrow: "slice select",
    split: "split split_with_sizes chunk unbind",
    concatenate: "cat stack",
    pad: "pad constant_pad_nd",
}
