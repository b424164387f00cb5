"""The operands, layers and cases that several pipelines use."""

from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Registers quantized_decomposed.
from torch import Tensor
from torch.nn import functional as F

from edge_cts.conformance.operands import Dynamic, Operand, W, X, case
from edge_cts.conformance.suites.transforms.rows import Noted

quantized: Any = torch.ops.quantized_decomposed
INT8 = (-128, 127, torch.int8)
SMALL, MATRIX, IMAGE, KERNEL, BIAS = X(3, 4), X(5, 4), X(2, 4, 5, 6), W(4, 4, 3, 3), W(4)
ROWS = Dynamic("rows", (3, 5, 2))


def branching(x: Tensor) -> Any:
    y = x.tanh()
    return torch.cond(x.sum() > 0, lambda x: x.sin().exp().abs(), lambda x: x.cos().abs(), (x.neg(),)) + y


def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.conv2d(x, weight, bias, padding=1)


def statistics(channels: int = 4, affine: bool = True) -> list[Operand]:
    """The arguments of F.batch_norm after the first."""
    return [W(channels), W(channels).uniform(0.5, 2), W(channels), W(channels)][: 4 if affine else 2]


def qdq(x: Tensor, scale: float = 1 / 16, zero_point: int = 3, limits: tuple[Any, ...] = INT8) -> Tensor:
    integers = quantized.quantize_per_tensor(x, scale, zero_point, *limits)
    floats: Tensor = quantized.dequantize_per_tensor(integers, scale, zero_point, *limits)
    return floats


def integer_weight(*shape: int) -> list[Operand]:
    """The arguments of `per_channel`. Scales are powers of two, so that sums are exact and no rounding can flip."""
    zero_points = W(shape[0]).exactly(0).of(torch.int64)
    return [W(*shape).integers(-20, 21, torch.int8), W(shape[0]).among(1 / 64, 1 / 128), zero_points]


def per_channel(weight: list[Tensor]) -> Tensor:
    floats: Tensor = quantized.dequantize_per_channel.default(*weight, 0, -127, 127, torch.int8)
    return floats


def _between_convolutions(name: str, middle: Any, *weights: Operand, copies: int = 2) -> Noted:
    def model(x: Tensor, first: Tensor, second: Tensor, *weights: Tensor) -> Tensor:
        return conv(middle(conv(x, first), *weights), second)

    return Noted(case(name, model, IMAGE, KERNEL, KERNEL, *weights), sites=2, copies=copies)


def _in_two_layouts(x: Tensor, y: Tensor, weight: Tensor, constant: Tensor) -> tuple[Tensor, Tensor]:
    return conv(x, weight) + constant, y * constant


LAYOUT_CASES = [
    _between_convolutions("relu", torch.relu),
    _between_convolutions("softmax", lambda y: y.softmax(-1)),
    _between_convolutions("cat_and_slice", lambda y: torch.cat([y, y.abs()], 1)[:, 2:6]),
    _between_convolutions("pad", lambda y: F.pad(y, (1, 0, 0, 2))),
    _between_convolutions("row_added", torch.add, W(6)),
    _between_convolutions("channel_maximum", torch.maximum, W(4, 1, 1)),
    _between_convolutions("reshape", lambda y: y.reshape(2, 4, 6, 5), copies=4),
    Noted(case("residual", lambda x, w: conv(x, w) + x, IMAGE, KERNEL), copies=2),
    Noted(case("pool", lambda x, w: F.max_pool2d(conv(x, w), 2, 2), IMAGE, KERNEL), sites=2, copies=2, decomposed=True),
    Noted(case("mean", lambda x, w: conv(x, w).mean((2, 3), keepdim=True), IMAGE, KERNEL), copies=2),
    Noted(case("weight_also_added", lambda x, w: conv(x, w) + w, X(4, 4, 3, 3), KERNEL), copies=2),
    Noted(case("constant_in_two_layouts", _in_two_layouts, IMAGE, IMAGE, KERNEL, W(2, 4, 5, 6)), copies=2),
    Noted(case("no_image_operator", lambda x: x.abs().softmax(-1), IMAGE), sites=0, copies=0),
]
