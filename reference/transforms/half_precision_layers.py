"""Layers with quantized weights and float inputs compute in halves, for a backend that has only that mixture.

The rule
    The input is cast to float16, and the result back to float32. The weight is dequantized to halves and the bias is
    rounded to them, which are no operators to the backend: both casts are marked `is_folded`.

When it applies
    To a float32 convolution or linear layer whose weight is stored as integers, unless its result is quantized.

What it preserves
    Every dtype that others see, and every result as far as float16 holds the operands.
"""

import torch
from torch.fx import Node

from edge_cts.reference.programs.queries import is_dequantize, is_quantize
from edge_cts.reference.transforms.nodes import CONVOLUTIONS, arguments, aten, mark_folded, operand, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

LAYERS = f"linear {CONVOLUTIONS}"


@transformation
def compute_in_halves(rewriter: Rewriter) -> None:
    def in_halves(node: Node) -> Node:
        return rewriter.call(aten._to_copy.default, node, dtype=torch.float16)

    for layer in rewriter.visit(LAYERS):
        given = arguments(layer)
        if not is_dequantize(given["weight"]) or rewriter.value(operand(given["weight"])) is None:
            continue
        if traced(layer).dtype != torch.float32 or any(map(is_quantize, layer.users)):
            continue
        stored = {name: mark_folded(in_halves(given[name])) for name in ("weight", "bias") if given[name] is not None}
        halves = rewriter.call_like(layer, input=in_halves(given["input"]), **stored)
        rewriter.replace(layer, rewriter.call(aten._to_copy.default, halves, dtype=torch.float32))
