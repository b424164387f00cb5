"""Tensors of any of QNN's types, for the rules that are written in its own ops."""

from itertools import groupby
from math import prod

import numpy as np

from edge_cts.reference.emitted.graph import Array, Shape, Tensor
from edge_cts.reference.lowerings.op_set import OpSet


def static(ops: OpSet, data: Array) -> Tensor:
    return ops.constant(data, ops.tensor("", data.dtype.name, data.shape))


def broadcast(ops: OpSet, x: Tensor, source: Shape, target: Shape, then: Shape) -> Tensor:
    """Read `x` as having the shape `source`, broadcast it to `target`, and reshape the result to `then`."""
    source = (1,) * (len(target) - len(source)) + source
    # Neighbours that are all kept, or all repeated, act as one axis. That keeps ranks low, which the HTP needs.
    axes = [(have, want) for have, want in zip(source, target, strict=True) if want != 1]
    runs = [(kept, prod(want for _, want in run)) for kept, run in groupby(axes, lambda axis: axis[0] != 1)]
    if not all(kept for kept, _ in runs):
        x = ops.reshape(x, tuple(size if kept else 1 for kept, size in runs))
        x = tiled(ops, x, [1 if kept else size for kept, size in runs])
    return ops.reshape(x, then)


def tiled(ops: OpSet, x: Tensor, multiples: list[int]) -> Tensor:
    shape = ops.checked([size * times for size, times in zip(x.shape, multiples, strict=True)])
    if x.data is not None and ops.folds_constants:
        return ops.constant(np.tile(x.data, multiples), x)
    return x if shape == x.shape else ops.add("Tile", [x], x.dtype, shape, x.encoding, multiples=multiples)
