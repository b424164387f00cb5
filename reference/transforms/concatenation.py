"""Splitting wide concatenations.

The rule
    Concatenation is associative, so neighbouring operands are joined first, five at a time, until five or fewer are
    left. In a quantized concatenation the parts get the encoding of the result: quantizing twice with one encoding is
    quantizing once, which holds for no other.

When it applies
    To a concatenation of more than five tensors, the most that a kernel joins at once.

What it preserves
    Every result exactly. Operands of another dtype are converted straight to the result's, never by way of a third.
"""

from edge_cts.reference.transforms.encodings import dequantized_from, encoded, quantized_by_all_users
from edge_cts.reference.transforms.nodes import arguments, aten, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

MAX_OPERANDS = 5
CONCATENATIONS = "cat concat concatenate"


@transformation
def split_concatenations(rewriter: Rewriter) -> None:
    for cat in rewriter.visit(CONCATENATIONS):
        parts, axis = arguments(cat).values()
        if len(parts) <= MAX_OPERANDS:
            continue
        encoding = quantized_by_all_users(cat) if all(map(dequantized_from, parts)) else None
        dtype = traced(cat).dtype
        parts = [x if traced(x).dtype == dtype else rewriter.call(aten._to_copy.default, x, dtype=dtype) for x in parts]
        while len(parts) > MAX_OPERANDS:
            groups = [parts[start : start + MAX_OPERANDS] for start in range(0, len(parts), MAX_OPERANDS)]
            parts = [
                encoded(rewriter, rewriter.call(aten.cat.default, group, axis), encoding) if group[1:] else group[0]
                for group in groups
            ]
        rewriter.replace(cat, rewriter.call(aten.cat.default, parts, axis))
