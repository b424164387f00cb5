"""Recognizing linear layers.

The rule
    linear(x, W, b) is x Wᵀ + b. So a product x M is a linear layer whose weight is the transpose of M: the tensor that
    M was transposed from or, if M is constant, a new constant. A vector that is added to the product becomes the bias.
    Reshapes that only merge the leading axes of x, and part them again in the result, are dropped.

When it applies
    To mm, matmul and addmm, if M is a constant or transposed matrix. To addmm only with alpha = beta = 1 and one bias
    for each column. The graph alone decides: which module a node came from says nothing of what became of it since.

What it preserves
    Every result, up to the order in which the terms are summed.
"""

from typing import Any

from torch.fx import Node

from edge_cts.reference.programs.queries import is_tensor, sole_user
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
def recognize_linear(rewriter: Rewriter) -> None:
    for product in rewriter.visit("mm matmul addmm"):
        given, bias = arguments(product), None
        if calls(product, "addmm"):
            bias, x, matrix, beta, alpha = given.values()
            if (alpha, beta) != (1, 1) or not _is_bias(bias, product):
                continue
        else:
            x, matrix = given.values()
        if rank(matrix) != 2 or (weight := _transpose_of(rewriter, matrix)) is None:
            continue
        last = product
        parted: Any = sole_user(product)
        reshaped = _keeps_rows(x) and _keeps_rows(parted)
        if reshaped and same_sizes(traced(operand(x)).shape[:-1], traced(parted).shape[:-1]):
            x, last = operand(x), parted
        add: Any = sole_user(last)
        if bias is None and calls(add, "add") and arguments(add)["alpha"] == 1:
            addend = add.args[1] if add.args[0] is last else add.args[0]
            if addend is not last and _is_bias(addend, last):
                bias, last = addend, add
        rewriter.go_after(last)
        rewriter.replace(last, rewriter.call(aten.linear.default, x, weight, bias))


def _transpose_of(rewriter: Rewriter, matrix: Node) -> Node | None:
    if permutation(matrix) == [1, 0]:
        return operand(matrix)
    value = rewriter.value(matrix)
    return None if value is None else rewriter.constant(value.t(), f"{matrix.name}_transposed")


def _is_bias(addend: Any, product: Node) -> bool:
    same_dtype = is_tensor(addend) and traced(addend).dtype == traced(product).dtype
    return same_dtype and same_sizes(traced(addend).shape, traced(product).shape[-1:])


def _keeps_rows(reshape: Any) -> bool:
    """A reshape that leaves the last axis as it is."""
    if not calls(reshape, RESHAPES) or traced(reshape).dtype != traced(operand(reshape)).dtype:
        return False
    return rank(reshape) > 0 and same_sizes(traced(reshape).shape[-1:], traced(operand(reshape)).shape[-1:])
