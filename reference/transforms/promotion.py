"""Type promotion, written out.

The rule
    Arithmetic and concatenation convert their operands to the dtype of their result before anything else, so the graph
    may convert them, and leave the kernel one dtype.

    One operand is not converted so. Where the result is float16 or bfloat16, PyTorch multiplies and divides by a second
    operand without axes in float32: 1e5 is no half, though a small half times 1e5 is. There both operands become
    float32, and the result is narrowed.

When it applies
    To add, sub, mul, div and minimum of two tensors, and to cat and stack.

What it preserves
    Every result exactly, and its dtype.
"""

from functools import partial
from typing import Any

import torch
from torch.fx import Node, map_arg

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.nodes import aten, calls, rank, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


def mixes_dtypes(node: Node) -> bool:
    binary = calls(node, "add sub mul div minimum") and len(node.args) == 2 and all(map(is_tensor, node.args))
    return (binary or calls(node, "cat stack")) and any(
        traced(x).dtype != traced(node).dtype for x in node.all_input_nodes
    )


@transformation
def promote_operands(rewriter: Rewriter) -> None:
    def converted(node: Node, dtype: torch.dtype) -> Node:
        return node if traced(node).dtype == dtype else rewriter.call(aten._to_copy.default, node, dtype=dtype)

    for node in filter(mixes_dtypes, rewriter.visit()):
        dtype = traced(node).dtype
        args: Any = node.args
        if dtype in (torch.float16, torch.bfloat16) and calls(node, "mul div") and rank(args[1]) == 0:
            args = converted(converted(args[0], dtype), torch.float32), converted(args[1], torch.float32)
        else:
            args = map_arg(args, partial(converted, dtype=dtype))
        rewriter.replace(node, converted(rewriter.call(node.target, *args, **node.kwargs), dtype))
