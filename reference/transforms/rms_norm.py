"""Recognition of RMS normalization.

The rule
    x * rsqrt(mean(x²) + eps) is `rms_norm`. A weight that then multiplies it becomes the operator's own.

When it applies
    If the mean is over the last axis alone and keeps it, if what is squared is the very x that is scaled, and if eps is
    fixed. The weight must be stored, with x's dtype and one number for each index of that axis; any other stays a
    multiplication. Casts that change nothing do not count.

What it preserves
    Every result, up to rounding.
"""

from collections.abc import Iterator
from typing import Any

from torch.fx import Node

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.identities import is_identity
from edge_cts.reference.transforms.nodes import arguments, aten, calls, operand, rank, same_sizes, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def recognize_rms_norm(rewriter: Rewriter) -> None:
    for product in rewriter.visit("mul"):
        for x, other in _either_way(product):
            if is_tensor(x) and (eps := _epsilon(rewriter, x, other)) is not None:
                norm = rewriter.call(aten.rms_norm.default, x, [rewriter.size(x, -1)], None, eps)
            elif calls(x, "rms_norm") and _can_be_its_weight(rewriter, other, x):
                norm = rewriter.call_like(x, weight=other)
            else:
                continue
            rewriter.replace(product, norm)
            break


def _epsilon(rewriter: Rewriter, x: Node, scale: Any) -> float | None:
    """If `scale` is what normalizes `x`."""
    if not calls(scale, "rsqrt") or traced(scale).dtype != traced(x).dtype:
        return None
    total = _itself(operand(scale))
    if not calls(total, "add") or arguments(total)["alpha"] != 1:
        return None
    for mean, eps in _either_way(total):
        if calls(mean, "mean") and _is_over_the_last_axis(mean) and _is_square_of(rewriter, operand(mean), x):
            return _number(rewriter, eps) if rank(total) == rank(x) else None
    return None


def _is_over_the_last_axis(mean: Node) -> bool:
    given, axes = arguments(mean), rank(operand(mean))
    return axes > 0 and bool(given.get("keepdim")) and [axis % axes for axis in given["dim"] or ()] == [axes - 1]


def _is_square_of(rewriter: Rewriter, node: Node, x: Node) -> bool:
    node = _itself(node)
    if not calls(node, "square mul pow") or rank(node) != rank(x):
        return False
    base, *rest = map(_itself, arguments(node).values())
    return base is x and (_number(rewriter, rest[0]) == 2 if calls(node, "pow") else all(each is x for each in rest))


def _can_be_its_weight(rewriter: Rewriter, weight: Any, norm: Node) -> bool:
    given, value = arguments(norm), rewriter.value(weight)
    if given["weight"] is not None or value is None:
        return False
    return value.dtype == traced(norm).dtype and value.dim() == 1 and same_sizes(value.shape, given["normalized_shape"])


def _number(rewriter: Rewriter, given: Any) -> float | None:
    if not isinstance(given, Node):
        return float(given)
    value = rewriter.value(given)
    return float(value) if value is not None and value.numel() == 1 else None


def _either_way(node: Node) -> Iterator[tuple[Any, Any]]:
    first, second = (_itself(arguments(node)[name]) for name in ("self", "other"))
    yield from ((first, second), (second, first))


def _itself(given: Any) -> Any:
    unchanged = is_identity(given) or (calls(given, "type_as") and traced(given).dtype == traced(operand(given)).dtype)
    return _itself(operand(given)) if unchanged else given
