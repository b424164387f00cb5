"""Removal of empty operands.

The rule
    A tensor without elements adds nothing to a concatenation, so it is left out.

When it applies
    To an operand that is empty on every call, while one that may not be empty is left.

What it preserves
    Every result exactly. An empty operand still has a say in the result's dtype, so the others are converted to that.
"""

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from edge_cts.reference.transforms.concatenation import CONCATENATIONS
from edge_cts.reference.transforms.nodes import arguments, aten, calls, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


def empty_operands(node: Node) -> list[Node]:
    parts = arguments(node)["tensors"] if calls(node, CONCATENATIONS) else []
    return [part for part in parts if statically_known_true(traced(part).numel() == 0)]


@transformation
def drop_empty_operands(rewriter: Rewriter) -> None:
    for cat in filter(empty_operands, rewriter.visit()):
        (parts, axis), dtype = arguments(cat).values(), traced(cat).dtype
        if kept := [part for part in parts if part not in empty_operands(cat)]:
            kept = [
                x if traced(x).dtype == dtype else rewriter.call(aten._to_copy.default, x, dtype=dtype) for x in kept
            ]
            rewriter.replace(cat, rewriter.call(aten.cat.default, kept, axis))
