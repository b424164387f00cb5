"""What the operators of TOSA 1.0 compute, in any floating type. Arm's own forms of them refuse float64, or only trace.

Integers are rounded as `tosa_quantization` rounds them, and not in TOSA's fixed point, which no pass decides.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.backends.tosa_quantization import nearest, saturated

Sizes = Sequence[int]


def _real(x: Tensor, zero_point: Any = 0) -> Tensor:
    return x if x.is_floating_point() else x.double() - zero_point


def _accumulated(result: Tensor, operand: Tensor) -> Tensor:
    return result if operand.is_floating_point() else result.round().to(torch.int32)


def _last_axis_first(pad: Sizes) -> list[int]:
    return [each for axis in reversed(range(0, len(pad), 2)) for each in pad[axis : axis + 2]]


def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor, stride: Sizes, pad: Sizes, dilation: Sizes, zero_points: Sizes = (0, 0)
) -> Tensor:
    padded = F.pad(_real(x, zero_points[0]).movedim(-1, 1), _last_axis_first(pad))
    kernel, none = _real(weight, zero_points[1]).movedim(-1, 1), [0] * len(stride)
    groups = padded.shape[1] // kernel.shape[1]
    result = torch.convolution(padded, kernel, None, stride, none, dilation, False, none, groups)
    return _accumulated(result.movedim(1, -1) + bias, x)


def _depthwise_convolution(x: Tensor, weight: Tensor, *rest: Any, **zero_points: Any) -> Tensor:
    return _convolution(x, weight.flatten(2).movedim(2, 0).unsqueeze(-1), *rest, **zero_points)


def _transposed_convolution(
    x: Tensor, weight: Tensor, bias: Tensor, pad: Sizes, stride: Sizes, zero_points: Sizes = (0, 0)
) -> Tensor:
    kernel = _real(weight, zero_points[1]).movedim(-1, 0)
    whole = F.conv_transpose2d(_real(x, zero_points[0]).movedim(-1, 1), kernel, stride=tuple(stride))
    return _accumulated(F.pad(whole, _last_axis_first(pad)).movedim(1, -1) + bias, x)


def _matmul(x: Tensor, y: Tensor, zero_points: Sizes = (0, 0)) -> Tensor:
    return _accumulated(_real(x, zero_points[0]) @ _real(y, zero_points[1]), x)


def _negate(x: Tensor, zero_points: Sizes = (0, 0)) -> Tensor:
    return -x if x.is_floating_point() else saturated(zero_points[1] - _real(x, zero_points[0]), x.dtype)


def _average_pool(
    x: Tensor, input_zero: Tensor, output_zero: Tensor, kernel: Sizes, stride: Sizes, pad: Sizes, accumulator: Any
) -> Tensor:
    def sums(values: Tensor) -> Tensor:
        padded = F.pad(values.movedim(-1, 1), _last_axis_first(pad))
        return F.avg_pool2d(padded, tuple(kernel), tuple(stride), divisor_override=1).movedim(1, -1)

    values = _real(x, input_zero)
    mean = sums(values) / sums(torch.ones_like(values))  # The padding does not count.
    return mean if x.is_floating_point() else saturated(nearest(mean) + output_zero, x.dtype)


def _max_pool(x: Tensor, kernel: Sizes, stride: Sizes, pad: Sizes) -> Tensor:
    padded = F.pad(_real(x).movedim(-1, 1), _last_axis_first(pad), value=-torch.inf)
    pooled: Tensor = F.max_pool2d(padded, tuple(kernel), tuple(stride))
    return pooled.movedim(1, -1).to(x.dtype)


def _resize(x: Tensor, scale: Sizes, offset: Sizes, border: Sizes, *, resize_mode: str) -> Tensor:
    values = _real(x)
    for axis in (1, 2):
        (up, down), last = scale[2 * axis - 2 : 2 * axis], x.shape[axis] - 1
        places = torch.arange(offset[axis - 1], last * up + border[axis - 1] + 1, down)
        low, high = (values.index_select(axis, (places // up + step).clamp(0, last)) for step in (0, 1))
        share = (places % up).to(values.dtype).reshape(-1, *[1] * (3 - axis)) / up
        values = torch.where(share < 0.5, low, high) if resize_mode == "nearest" else low * (1 - share) + high * share
    if resize_mode == "nearest" or x.is_floating_point():
        return values.to(x.dtype)
    return _accumulated(values * scale[0] * scale[2], x)


def _multiply(x: Tensor, y: Tensor, *, shift: int = 0) -> Tensor:
    return x * y if x.is_floating_point() else ((x.long() * y + (1 << shift) // 2) >> shift).to(torch.int32)


def _shift_right(x: Tensor, bits: Tensor, *, round: bool = False) -> Tensor:
    return ((x.long() + ((1 << bits.long()) // 2 if round else 0)) >> bits).to(x.dtype)


def _rows(indices: Tensor, like: Tensor) -> Tensor:
    return indices.long().unsqueeze(-1).expand(-1, -1, like.shape[-1])


def _slice(x: Tensor, start: Sizes, size: Sizes) -> Tensor:
    for axis, (first, length) in enumerate(zip(start, size, strict=True)):
        x = x.narrow(axis, first, length)
    return x


def _table(x: Tensor, table: Tensor) -> Tensor:
    if x.dtype is not torch.int8:
        raise NotImplementedError(f"a table of {x.dtype} is not spelled out")
    return table[x.long() + 128]


def _propagating(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(*args: Any, nan_mode: str = "PROPAGATE", **kwargs: Any) -> Tensor:
        if nan_mode != "PROPAGATE":
            raise NotImplementedError(f"the NaN mode {nan_mode} is not spelled out")
        return function(*args, **kwargs)

    return operator


_AS_IN_TORCH = """
    abs add bitwise_and bitwise_not bitwise_or bitwise_xor ceil cos erf exp floor greater greater_equal log logical_and
    logical_not logical_or logical_xor pow reciprocal reshape rsqrt sigmoid sin sub tanh tile
"""
_BY_NAME: dict[str, Callable[..., Any]] = {
    **{name.upper(): getattr(torch, name) for name in _AS_IN_TORCH.split()},
    "ARGMAX": _propagating(lambda x, axis: x.argmax(axis).to(torch.int32)),
    "ARITHMETIC_RIGHT_SHIFT": _shift_right,
    "AVG_POOL2D": _average_pool,
    "CLAMP": _propagating(torch.clamp),
    "CONCAT": lambda tensors, *, axis: torch.cat(tensors, axis),
    "CONV2D": _convolution,
    "CONV3D": _convolution,
    "DEPTHWISE_CONV2D": _depthwise_convolution,
    "EQUAL": torch.eq,
    "GATHER": lambda x, indices: x.gather(1, _rows(indices, x)),
    "IDENTITY": torch.clone,
    "LOGICAL_LEFT_SHIFT": torch.bitwise_left_shift,
    "MATMUL": _matmul,
    "MAX_POOL2D": _max_pool,
    "MAXIMUM": _propagating(torch.maximum),
    "MINIMUM": _propagating(torch.minimum),
    "MUL": _multiply,
    "NEGATE": _negate,
    "PAD": lambda x, pad, *, value: F.pad(x, _last_axis_first(pad), value=value),
    "REDUCE_ALL": lambda x, *, axis: x.all(axis, keepdim=True),
    "REDUCE_ANY": lambda x, *, axis: x.any(axis, keepdim=True),
    "REDUCE_MAX": _propagating(lambda x, *, axis: x.amax(axis, keepdim=True)),
    "REDUCE_MIN": _propagating(lambda x, *, axis: x.amin(axis, keepdim=True)),
    "REDUCE_PRODUCT": lambda x, *, axis: x.prod(axis, keepdim=True, dtype=x.dtype),
    "REDUCE_SUM": lambda x, *, axis: x.sum(axis, keepdim=True, dtype=x.dtype),
    "RESIZE": _resize,
    "REVERSE": lambda x, *, axis: x.flip(axis),
    "SCATTER": lambda x, indices, rows: x.scatter(1, _rows(indices, x), rows),
    "SELECT": torch.where,
    "SLICE": _slice,
    "TABLE": _table,
    "TRANSPOSE": torch.permute,
    "TRANSPOSE_CONV2D": _transposed_convolution,
    # A shape is a list of numbers.
    "CONCAT_SHAPE": lambda shapes: list(itertools.chain(*shapes)),
    "CONST_SHAPE": list,
    "DIM": lambda x, *, axis: [x.shape[axis]],
}
OPERATORS = {f"tosa.{name}.default": function for name, function in _BY_NAME.items()}
