"""Attention, one head at a time.

The rule
    No head reads another's scores. So matmul(softmax(scores), v) is computed for each index of axis 1, and the results
    are joined along it. The scores are worked out for each head too, back to the matmul that makes them. An operand
    without that axis, or with one index on it, is shared by all heads: a mask, a scale, or the keys of a whole group.

When it applies
    To a softmax over the last of four axes, between two matmuls, with only arithmetic and masking before it. The number
    of heads must be fixed.

What it preserves
    Every result: the same products are summed.
"""

from typing import Any

from torch.fx import Node, map_arg

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.nodes import arguments, aten, calls, operand, rank, same_sizes, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

SOFTMAXES = "softmax _softmax _safe_softmax"
_ON_SCORES = "add sub mul div tanh where masked_fill"
_HEADS = -3  # from the end, as broadcasting counts


@transformation
def split_heads(rewriter: Rewriter) -> None:
    for output in rewriter.visit("matmul"):
        weights = operand(output)
        if not calls(weights, SOFTMAXES) or {rank(weights), rank(output)} != {4} or arguments(weights)["dim"] % 4 != 3:
            continue
        heads, scores = traced(output).shape[_HEADS], _scores(operand(weights))
        if scores and isinstance(heads, int) and heads > 1 and _has_heads(weights):
            within = {output, weights, *scores}
            each = [_for_head(rewriter, output, head, within, {}) for head in range(heads)]
            rewriter.replace(output, rewriter.call(aten.cat.default, each, 1))


def _scores(node: Node) -> set[Node]:
    """The nodes from a matmul up to this one, if there is such a way."""
    if calls(node, "matmul"):
        return {node} if is_tensor(node) and min(map(rank, node.all_input_nodes)) > 1 else set()
    earlier = [each for x in node.all_input_nodes for each in _scores(x)] if calls(node, _ON_SCORES) else []
    return {node, *earlier} if earlier else set()


def _has_heads(node: Node) -> bool:
    return is_tensor(node) and rank(node) >= -_HEADS and not same_sizes([traced(node).shape[_HEADS]], [1])


def _for_head(rewriter: Rewriter, node: Node, head: int, within: set[Node], made: dict[Node, Node]) -> Any:
    if not _has_heads(node):
        return node
    if node not in made and node in within:
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: _for_head(rewriter, x, head, within, made))
        made[node] = rewriter.call(node.target, *args, **kwargs)
    elif node not in made:
        made[node] = rewriter.call(aten.slice.Tensor, node, rank(node) + _HEADS, head, head + 1)
    return made[node]
