"""Ops that move elements by a tensor of indices."""

import numpy as np

from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Op
from edge_cts.reference.emitted.interpreter import Definition
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.op_rules.demands import as_declared, checked_axis, require_same_type

REDUCE_NONE, REDUCE_ADD, REDUCE_MULTIPLY = range(3)


def _scatter_nd(op: Op, data: Array, indices: Array, updates: Array) -> list[Array]:
    """Each row of `indices` addresses a slice of `data`, from its first axis on. Nothing broadcasts or wraps."""
    require_same_type(op.inputs[0], op.inputs[2], op.outputs[0])
    index_type = op.inputs[1].dtype
    require(index_type in (DataType.INT_32, DataType.UINT_32), f"indices are {index_type.name}, not of 32 bits")
    *grid, depth = indices.shape
    require(depth <= data.ndim, f"indices address {depth} axes, and the data has {data.ndim}")
    needed = (*grid, *data.shape[depth:])
    require(
        updates.shape == (needed or (1,)),
        f"updates have shape {list(updates.shape)}, where data {list(data.shape)} "
        f"and indices {list(indices.shape)} need {list(needed)}",
    )
    reduction = op.params.get("reduction", REDUCE_NONE)
    require(reduction in (REDUCE_NONE, REDUCE_ADD, REDUCE_MULTIPLY), f"there is no reduction {reduction}")
    rows = indices.reshape(-1, depth)
    outside = rows[((rows < 0) | (rows >= data.shape[:depth])).any(axis=1)]
    if len(outside):
        raise InvalidGraph(f"index {outside[0].tolist()} lies outside data of shape {list(data.shape)}")
    return [_scattered(data, tuple(rows.T), updates.reshape(-1, *data.shape[depth:]), reduction)]


def _scattered(x: Array, where: tuple[Array, ...], updates: Array, reduction: int) -> Array:
    result = x.copy()
    if reduction == REDUCE_NONE:
        result[where] = updates
    elif reduction in (REDUCE_ADD, REDUCE_MULTIPLY):
        (np.add if reduction == REDUCE_ADD else np.multiply).at(result, where, updates)
    else:
        raise NotInterpretable(f"the interpreter lacks the reduction {reduction}")
    return result


def _check_indices(indices: Array, size: int) -> None:
    require(indices.dtype.kind in "iu", f"its indices are {indices.dtype}")
    if (indices < 0).any():
        raise NotInterpretable("it is not established whether a negative index wraps")
    require((indices < size).all(), f"index {indices.max()} lies outside an axis of size {size}")


def _gather(op: Op, x: Array, indices: Array) -> list[Array]:
    """This one op was seen to count a negative index from the end, on the HTP emulator."""
    axis = checked_axis(op, x.ndim)
    _check_indices(np.where(indices < 0, indices + x.shape[axis], indices), x.shape[axis])
    result = x.take(indices, axis)
    return [as_declared(op, result) if indices.shape == (1,) else result]  # (1,) may stand for a scalar


def _positions(op: Op, x: Array, indices: Array) -> tuple[Array, ...]:
    """Each index stands for its own position, but along the axis."""
    axis = checked_axis(op, x.ndim)
    require(indices.ndim == x.ndim, f"indices of rank {indices.ndim} for an input of rank {x.ndim}")
    _check_indices(indices, x.shape[axis])
    inside = np.delete(np.less_equal(indices.shape, x.shape), axis).all()
    require(inside, f"indices of shape {list(indices.shape)} lie outside {list(x.shape)}")
    grid: tuple[Array, ...] = np.indices(indices.shape, sparse=True)
    return tuple(indices if at == axis else own for at, own in enumerate(grid))


def _gather_elements(op: Op, x: Array, indices: Array) -> list[Array]:
    return [x[_positions(op, x, indices)]]


def _scatter_elements(op: Op, x: Array, indices: Array, updates: Array) -> list[Array]:
    if updates.shape != indices.shape:
        raise NotInterpretable("its updates and indices differ in shape")
    return [_scattered(x, _positions(op, x, indices), updates, op.params.get("reduction", REDUCE_NONE))]


OPS = {
    "Gather": Definition(_gather, 2, optional=("axis",)),
    "GatherElements": Definition(_gather_elements, 2, optional=("axis",)),
    "ScatterElements": Definition(_scatter_elements, 3, optional=("axis", "reduction")),
    "ScatterNd": Definition(_scatter_nd, 3, optional=("reduction",), complete=True),
}
