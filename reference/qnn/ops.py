"""The table of QNN ops: what each demands of its tensors, and what it computes.

A rule takes the op and the real values of its inputs, and gives the real values of its outputs. The interpreter
decodes and encodes quantized tensors, and holds each result against the shape that the graph declares for it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from edge_cts.reference.qnn.errors import InvalidGraph
from edge_cts.reference.qnn.graph import Array, DataType, Op, Tensor

__all__ = ["OPS", "REDUCE_ADD", "Rule"]

REDUCE_NONE, REDUCE_ADD, REDUCE_MULTIPLY = range(3)


@dataclass(frozen=True)
class Rule:
    compute: Callable[..., Sequence[Array]]
    inputs: int | None  # None for any number but zero
    outputs: int = 1
    required: tuple[str, ...] = ()  # parameters
    optional: tuple[str, ...] = ()


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidGraph(complaint)


def _require_same_type(*tensors: Tensor) -> None:
    _require(len({t.dtype for t in tensors}) == 1, f"types differ: {', '.join(t.dtype.name for t in tensors)}")


def _require_same_encoding(op: Op) -> None:
    """An op that moves stored elements cannot change what they mean."""
    _require_same_type(op.inputs[0], op.outputs[0])
    _require(op.inputs[0].encoding == op.outputs[0].encoding, "the output's encoding is not the input's")


def _reshape(op: Op, x: Array) -> list[Array]:
    _require_same_encoding(op)
    shape = op.outputs[0].shape
    _require(prod(shape) == x.size, f"cannot reshape {list(x.shape)} to {list(shape)}")
    return [x.reshape(shape)]


def _transpose(op: Op, x: Array) -> list[Array]:
    _require_same_encoding(op)
    order = op.params["perm"]
    _require(sorted(order) == list(range(x.ndim)), f"perm {order} is no permutation of {x.ndim} axes")
    return [x.transpose(order)]


def _tile(op: Op, x: Array) -> list[Array]:
    _require_same_encoding(op)
    multiples = op.params["multiples"]
    _require(len(multiples) == x.ndim, f"{len(multiples)} multiples for an input of rank {x.ndim}")
    _require(min(multiples) >= 1, f"multiples {multiples} are not all positive")
    return [np.tile(x, multiples)]


def _concat(op: Op, *parts: Array) -> list[Array]:
    _require_same_type(*op.inputs, *op.outputs)
    axis = op.params["axis"]
    _require(all(0 <= axis < part.ndim for part in parts), f"axis {axis} is out of range")
    others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    _require(len(others) == 1, f"shapes {[list(part.shape) for part in parts]} differ off axis {axis}")
    return [np.concatenate(parts, axis)]


def _scatter_nd(op: Op, data: Array, indices: Array, updates: Array) -> list[Array]:
    """Each row of `indices` addresses a slice of `data`, from its first axis on. Nothing broadcasts or wraps."""
    _require_same_type(op.inputs[0], op.inputs[2], op.outputs[0])
    index_type = op.inputs[1].dtype
    _require(index_type in (DataType.INT_32, DataType.UINT_32), f"indices are {index_type.name}, not of 32 bits")
    *grid, depth = indices.shape
    _require(depth <= data.ndim, f"indices address {depth} axes, and the data has {data.ndim}")
    needed = (*grid, *data.shape[depth:])
    _require(
        updates.shape == (needed or (1,)),
        f"updates have shape {list(updates.shape)}, where data {list(data.shape)} "
        f"and indices {list(indices.shape)} need {list(needed)}",
    )
    reduction = op.params.get("reduction", REDUCE_NONE)
    _require(reduction in (REDUCE_NONE, REDUCE_ADD, REDUCE_MULTIPLY), f"there is no reduction {reduction}")
    rows = indices.reshape(-1, depth)
    outside = rows[((rows < 0) | (rows >= data.shape[:depth])).any(axis=1)]
    if len(outside):
        raise InvalidGraph(f"index {outside[0].tolist()} lies outside data of shape {list(data.shape)}")

    result = data.copy()
    for row, update in zip(map(tuple, rows), updates.reshape(-1, *data.shape[depth:]), strict=True):
        if reduction == REDUCE_ADD:
            result[row] += update
        elif reduction == REDUCE_MULTIPLY:
            result[row] *= update
        else:
            result[row] = update
    return [result]


def _require_broadcast(*arrays: Array) -> None:
    try:
        np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        raise InvalidGraph(f"shapes {[list(array.shape) for array in arrays]} do not broadcast") from None


def _add(op: Op, a: Array, b: Array) -> list[Array]:
    _require_same_type(*op.inputs, *op.outputs)
    _require_broadcast(a, b)
    return [a + b]


def _less(op: Op, a: Array, b: Array) -> list[Array]:
    _require_same_type(*op.inputs)
    _require(op.outputs[0].dtype is DataType.BOOL_8, "the output is not BOOL_8")
    _require_broadcast(a, b)
    return [a < b]


def _select(op: Op, condition: Array, a: Array, b: Array) -> list[Array]:
    _require(op.inputs[0].dtype is DataType.BOOL_8, "the condition is not BOOL_8")
    _require_same_type(*op.inputs[1:], *op.outputs)
    _require_broadcast(condition, a, b)
    return [np.where(condition, a, b)]


def _change_type(source: str, target: str) -> Rule:
    """The real values stay. `source` and `target` say which types may stand on each side."""

    def compute(op: Op, x: Array) -> list[Array]:
        for tensor, kind in ((op.inputs[0], source), (op.outputs[0], target)):
            dtype = tensor.dtype
            fits = {
                "quantized": dtype.quantized,
                "unquantized": not dtype.quantized,
                "float": dtype.storage.kind == "f",
            }
            _require(fits[kind], f"{tensor.name} is {dtype.name}, which is not {kind}")
        return [x]

    return Rule(compute, inputs=1)


OPS: dict[str, Rule] = {
    "Cast": _change_type("unquantized", "unquantized"),
    "Concat": Rule(_concat, inputs=None, required=("axis",)),
    "Convert": _change_type("quantized", "quantized"),
    "Dequantize": _change_type("quantized", "float"),
    "ElementWiseAdd": Rule(_add, inputs=2),
    "ElementWiseLess": Rule(_less, inputs=2),
    "ElementWiseSelect": Rule(_select, inputs=3),
    "Quantize": _change_type("float", "quantized"),
    "Reshape": Rule(_reshape, inputs=1),
    "ScatterNd": Rule(_scatter_nd, inputs=3, optional=("reduction",)),
    "Tile": Rule(_tile, inputs=1, required=("multiples",)),
    "Transpose": Rule(_transpose, inputs=1, required=("perm",)),
}
