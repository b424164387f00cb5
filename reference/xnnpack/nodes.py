"""The table of XNNPACK's nodes, under the names of ExecuTorch's schema: what each demands, and what it computes.

A parameter that is left out is 0, as in a flatbuffer.
"""

from collections.abc import Callable, Collection, Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from edge_cts.reference.emitted import functions, values, windows
from edge_cts.reference.emitted.errors import NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Encoding, Op, Shape, Tensor
from edge_cts.reference.emitted.interpreter import Definition, Library
from edge_cts.reference.xnnpack.datatypes import DataType

TRANSPOSED, ALIGN_CORNERS, KEEP_DIMS = 0x01, 0x08, 0x40
MAX_RANK = 6


def _node(
    compute: Callable[..., Sequence[Array]],
    inputs: Collection[int] = (1,),
    params: Collection[str] = (),
    flags: int = 0,  # those that it knows
    clamps: bool = False,  # whether the runtime hands on output_min and output_max; other nodes ignore them
    outputs: int = 1,
) -> Definition:
    def run(op: Op, *operands: Array) -> Sequence[Array]:
        if unknown := op.params.get("flags", 0) & ~flags:
            raise NotInterpretable(f"the interpreter lacks its flags {unknown:#x}")
        low, high = op.params.get("output_min", -np.inf), op.params.get("output_max", np.inf)
        return [functions.clamp(real, low, high) if clamps else real for real in compute(op, *operands)]

    return Definition(run, inputs, outputs, optional=(*params, "flags", "output_min", "output_max"))


def _get(op: Op, *names: str) -> list[Any]:
    return [op.params.get(name, 0) for name in names]


def _has(op: Op, flag: int) -> bool:
    return bool(op.params.get("flags", 0) & flag)


def _require_same_type(op: Op) -> None:
    types = [tensor.dtype.name for tensor in (*op.inputs, op.outputs[0])]
    require(len(set(types)) == 1, f"types differ: {', '.join(types)}")


def _require_same_encoding(op: Op) -> None:
    """A node that moves stored elements cannot change what they mean."""
    _require_same_type(op)
    require(all(x.encoding == op.outputs[0].encoding for x in op.inputs), "the output's encoding is not the input's")


def _elementwise(function: functions.Function, inputs: int = 1, *params: str, clamps: bool = False) -> Definition:
    def compute(op: Op, *operands: Array) -> list[Array]:
        _require_same_type(op)
        functions.require_broadcast(*operands)
        return [function(*operands, *_get(op, *params))]

    return _node(compute, (inputs,), params, clamps=clamps)


def _softmax(op: Op, x: Array) -> list[Array]:
    """Always along the last axis in memory."""
    _require_same_type(op)
    require(x.ndim, "its input has no axis")
    return [functions.softmax(x, -1)]


def _with_bias(op: Op, sums: Array, bias: Sequence[Array]) -> list[Array]:
    """The kernel reads one number for each channel. It adds an integer one to its integer sum, whatever its scale."""
    x, weights, output = op.inputs[0], op.inputs[1], op.outputs[0]
    require(x.dtype in (output.dtype, DataType.qdint8), f"types differ: {x.dtype.name}, {output.dtype.name}")
    if not bias:
        return [sums]
    channels, numbers = sums.shape[-1], bias[0]
    require(numbers.size >= channels, f"it reads {channels} numbers from a bias of {numbers.size}")
    if isinstance(x.encoding, Encoding) and op.inputs[2].data is not None:
        require(op.inputs[2].dtype.quantized, "a quantized input needs a quantized bias")
        scales = np.ravel(values.step(weights, numbers))
        require(scales.size in (1, channels), f"its filter has {scales.size} scales for {channels} channels")
        return [sums + op.inputs[2].data.ravel()[:channels] * scales * x.encoding.scale]
    return [sums + numbers.ravel()[:channels]]


def _fully_connected(op: Op, x: Array, weights: Array, *bias: Array) -> list[Array]:
    require(weights.ndim == 2, f"its filter has {weights.ndim} axes")
    weights = weights if _has(op, TRANSPOSED) else weights.T
    require(x.shape[-1:] == weights.shape[:1], f"an input of shape {list(x.shape)} meets {len(weights)} weights")
    return _with_bias(op, x @ weights, bias)


def _batch_matrix_multiply(op: Op, a: Array, b: Array) -> list[Array]:
    require(min(a.ndim, b.ndim) >= 2, "an operand is no matrix")
    return [functions.matmul(a, b.swapaxes(-1, -2) if _has(op, TRANSPOSED) else b)]


def _sides(*stems: str) -> tuple[str, ...]:
    return tuple(f"{stem}_{side}" for stem in stems for side in ("height", "width"))


_PADDING = ("padding_top", "padding_bottom", "padding_left", "padding_right")
_GROUPS = ("groups", "group_input_channels", "group_output_channels")
_CONVOLUTION = (*_PADDING, *_GROUPS, *_sides("kernel", "subsampling", "dilation", "adjustment"))
_POOLING = (*_PADDING, *_sides("pooling", "stride", "dilation"))


def _window(op: Op, size: str, stride: str, dilated: bool = True) -> windows.Window:
    top, bottom, left, right = _get(op, *_PADDING)
    dilation = _get(op, *_sides("dilation")) if dilated else [1, 1]
    return windows.Window(_get(op, *_sides(size)), _get(op, *_sides(stride)), [(top, bottom), (left, right)], dilation)


def _filter(op: Op, weights: Array, shape: Shape) -> Array:
    """The kernel reads its filter by the node's parameters, whatever shape the tensor declares."""
    require(all(tensor.data is not None for tensor in op.inputs[1:]), "its filter and bias must be static")
    require(weights.size == prod(shape), f"it reads {list(shape)} from a filter of shape {list(weights.shape)}")
    return weights.reshape(shape)


def _dense_filter(op: Op, weights: Array) -> Array:
    groups, inputs, outputs = _get(op, *_GROUPS)
    return _filter(op, weights, (groups, outputs, *_get(op, *_sides("kernel")), inputs)).transpose(2, 3, 0, 4, 1)


def _convolution(op: Op, x: Array, weights: Array, *bias: Array) -> list[Array]:
    return _with_bias(op, windows.convolve(x, _dense_filter(op, weights), _window(op, "kernel", "subsampling")), bias)


def _depthwise_convolution(op: Op, x: Array, weights: Array, *bias: Array) -> list[Array]:
    groups, inputs, outputs = _get(op, *_GROUPS)
    require(inputs == 1, f"a group has {inputs} input channels")
    weights = _filter(op, weights, (*_get(op, *_sides("kernel")), groups, 1, outputs))
    return _with_bias(op, windows.convolve(x, weights, _window(op, "kernel", "subsampling")), bias)


def _transposed_convolution(op: Op, x: Array, weights: Array, *bias: Array) -> list[Array]:
    window, extra = _window(op, "kernel", "subsampling"), _get(op, *_sides("adjustment"))
    require(np.less(extra, window.stride).all(), f"its adjustment {extra} is not below its stride {window.stride}")
    return _with_bias(op, windows.convolve_transposed(x, _dense_filter(op, weights), window, extra), bias)


def _max_pooling(op: Op, x: Array) -> list[Array]:
    _require_same_type(op)
    return [windows.max_pool(x, _window(op, "pooling", "stride"))]


def _average_pooling(op: Op, x: Array) -> list[Array]:
    """The divisor is the number of elements inside the image."""
    _require_same_type(op)
    return [windows.average_pool(x, _window(op, "pooling", "stride", dilated=False), count_padding=False)]


def _global_average_pooling(op: Op, x: Array) -> list[Array]:
    _require_same_type(op)
    require(x.ndim >= 3, f"its input has {x.ndim} axes")
    return [x.mean((-3, -2), keepdims=_has(op, KEEP_DIMS))]


def _argmax_pooling(op: Op, x: Array) -> list[Array]:
    """Windows do not overlap, and an index counts within its window."""
    window = _window(op, "pooling", "pooling", dilated=False)
    window.check(x.shape)
    if min(window.size) > 1 or np.any(window.padding):
        raise NotInterpretable("the interpreter has only unpadded windows of one row or column")
    candidates = np.stack([x[where] for _, where in window.taps(window.positions(x.shape[1:3]))])
    return [candidates.max(0), candidates.argmax(0)]


def _resize_bilinear(op: Op, x: Array) -> list[Array]:
    """The scale is the ratio of the sizes."""
    _require_same_type(op)
    return [windows.resize_linear(x, _get(op, *_sides("new")), _has(op, ALIGN_CORNERS), half_pixel=True)]


def _per_axis(op: Op, name: str, rank: int | None) -> list[int]:
    """The runtime reads `num_dims` entries, where the node has that field."""
    entries = list(op.params.get(name, ()))[: op.params.get("num_dims")]
    require(rank in (None, len(entries)), f"{name} {entries} does not fit an input of rank {rank}")
    return entries


def _transpose(op: Op, x: Array) -> list[Array]:
    _require_same_encoding(op)
    order = _per_axis(op, "perm", x.ndim)
    require(order and sorted(order) == list(range(x.ndim)), f"perm {order} is no permutation of one or more axes")
    return [x.transpose(order)]


def _reshape(op: Op, x: Array) -> list[Array]:
    """One size may be 0, and is then what the others leave."""
    _require_same_encoding(op)
    shape = _per_axis(op, "new_shape", None)
    if shape.count(0) == 1:
        shape[shape.index(0)] = x.size // prod(filter(None, shape))
    require(prod(shape) == x.size, f"cannot reshape {list(x.shape)} to {shape}")
    return [x.reshape(shape)]


def _slice(op: Op, x: Array) -> list[Array]:
    """A size of 0 at offset 0 takes the whole axis, however long it is in this call."""
    _require_same_encoding(op)
    offsets, sizes = _per_axis(op, "offsets", x.ndim), _per_axis(op, "sizes", x.ndim)
    if any(offset and not size for offset, size in zip(offsets, sizes, strict=True)):
        raise NotInterpretable("what a size of 0 means after an offset depends on the version of XNNPACK")
    sizes = [size or whole for size, whole in zip(sizes, x.shape, strict=True)]
    require((np.add(offsets, sizes) <= x.shape).all(), f"{sizes} from {offsets} lies outside {list(x.shape)}")
    return [x[tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True))]]


def _pad(op: Op, x: Array) -> list[Array]:
    _require_same_encoding(op)
    amounts = zip(_per_axis(op, "pre_paddings", x.ndim), _per_axis(op, "post_paddings", x.ndim), strict=True)
    return [np.pad(x, list(amounts), constant_values=op.params.get("padding_value", 0))]


def _concatenate(op: Op, *parts: Array) -> list[Array]:
    _require_same_encoding(op)
    return [functions.concatenate(parts, op.params.get("axis", 0))]


def _in_bfloat16(tensor: Tensor, real: Array) -> Array:
    return torch.tensor(real).bfloat16().float().numpy() if tensor.dtype is DataType.bf16 else real


NODES: dict[str, Definition] = {
    "Abs": _elementwise(np.abs),
    "ApproxGelu": _elementwise(functions.gelu_by_tanh),
    "Ceiling": _elementwise(np.ceil),
    "Clamp": _elementwise(np.asarray, clamps=True),
    "Cos": _elementwise(np.cos),
    "ELU": _elementwise(functions.elu, 1, "alpha"),
    "Exp": _elementwise(np.exp),
    "Floor": _elementwise(np.floor),
    "Gelu": _elementwise(functions.gelu),
    "Hardswish": _elementwise(functions.hardswish),
    "LeakyReLU": _elementwise(functions.prelu, 1, "negative_slope"),
    "Log": _elementwise(np.log),
    "Negate": _elementwise(np.negative),
    "ReciprocalSquareRoot": _elementwise(functions.rsqrt),
    "Sigmoid": _elementwise(functions.sigmoid),
    "Sin": _elementwise(np.sin),
    "Square": _elementwise(np.square),
    "SquareRoot": _elementwise(np.sqrt),
    "Tanh": _elementwise(np.tanh),
    "Add": _elementwise(np.add, 2, clamps=True),
    "Div": _elementwise(np.divide, 2, clamps=True),
    "Maximum": _elementwise(np.maximum, 2),
    "Minimum": _elementwise(np.minimum, 2),
    "Multiply": _elementwise(np.multiply, 2, clamps=True),
    "PReLU": _elementwise(functions.prelu, 2),
    "Subtract": _elementwise(np.subtract, 2, clamps=True),
    "Softmax": _node(_softmax),
    "Convert": _node(lambda op, x: [x]),
    "BatchMatrixMultiply": _node(_batch_matrix_multiply, (2,), flags=TRANSPOSED),
    "FullyConnected": _node(_fully_connected, (2, 3), flags=TRANSPOSED, clamps=True),
    "Conv2d": _node(_convolution, (2, 3), _CONVOLUTION, clamps=True),
    "ConvTranspose2d": _node(_transposed_convolution, (2, 3), _CONVOLUTION, clamps=True),
    "DepthwiseConv2d": _node(_depthwise_convolution, (2, 3), _CONVOLUTION, clamps=True),
    "ArgMaxPooling2d": _node(_argmax_pooling, params=_POOLING, outputs=2),
    "AvgPooling2d": _node(_average_pooling, params=_POOLING, flags=KEEP_DIMS, clamps=True),
    "GlobalAvgPooling2d": _node(_global_average_pooling, flags=KEEP_DIMS, clamps=True),
    "MaxPooling2d": _node(_max_pooling, params=_POOLING, flags=KEEP_DIMS, clamps=True),
    "StaticResizeBilinear2D": _node(_resize_bilinear, params=_sides("new"), flags=ALIGN_CORNERS),
    "Copy": _elementwise(np.asarray),
    "StaticConstantPad": _node(_pad, params=("pre_paddings", "post_paddings", "padding_value")),
    "StaticReshape": _node(_reshape, params=("num_dims", "new_shape")),
    "StaticSlice": _node(_slice, params=("num_dims", "offsets", "sizes")),
    "StaticTranspose": _node(_transpose, params=("num_dims", "perm")),
    **{f"Concatenate{count}": _node(_concatenate, (count,), ("axis",)) for count in range(2, 6)},
}
LIBRARY = Library(NODES, max_rank=MAX_RANK, rounded=_in_bfloat16, noun="node")
