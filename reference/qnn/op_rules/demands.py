"""The demands that many ops share."""

from math import prod

from edge_cts.reference.emitted.errors import require
from edge_cts.reference.emitted.graph import Array, Op, Tensor


def require_same_type(*tensors: Tensor) -> None:
    require(len({t.dtype for t in tensors}) == 1, f"types differ: {', '.join(t.dtype.name for t in tensors)}")


def checked_axis(op: Op, rank: int, default: int = 0) -> int:
    axis = int(op.params.get("axis", default))
    require(0 <= axis < rank, f"axis {axis} is out of range")
    return axis


def checked_axes(op: Op, rank: int) -> tuple[int, ...]:
    axes = op.params["axes"]
    require(all(0 <= axis < rank for axis in axes), f"axes {axes} are out of range")
    return tuple(sorted(set(axes)))


def as_declared(op: Op, result: Array) -> Array:
    """For the ops that take their output's shape from its declaration."""
    shape = op.outputs[0].shape
    require(prod(shape) == result.size, f"cannot reshape {list(result.shape)} to {list(shape)}")
    return result.reshape(shape)
