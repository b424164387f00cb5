"""Keeps quantized operators quantized. A backend knows one by the dequantize before it and the quantize after it."""

from typing import Any, NamedTuple

import torch
import torch.ao.quantization.fx._decomposed  # Registers quantized_decomposed.
from torch.fx import Node

from edge_cts.reference.transforms.nodes import arguments, aten, operand, rank, traced
from edge_cts.reference.transforms.rewriting import Rewriter

quantized: Any = torch.ops.quantized_decomposed
QUANTIZE, DEQUANTIZE = quantized.quantize_per_tensor.default, quantized.dequantize_per_tensor.default


class Encoding(NamedTuple):
    """An integer q stands for scale * (q - zero_point)."""

    scale: float
    zero_point: int
    quant_min: int
    quant_max: int
    dtype: torch.dtype


def _encoding(node: Any, op: Any) -> Encoding | None:
    if getattr(node, "target", None) is not op:
        return None
    return Encoding(*(arguments(node)[name] for name in Encoding._fields))


def quantizes_to(node: Any) -> Encoding | None:
    return _encoding(node, QUANTIZE)


def dequantized_from(node: Any) -> Encoding | None:
    return _encoding(node, DEQUANTIZE)


def quantized_by_all_users(node: Node) -> Encoding | None:
    encodings = {quantizes_to(user) for user in node.users}
    return encodings.pop() if len(encodings) == 1 else None


def encoded(rewriter: Rewriter, node: Node, encoding: Encoding | None) -> Node:
    """Quantize and dequantize. That changes no value that has this encoding already, or is about to get it."""
    if encoding is None or traced(node).dtype != torch.float32:
        return node
    return rewriter.call(DEQUANTIZE, rewriter.call(QUANTIZE, node, *encoding), *encoding)


def with_trailing_axes(rewriter: Rewriter, weight: Node, count: int) -> Node:
    """A weight with more axes of length 1. A stored one is stored so, and a quantized one stays quantized."""
    if (value := rewriter.value(weight)) is not None:
        return rewriter.constant(value.reshape(*value.shape, *[1] * count), weight.name)
    if weight.target is quantized.dequantize_per_channel.default:
        integers = with_trailing_axes(rewriter, operand(weight), count)
        return rewriter.call_like(weight, input=integers, axis=arguments(weight)["axis"] % rank(weight))
    if dequantized_from(weight):
        return rewriter.call_like(weight, input=with_trailing_axes(rewriter, operand(weight), count))
    for _ in range(count):
        weight = rewriter.call(aten.unsqueeze.default, weight, -1)
    return weight
