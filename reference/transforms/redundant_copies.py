"""Removal of redundant copies.

The rule
    A layout copy reorders axes (`permute_copy`) or memory (`to`, `contiguous` or `clone` with a memory format). A run
    of them is one copy, by the product of their permutations. If that leaves the axes and the memory as they were, it
    is none. A quantize and dequantize within the run do not end it, if the run's source has that encoding already.

When it applies
    To copies that keep the dtype. One stays where an output would otherwise lose memory of its own.

What it preserves
    Every result exactly, and its layout.
"""

from typing import Any

from torch.fx import Node

from edge_cts.reference.transforms.encodings import dequantized_from, quantizes_to
from edge_cts.reference.transforms.memory import can_stand_for
from edge_cts.reference.transforms.nodes import arguments, aten, calls, operand, permutation, rank, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


def is_layout_copy(node: Any) -> bool:
    if calls(node, "permute_copy transpose_copy t_copy"):
        return True
    if not calls(node, "to _to_copy contiguous clone") or arguments(node).get("memory_format") is None:
        return False
    before, after = traced(operand(node)), traced(node)
    return (before.dtype, before.device, before.layout) == (after.dtype, after.device, after.layout)


@transformation
def remove_redundant_copies(rewriter: Rewriter) -> None:
    for copy in filter(is_layout_copy, rewriter.visit()):
        unchanged = list(range(rank(copy)))
        run = [(operand(copy), permutation(copy) or unchanged)]  # each tensor, and the order that makes `copy` of it
        while earlier := _copy_behind(run[-1][0]):
            step = permutation(earlier) or unchanged
            run.append((operand(earlier), [step[axis] for axis in run[-1][1]]))
        equal = [source for source, order in run if order == unchanged and can_stand_for(source, copy)]
        if equal:
            rewriter.replace(copy, equal[-1])
        elif run[1:]:
            source, order = run[-1]
            if order == unchanged and not permutation(copy):
                layout = arguments(copy)["memory_format"]
                rewriter.replace(copy, rewriter.call(aten.clone.default, source, memory_format=layout))
            elif permutation(copy):
                rewriter.replace(copy, rewriter.call(aten.permute_copy.default, source, order))


def _copy_behind(node: Node) -> Node | None:
    if (encoding := dequantized_from(node)) and quantizes_to(operand(node)) == encoding:
        copy = operand(operand(node))
        return copy if is_layout_copy(copy) and dequantized_from(operand(copy)) == encoding else None
    return node if is_layout_copy(node) else None
