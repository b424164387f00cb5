"""Removal of operators that do nothing.

The rule
    A clone, an alias, a cast to the same dtype, a slice of everything, and an expand or repeat to the same shape give
    their operand again, so their users can read it. Assertions about a tensor's metadata restate what tracing has
    fixed, and go too.

When it applies
    Where the operand is laid out like the result. A copy stays where an output would otherwise lose memory of its own.

What it preserves
    Every result exactly, its layout, and that writing to an output changes nothing else.
"""

from torch.fx import Node

from edge_cts.reference.transforms.memory import can_stand_for
from edge_cts.reference.transforms.nodes import calls, operand, same_sizes, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

_MAY_DO_NOTHING = "clone alias alias_copy lift_fresh_copy to _to_copy expand expand_copy repeat slice slice_copy"


def is_identity(node: Node) -> bool:
    if not calls(node, _MAY_DO_NOTHING):
        return False
    before, after = traced(operand(node)), traced(node)
    return (before.dtype, before.layout) == (after.dtype, after.layout) and same_sizes(before.shape, after.shape)


@transformation
def remove_identities(rewriter: Rewriter) -> None:
    for node in filter(is_identity, rewriter.visit()):
        if can_stand_for(operand(node), node):
            rewriter.replace(node, operand(node))
