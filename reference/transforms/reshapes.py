"""Reshape fusion.

The rule
    A reshape keeps the elements in their order, so only the last of a run matters, and it can read the run's source.
    A quantize and dequantize within the run do not end it, if the tensor had that encoding before the reshape too.

When it applies
    To every reshape of a reshape. One that others read as well stays, for them.

What it preserves
    Every result exactly.
"""

from collections.abc import Sequence
from typing import Any

from torch.fx import Node

from edge_cts.reference.transforms.encodings import dequantized_from, encoded, quantizes_to
from edge_cts.reference.transforms.nodes import RESHAPES, arguments, aten, calls, operand, rank
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


def is_reshape(node: Any) -> bool:
    return calls(node, RESHAPES) and "dtype" not in arguments(node)  # view(dtype) reinterprets bits


def sizes(rewriter: Rewriter, node: Node) -> list[Any]:
    return [rewriter.size(node, axis) for axis in range(rank(node))]


def reshaped(rewriter: Rewriter, node: Node, shape: Sequence[Any]) -> Node:
    """A stored tensor is stored anew in that shape, and a quantized one stays quantized."""
    if (value := rewriter.value(node)) is not None:
        return rewriter.constant(value.reshape(shape), node.name)
    if dequantized_from(node) and rewriter.value(operand(node)) is not None:
        return rewriter.call_like(node, input=reshaped(rewriter, operand(node), shape))
    return encoded(rewriter, rewriter.call(aten.reshape.default, node, list(shape)), dequantized_from(node))


def reshape_behind(node: Node) -> Node | None:
    """The reshape whose very values the node has."""
    if (encoding := dequantized_from(node)) and quantizes_to(operand(node)) == encoding:
        reshape = operand(operand(node))
        return reshape if is_reshape(reshape) and dequantized_from(operand(reshape)) == encoding else None
    return node if is_reshape(node) else None


@transformation
def fuse_reshapes(rewriter: Rewriter) -> None:
    for last in filter(is_reshape, rewriter.visit()):
        if earlier := reshape_behind(operand(last)):
            _, shape = arguments(last).values()
            # The run may have copied, and the result then has memory of its own.
            copies = calls(last, "view_copy") or calls(earlier, "view_copy")
            op = aten.view_copy.default if copies else aten.reshape.default
            rewriter.replace(last, rewriter.call(op, operand(earlier), shape))
