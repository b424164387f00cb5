"""linear as conv2d.

The rule
    Each row of the input is an image of one pixel, whose channels are the features, and the weight is a 1x1 kernel.
    A bias that is not one number for each output feature is added afterwards. Encodings carry over to the new tensors.

When it applies
    To a floating-point linear layer of any rank, whose weight is a matrix that is not empty.

What it preserves
    Every result, up to the order in which the products are summed.
"""

from edge_cts.reference.transforms.encodings import (
    dequantized_from,
    encoded,
    quantized_by_all_users,
    with_trailing_axes,
)
from edge_cts.reference.transforms.nodes import arguments, aten, rank, same_sizes, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def linear_as_conv2d(rewriter: Rewriter) -> None:
    for linear in rewriter.visit("linear"):
        x, weight, bias = arguments(linear).values()
        if rank(weight) != 2 or same_sizes([traced(weight).numel()], [0]) or not traced(x).is_floating_point():
            continue
        pixels = rewriter.call(aten.reshape.default, x, [-1, rewriter.size(x, -1), 1, 1])
        pixels = encoded(rewriter, pixels, dequantized_from(x))
        kernel = with_trailing_axes(rewriter, weight, 2)
        if bias is None or same_sizes(traced(bias).shape, traced(weight).shape[:1]):
            y = rewriter.call(aten.conv2d.default, pixels, kernel, bias)
            y = encoded(rewriter, y, quantized_by_all_users(linear))
            bias = None
        else:
            y = rewriter.call(aten.conv2d.default, pixels, kernel)
        leading = [rewriter.size(x, axis) for axis in range(rank(x) - 1)]
        y = rewriter.call(aten.reshape.default, y, [*leading, rewriter.size(weight, 0)])
        rewriter.replace(linear, y if bias is None else rewriter.call(aten.add.Tensor, y, bias))
