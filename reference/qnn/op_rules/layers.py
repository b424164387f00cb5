"""Products of matrices, and the ops on images. An image's channels come last."""

from collections.abc import Sequence

import numpy as np

from edge_cts.reference.emitted import functions, windows
from edge_cts.reference.emitted.errors import NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Op
from edge_cts.reference.emitted.interpreter import Definition
from edge_cts.reference.qnn.op_rules.demands import as_declared


def _with_bias(sums: Array, bias: Sequence[Array]) -> Array:
    if not bias:
        return sums
    require(bias[0].size == sums.shape[-1], f"a bias of shape {list(bias[0].shape)} meets {sums.shape[-1]} channels")
    return np.asarray(sums + bias[0].ravel())


def _fully_connected(op: Op, x: Array, weights: Array, *bias: Array) -> list[Array]:
    """The input is read as rows of the weights' width, whatever its shape."""
    fits = weights.ndim == 2 and x.size % weights.shape[1] == 0
    require(fits, f"an input of shape {list(x.shape)} meets weights of shape {list(weights.shape)}")
    return [as_declared(op, _with_bias(x.reshape(-1, weights.shape[1]) @ weights.T, bias))]


def _matmul(op: Op, a: Array, b: Array, *bias: Array) -> list[Array]:
    if min(a.ndim, b.ndim) < 2:
        raise NotInterpretable("an operand is no matrix")
    a = a.swapaxes(-1, -2) if op.params.get("transpose_in0") else a
    b = b.swapaxes(-1, -2) if op.params.get("transpose_in1") else b
    return [_with_bias(functions.matmul(a, b), bias)]


def _window(op: Op, size: Sequence[int]) -> windows.Window:
    return windows.Window(
        size, op.params["stride"], op.params["pad_amount"], op.params.get("dilation", [1] * len(size))
    )


def _convolution(op: Op, x: Array, weights: Array, *bias: Array) -> list[Array]:
    """The weights are [*window, inputs of a group, all outputs]."""
    groups = x.shape[-1] if op.type == "DepthWiseConv2d" else op.params.get("group", 1)
    require(weights.ndim == x.ndim and groups and weights.shape[-1] % groups == 0, _misfit(weights, groups))
    grouped = weights.reshape(*weights.shape[:-1], groups, -1).swapaxes(-2, -3)
    return [_with_bias(windows.convolve(x, grouped, _window(op, weights.shape[:-2])), bias)]


def _transposed_convolution(op: Op, x: Array, weights: Array, *bias: Array) -> list[Array]:
    """The weights are [*window, all inputs, outputs of a group]."""
    groups, size = op.params.get("group", 1), weights.shape[:-2]
    require(weights.ndim == x.ndim and groups and weights.shape[-2] % groups == 0, _misfit(weights, groups))
    extra = op.params.get("output_padding", [0] * len(size))
    require(len(extra) == len(size), f"output_padding {extra} does not fit {len(size)} axes")
    grouped = weights.reshape(*size, groups, -1, weights.shape[-1])
    return [_with_bias(windows.convolve_transposed(x, grouped, _window(op, size), extra), bias)]


def _misfit(weights: Array, groups: int) -> str:
    return f"weights of shape {list(weights.shape)} do not fit its input, in {groups} groups"


def _pooling_window(op: Op, x: Array) -> windows.Window:
    """Rounding up lets the last window hang over the end."""
    window = _window(op, op.params["filter_size"])
    window.check(x.shape)
    if not op.params.get("rounding_mode"):
        return window
    axes = zip(x.shape[1:-1], window.padding, window.size, window.stride, strict=True)
    padding = [[a, b + (size - extent - a - b) % stride] for extent, (a, b), size, stride in axes]
    return windows.Window(window.size, window.stride, padding, window.dilation)


def _max_pool(op: Op, x: Array) -> list[Array]:
    window = _pooling_window(op, x)
    result = windows.max_pool(x, window)
    if np.any(op.params["pad_amount"]) and not np.array_equal(result, windows.max_pool(x, window, 0), equal_nan=True):
        raise NotInterpretable("it is not established whether padding counts as 0, and here that matters")
    return [result]


def _average_pool(op: Op, x: Array) -> list[Array]:
    window, count_padding = _pooling_window(op, x), bool(op.params.get("count_pad_for_edges"))
    if count_padding and not np.array_equal(window.padding, op.params["pad_amount"]):
        raise NotInterpretable("it is not established whether what hangs over the padding counts")
    return [windows.average_pool(x, window, count_padding)]


_STEPS = ("stride", "pad_amount")
_CONVOLUTION = Definition(_convolution, (2, 3), required=_STEPS, optional=("group", "dilation"))
_TRANSPOSED = Definition(_transposed_convolution, (2, 3), required=_STEPS, optional=("group", "output_padding"))
_AVERAGE = Definition(
    _average_pool, 1, required=("filter_size", *_STEPS), optional=("count_pad_for_edges", "rounding_mode")
)

OPS = {
    "FullyConnected": Definition(_fully_connected, (2, 3), optional=("keep_dims",)),
    "MatMul": Definition(_matmul, (2, 3), optional=("transpose_in0", "transpose_in1")),
    "Conv2d": _CONVOLUTION,
    "Conv3d": _CONVOLUTION,
    "DepthWiseConv2d": Definition(_convolution, (2, 3), required=_STEPS, optional=("dilation",)),
    "TransposeConv2d": _TRANSPOSED,
    "TransposeConv3d": _TRANSPOSED,
    "PoolAvg2d": _AVERAGE,
    "PoolAvg3d": _AVERAGE,
    "PoolMax2d": Definition(_max_pool, 1, required=("filter_size", *_STEPS), optional=("rounding_mode",)),
}
