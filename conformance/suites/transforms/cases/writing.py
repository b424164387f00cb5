"""Writes a case of a transformation in one line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Registers quantized_decomposed.
from torch import Tensor
from torch.nn import functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import Dynamic, Operand, W, X, case
from edge_cts.conformance.suites.transforms.table import TRANSFORMATIONS, Transformation

quantized: Any = torch.ops.quantized_decomposed
INT8 = (-128, 127, torch.int8)
BATCH, LENGTH = Dynamic("batch", (2, 3, 4)), Dynamic("length", (6, 5, 9))
IMAGE, KERNEL, BIAS = X(2, 4, 5, 6), W(4, 4, 3, 3), W(4)


@dataclass(frozen=True)
class TransformCase:
    transformation: Transformation
    case: Case
    sites: int  # how many places the transformation applies to; 0 just outside its precondition
    copies: int | None  # the most layout copies that it may add
    decomposed: bool  # whether a function gets the graph in Core ATen, and not as it is exported


def writer(name: str) -> Callable[..., TransformCase]:
    """`write("conv", function, *operands)`, as `operands.case` takes them."""

    def write(
        id: str, /, *args: Any, sites: int = 1, copies: int | None = None, decomposed: bool = False, **kwargs: Any
    ) -> TransformCase:
        made = case(f"passes/transforms/{name}/{id}", *args, **kwargs)
        return TransformCase(TRANSFORMATIONS[name], made, sites, copies, decomposed)

    return write


def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.conv2d(x, weight, bias, padding=1)


def statistics(channels: int = 4, affine: bool = True) -> list[Operand]:
    """The arguments of F.batch_norm after the first."""
    return [W(channels), W(channels).uniform(0.5, 2), W(channels), W(channels)][: 4 if affine else 2]


def qdq(x: Tensor, scale: float = 1 / 16, zero_point: int = 3) -> Tensor:
    integers = quantized.quantize_per_tensor.default(x, scale, zero_point, *INT8)
    floats: Tensor = quantized.dequantize_per_tensor.default(integers, scale, zero_point, *INT8)
    return floats


def integer_weight(*shape: int) -> list[Operand]:
    """The arguments of `per_channel`. Scales are powers of two, so that sums are exact and no rounding can flip."""
    zero_points = W(shape[0]).exactly(0).of(torch.int64)
    return [W(*shape).integers(-20, 21, torch.int8), W(shape[0]).among(1 / 64, 1 / 128), zero_points]


def per_channel(weight: list[Tensor]) -> Tensor:
    floats: Tensor = quantized.dequantize_per_channel.default(*weight, 0, -127, 127, torch.int8)
    return floats
