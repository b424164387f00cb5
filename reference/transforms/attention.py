"""Recognizing attention.

The rule
    softmax(s Q Kᵀ + M) V, with the softmax over the keys, is scaled_dot_product_attention(Q, K, V, M, scale=s).
    The scale may be spread over Q, K and their product, and the mask may be missing. Each product may be a matmul, or
    the bmm between reshapes that it decomposes into.

When it applies
    If Q, K and V have the same leading axes, and the mask broadcasts to the scores. Attention gives zeros for a row
    that is masked whole, and a plain softmax gives NaN. So with a mask the softmax must be the safe kind, or the mask
    a constant that has no such row.

What it preserves
    Every result, up to rounding, as long as the scores are finite.
"""

import math
from typing import Any

from torch.fx import Node

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.nodes import (
    RESHAPES,
    arguments,
    aten,
    calls,
    operand,
    permutation,
    rank,
    same_sizes,
    traced,
)
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def recognize_attention(rewriter: Rewriter) -> None:
    for result in rewriter.visit(f"matmul bmm mm {RESHAPES}", backwards=True):
        if match := _attention(rewriter, result):
            *tensors, scale = match
            rewriter.replace(result, rewriter.call(aten.scaled_dot_product_attention.default, *tensors, scale=scale))
            rewriter.drop_unused()


def _attention(rewriter: Rewriter, result: Node) -> tuple[Node, Node, Node, Node | None, float] | None:
    weights, value = _factors(result)
    scores, is_safe = _softmax_of(rewriter, weights)
    if scores is None:
        return None
    terms = [(scores, None)]
    if calls(scores, "add") and arguments(scores)["alpha"] == 1:
        terms = [scores.args[:2], scores.args[1::-1]]
    for term, mask in terms:
        product, scale = _unscaled(rewriter, term)
        left, right = _factors(product)
        (query, query_scale), (keys, keys_scale) = _unscaled(rewriter, left), _unscaled(rewriter, right)
        order = permutation(keys)
        if not order or len(order) < 2 or not same_sizes(traced(product).shape, traced(scores).shape):
            continue
        if not all(same_sizes(traced(x).shape[:-2], traced(scores).shape[:-2]) for x in (query, keys, value)):
            continue
        if mask is not None and not _is_mask(rewriter, mask, scores, is_safe):
            continue
        order[-2:] = order[-1], order[-2]
        key, key_scale = _unscaled(rewriter, operand(keys))
        if order != sorted(order):
            key = rewriter.call(aten.permute.default, key, order)
        if mask is not None and rank(mask) < 2:
            mask = rewriter.call(aten.reshape.default, mask, [1, -1])
        return query, key, value, mask, scale * query_scale * keys_scale * key_scale
    return None


def _is_mask(rewriter: Rewriter, mask: Any, scores: Node, is_safe: bool) -> bool:
    if not is_tensor(mask) or traced(mask).dtype != traced(scores).dtype:
        return False
    value = rewriter.value(mask)
    return is_safe or (value is not None and bool((value > -math.inf).any(-1).all()))


def _factors(node: Any) -> tuple[Any, Any]:
    """The two operands of a product of matrices, or two Nones."""
    if calls(node, "matmul bmm mm") and min(map(rank, node.all_input_nodes)) >= 2:
        return _plain(node.args[0]), _plain(node.args[1])
    if calls(node, RESHAPES) and calls(batched := operand(node), "bmm") and _keeps_matrices(node):
        merged: Any = batched.args
        leading = traced(node).shape[:-2]
        if all(_keeps_matrices(x) and same_sizes(traced(operand(x)).shape[:-2], leading) for x in merged):
            return _plain(operand(merged[0])), _plain(operand(merged[1]))
    return None, None


def _keeps_matrices(node: Any) -> bool:
    return calls(node, RESHAPES) and same_sizes(traced(node).shape[-2:], traced(operand(node)).shape[-2:])


def _plain(node: Any) -> Any:
    """Look through what changes no value, size or dtype."""
    while calls(node, f"clone contiguous expand expand_copy alias to _to_copy {RESHAPES}"):
        before, after = traced(operand(node)), traced(node)
        if before.dtype != after.dtype or not same_sizes(before.shape, after.shape):
            break
        node = operand(node)
    return node


def _unscaled(rewriter: Rewriter, node: Any) -> tuple[Any, float]:
    """The tensor that this is a fixed multiple of, and the factor."""
    node = _plain(node)
    if calls(node, "mul div") and not arguments(node).get("rounding_mode"):
        orders = [node.args[:2], node.args[1::-1]] if calls(node, "mul") else [node.args[:2]]
        for tensor, other in orders:
            number = _number(rewriter, other)
            if number and is_tensor(tensor) and traced(tensor).dtype == traced(node).dtype:
                source, factor = _unscaled(rewriter, tensor)
                return source, factor * number if calls(node, "mul") else factor / number
    return node, 1.0


def _number(rewriter: Rewriter, argument: Any) -> float | None:
    if isinstance(argument, int | float):
        return argument
    return None if (value := rewriter.value(argument)) is None or value.dim() else float(value)


def _softmax_of(rewriter: Rewriter, node: Any) -> tuple[Any, bool]:
    """The scores of a softmax over the last axis, and whether it gives zeros for a row of -inf."""
    if calls(node, "where") and len(node.args) == 3:
        condition, fallback, softmax = node.args
        scores, _ = _softmax_of(rewriter, softmax)
        is_zero = calls(fallback, "zeros_like") or (calls(fallback, "full_like") and fallback.args[1] == 0)
        guarded = scores is not None and is_zero and _rows_all_masked(rewriter, condition) is scores
        return (scores, True) if guarded else (None, False)
    if calls(node, "softmax _softmax _safe_softmax") and _along_last_axis(node):
        same_dtype = traced(node).dtype == traced(operand(node)).dtype
        return _plain(operand(node)) if same_dtype else None, calls(node, "_safe_softmax")
    return None, False


def _rows_all_masked(rewriter: Rewriter, node: Node) -> Any:
    """The x of `not any(not (x == -inf))`, taken along the last axis."""
    for step in ("logical_not", "any", "logical_not"):
        if not calls(node, step) or (step == "any" and not (_along_last_axis(node) and arguments(node)["keepdim"])):
            return None
        node = operand(node)
    return _plain(operand(node)) if calls(node, "eq") and _number(rewriter, node.args[1]) == -math.inf else None


def _along_last_axis(node: Node) -> bool:
    return arguments(node).get("dim") in (-1, rank(operand(node)) - 1)
