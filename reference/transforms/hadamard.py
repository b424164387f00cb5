"""Recognition of the Hadamard transform, which needs no weights.

The rule
    Sylvester's matrix of order 2n is [[H, H], [H, -H]]. So multiplying by it is one round of sums and differences for
    each bit of the index, and then one multiplication by the scale. A backend may have an operator for all of that.

When it applies
    To a linear layer, a matmul or a plain 1x1 conv2d without a bias, whose stored weight is exactly one number times
    that matrix. A tolerance would take any weight that is small enough for one.

What it preserves
    Every result, up to the order in which the terms are summed.
"""

import torch
from torch import Tensor
from torch.fx import Node

from edge_cts.reference.transforms.nodes import arguments, calls, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

PRODUCTS = "linear matmul conv2d"


@transformation
def recognize_hadamard(rewriter: Rewriter) -> None:
    for layer in rewriter.visit(PRODUCTS):
        x, weight, *_ = arguments(layer).values()
        matrix = rewriter.value(weight)
        if matrix is None or arguments(layer).get("bias") is not None or not traced(x).is_floating_point():
            continue
        axis = -1
        if calls(layer, "conv2d") and _only_mixes_channels(layer, matrix):
            matrix, axis = matrix[..., 0, 0], -3
        if _is_hadamard(matrix):
            rewriter.replace(layer, rewriter.inline(_transform, x, axis, len(matrix), matrix[0, 0].item()))


def _only_mixes_channels(conv: Node, weight: Tensor) -> bool:
    given = arguments(conv)
    unpadded = isinstance(given["padding"], str) or not any(given["padding"])
    return weight.shape[2:] == (1, 1) and unpadded and set(given["stride"]) == {1} and given["groups"] == 1


def _is_hadamard(matrix: Tensor) -> bool:
    if matrix.dim() != 2 or matrix.shape[0] != matrix.shape[1] or len(matrix) < 2 or len(matrix).bit_count() != 1:
        return False
    sylvester = matrix[:1, :1]
    while len(sylvester) < len(matrix):
        sylvester = torch.cat([torch.cat([sylvester, sylvester], 1), torch.cat([sylvester, -sylvester], 1)])
    return torch.equal(matrix, sylvester)


def _transform(x: Tensor, axis: int, order: int, scale: float) -> Tensor:
    """Each round takes the index's lowest bit, and puts it back as the highest."""
    y = x.to(torch.promote_types(x.dtype, torch.float32)).movedim(axis, -1)
    for _ in range(order.bit_length() - 1):
        even, odd = y[..., 0::2], y[..., 1::2]
        y = torch.cat([even + odd, even - odd], -1)
    return (y * scale).movedim(-1, axis).to(x.dtype)
