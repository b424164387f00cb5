"""The reference lowering of `aten.index_put` to QNN.

**The rule.** `index_put(x, indices, values, accumulate)` writes `values` over the selection `x[indices]`.

1. An axis without an index tensor (`None`, or past the end of the list) is taken whole.
2. The index tensors broadcast against each other to one shape, the *block*. One of rank 0 counts like any other.
3. The selection's axes are the whole axes, in order, and the block. The block stands where the index tensors stood
   if they are adjacent, and first if a whole axis parts them.
4. `values` broadcasts to the selection.

ScatterNd takes a row of coordinates for each slice that it writes. The whole axes after the last index tensor are
that slice; the rest of the selection is the *grid*, with a row for each of its points. So each axis of `x` up to the
last index tensor gives a column: its index tensor, or 0, 1, 2, ... for a whole axis, broadcast over the grid.
ScatterNd neither broadcasts nor wraps, so Tile does the first, and a negative index has its axis' size added.

**When it applies.** Shapes are static, and indices are int32 or int64. A boolean mask is refused.

**What it preserves.** Every element that is not selected. With `accumulate`, every duplicate is added; without it,
PyTorch leaves open which duplicate wins.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from edge_cts.reference.emitted.graph import Shape, Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.op_rules.indexing import REDUCE_ADD
from edge_cts.reference.qnn.tensors import broadcast, static


class Operand(NamedTuple):
    tensor: Tensor
    shape: Shape  # PyTorch's, which tells a scalar from a vector of one element


def add_index_put(
    ops: OpSet, x: Tensor, indices: Sequence[Operand | None], values: Operand, accumulate: bool
) -> Tensor:
    """Append the ops, and give the result. If `x` and `values` are quantized, all three share one encoding.

    Shapes that do not broadcast raise ValueError.
    """
    indexed = {axis: index for axis, index in enumerate(indices) if index is not None}
    depth = max(indexed) + 1
    whole = [axis for axis in range(depth) if axis not in indexed]
    block = np.broadcast_shapes(*(index.shape for index in indexed.values()))
    adjacent = len(indexed) == depth - min(indexed)
    before, after = (whole, []) if adjacent else ([], whole)

    grid = (*(x.shape[axis] for axis in before), *block, *(x.shape[axis] for axis in after))
    rows, slice_shape = prod(grid), x.shape[depth:]
    selection = grid + slice_shape
    if np.broadcast_shapes(values.shape, selection) != selection:
        raise ValueError(f"values of shape {values.shape} are larger than the selection, {selection}")
    if rows == 0:
        return ops.copy(x)

    columns = []
    for axis, size in enumerate(x.shape[:depth]):
        if axis in indexed:
            coordinates = wrapped(ops, indexed[axis].tensor, size)
            shape = indexed[axis].shape + (1,) * len(after)
        else:
            coordinates = static(ops, np.arange(size, dtype=np.int32))
            place = whole.index(axis) + (0 if adjacent else len(block))
            shape = (size,) + (1,) * (len(grid) - place - 1)
        columns.append(broadcast(ops, coordinates, shape, grid, then=(rows, 1)))

    table = ops.concatenate(columns, 1)
    updates = broadcast(ops, values.tensor, values.shape, selection, then=(rows, *slice_shape))
    reduction = {"reduction": REDUCE_ADD} if accumulate else {}
    return ops.add("ScatterNd", [x, table, updates], x.dtype, x.shape, x.encoding, **reduction)


def wrapped(ops: OpSet, index: Tensor, size: int) -> Tensor:
    """`index + size if index < 0 else index`, in int32."""
    if index.data is not None:
        return static(ops, np.where(index.data < 0, index.data + size, index.data).astype(np.int32))
    if index.dtype is not DataType.INT_32:
        index = ops.add("Cast", [index], DataType.INT_32, index.shape)
    zero, length = static(ops, np.zeros(1, np.int32)), static(ops, np.full(1, size, np.int32))
    negative = ops.add("ElementWiseLess", [index, zero], DataType.BOOL_8, index.shape)
    from_end = ops.add("ElementWiseAdd", [index, length], DataType.INT_32, index.shape)
    return ops.add("ElementWiseSelect", [negative, from_end, index], DataType.INT_32, index.shape)
