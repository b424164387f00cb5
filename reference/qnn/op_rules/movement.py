"""Ops that move elements by a fixed pattern."""

import numpy as np

from edge_cts.reference.emitted import functions
from edge_cts.reference.emitted.errors import NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Op
from edge_cts.reference.emitted.interpreter import Definition
from edge_cts.reference.qnn.op_rules.demands import as_declared, checked_axis, require_same_type

PAD_CONSTANT, PAD_SYMMETRIC, PAD_REFLECT, PAD_EDGE = range(4)
CHANNEL_FIRST = 1  # the mode CRD: a channel's block lies together. In DCR, the default, a position's channels do


def _require_same_encoding(op: Op) -> None:
    """An op that moves stored elements cannot change what they mean."""
    require_same_type(op.inputs[0], op.outputs[0])
    require(op.inputs[0].encoding == op.outputs[0].encoding, "the output's encoding is not the input's")


def _reshape(op: Op, x: Array) -> list[Array]:
    _require_same_encoding(op)
    return [as_declared(op, x)]


def _transpose(op: Op, x: Array) -> list[Array]:
    _require_same_encoding(op)
    order = op.params["perm"]
    require(sorted(order) == list(range(x.ndim)), f"perm {order} is no permutation of {x.ndim} axes")
    return [x.transpose(order)]


def _tile(op: Op, x: Array) -> list[Array]:
    _require_same_encoding(op)
    multiples = op.params["multiples"]
    require(len(multiples) == x.ndim, f"{len(multiples)} multiples for an input of rank {x.ndim}")
    require(min(multiples) >= 1, f"multiples {multiples} are not all positive")
    return [np.tile(x, multiples)]


def _concat(op: Op, *parts: Array) -> list[Array]:
    require_same_type(*op.inputs, *op.outputs)
    return [functions.concatenate(parts, op.params["axis"])]


def _pack(op: Op, *parts: Array) -> list[Array]:
    require(len({part.shape for part in parts}) == 1, f"shapes {[list(part.shape) for part in parts]} differ")
    return [np.stack(parts, checked_axis(op, parts[0].ndim + 1))]


def _unpack(op: Op, x: Array) -> list[Array]:
    return list(np.moveaxis(x, checked_axis(op, x.ndim), 0))


def _split(op: Op, x: Array) -> list[Array]:
    return np.split(x, op.params["split_index"], checked_axis(op, x.ndim))


def _strided_slice(op: Op, x: Array) -> list[Array]:
    """A range is a start, an end and a step. Nothing wraps: an end of -1 lies before the first element."""
    ranges, shrunk = op.params["ranges"], op.params.get("shrink_axes", 0)
    require(len(ranges) == x.ndim, f"{len(ranges)} ranges for an input of rank {x.ndim}")
    for axis, (start, end, step) in reversed(list(enumerate(ranges))):
        require(step, "a step is 0")
        indices = np.array(start) if shrunk >> axis & 1 else np.arange(start, end, step)
        require(((indices >= 0) & (indices < x.shape[axis])).all(), f"{ranges[axis]} lies outside axis {axis}")
        x = x.take(indices, axis)
    return [x]


def _pad(op: Op, x: Array) -> list[Array]:
    amounts, scheme = op.params["pad_amount"], op.params["scheme"]
    require(len(amounts) == x.ndim, f"{len(amounts)} paddings for an input of rank {x.ndim}")
    if np.max(amounts) >= 2**31:
        raise NotInterpretable("its padding is negative")
    if scheme == PAD_CONSTANT:
        value = op.params.get("pad_constant_value", 0)
        if value and op.inputs[0].encoding:
            raise NotInterpretable("it is not established whether a quantized padding value is stored or real")
        return [np.pad(x, amounts, constant_values=value)]
    require(scheme in (PAD_SYMMETRIC, PAD_REFLECT, PAD_EDGE), f"there is no scheme {scheme}")
    return [np.pad(x, amounts, "symmetric" if scheme == PAD_SYMMETRIC else "edge" if scheme == PAD_EDGE else "reflect")]


def _depth_to_space(op: Op, x: Array) -> list[Array]:
    rows, columns = op.params["block_size"]
    require(x.ndim == 4 and x.shape[3] % (rows * columns) == 0, f"{list(x.shape)} has no blocks of {rows}x{columns}")
    batch, height, width, _ = x.shape
    if op.params.get("mode") == CHANNEL_FIRST:
        x = x.reshape(batch, height, width, -1, rows * columns).swapaxes(3, 4)
    blocks = x.reshape(batch, height, width, rows, columns, -1)
    return [blocks.swapaxes(2, 3).reshape(batch, height * rows, width * columns, -1)]


def _space_to_depth(op: Op, x: Array) -> list[Array]:
    rows, columns = op.params["block_size"]
    whole = x.ndim == 4 and x.shape[1] % rows == x.shape[2] % columns == 0
    require(whole, f"{list(x.shape)} has no blocks of {rows}x{columns}")
    batch, height, width = len(x), x.shape[1] // rows, x.shape[2] // columns
    blocks = x.reshape(batch, height, rows, width, columns, -1).swapaxes(2, 3)
    if op.params.get("mode") == CHANNEL_FIRST:
        blocks = np.moveaxis(blocks, 5, 3)
    return [blocks.reshape(batch, height, width, -1)]


def _channel_shuffle(op: Op, x: Array) -> list[Array]:
    axis, groups = checked_axis(op, x.ndim, x.ndim - 1), op.params["num_groups"]
    require(groups and x.shape[axis] % groups == 0, f"{x.shape[axis]} channels make no {groups} groups")
    return [x.take(np.arange(x.shape[axis]).reshape(groups, -1).T.ravel(), axis)]


OPS = {
    "ChannelShuffle": Definition(_channel_shuffle, 1, required=("num_groups",), optional=("axis",)),
    "Concat": Definition(_concat, None, required=("axis",), complete=True),
    "DepthToSpace": Definition(_depth_to_space, 1, required=("block_size",), optional=("mode",)),
    "Pack": Definition(_pack, None, required=("axis",)),
    "Pad": Definition(_pad, 1, required=("scheme", "pad_amount"), optional=("pad_constant_value",)),
    "Reshape": Definition(_reshape, 1, complete=True),
    "SpaceToDepth": Definition(_space_to_depth, 1, required=("block_size",), optional=("mode",)),
    "Split": Definition(_split, 1, None, required=("axis", "split_index")),
    "StridedSlice": Definition(_strided_slice, 1, required=("ranges",), optional=("shrink_axes",)),
    "Tile": Definition(_tile, 1, required=("multiples",), complete=True),
    "Transpose": Definition(_transpose, 1, required=("perm",), complete=True),
    "UnPack": Definition(_unpack, 1, None, required=("axis",)),
}
