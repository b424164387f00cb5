"""Removal of a quantize that undoes a dequantize.

The rule
    Integers that are dequantized, and quantized again with the same encoding, come back as they were.

When it applies
    If they are known to lie in the encoding's range, since quantizing clamps to it: they were quantized to it, or it is
    all of their dtype. The floats must be float32, since a narrower type may not tell two steps apart. Integers that
    are returned stay a copy where an output would otherwise lose memory of its own.

What it preserves
    Every result exactly.
"""

import torch
from torch.fx import Node

from edge_cts.reference.transforms.memory import can_stand_for
from edge_cts.reference.transforms.nodes import arguments, name_of, operand, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

QUANTIZES = "quantize_per_tensor quantize_per_channel"
_EXACT_IN_FLOAT32 = (torch.int8, torch.uint8, torch.int16, torch.uint16)


@transformation
def fold_requantization(rewriter: Rewriter) -> None:
    for quantize in rewriter.visit(QUANTIZES):
        dequantize, encoding = operand(quantize), _encoding(quantize)
        if name_of(dequantize) != f"de{name_of(quantize)}" or _encoding(dequantize) != encoding:
            continue
        integers = operand(dequantize)
        exact = traced(dequantize).dtype == torch.float32 and traced(quantize).dtype in _EXACT_IN_FLOAT32
        if exact and _lies_within(integers, quantize) and can_stand_for(integers, quantize):
            rewriter.replace(quantize, integers)


def _encoding(node: Node) -> list[object]:
    return [value for name, value in arguments(node).items() if name not in ("input", "out_dtype")]


def _lies_within(integers: Node, quantize: Node) -> bool:
    limits = torch.iinfo(traced(integers).dtype)
    low, high = _range(integers) if name_of(integers) in QUANTIZES.split() else (limits.min, limits.max)
    return _range(quantize)[0] <= low and high <= _range(quantize)[1]


def _range(quantize: Node) -> tuple[int, int]:
    return arguments(quantize)["quant_min"], arguments(quantize)["quant_max"]
