"""Batch-norm decomposition: a batch norm that stands alone becomes a convolution.

The rule
    scale * x + shift is a depthwise convolution with a kernel of one element. A matrix gets a spatial axis of length 1
    for it, by unsqueeze and squeeze, which work however many sizes are dynamic.

When it applies
    To a batch norm at inference, of rank 2 to 5, whose weights and statistics are constant.

What it preserves
    Every result, up to the rounding of scale * x and of shift.
"""

from edge_cts.reference.transforms.batch_norms import affine_batch_norms
from edge_cts.reference.transforms.nodes import aten, operand, rank, results, same_sizes, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def decompose_batch_norms(rewriter: Rewriter) -> None:
    for norm, scale, shift in affine_batch_norms(rewriter):
        x = operand(norm)
        if rank(x) > 5 or same_sizes([traced(x).numel()], [0]):
            continue
        dtype, is_matrix = traced(x).dtype, rank(x) == 2
        image = rewriter.call(aten.unsqueeze.default, x, 2) if is_matrix else x
        ones, zeros = [1] * (rank(image) - 2), [0] * (rank(image) - 2)
        weight = rewriter.constant(scale.reshape(-1, 1, *ones).to(dtype), f"{norm.name}_scale")
        bias = rewriter.constant(shift.to(dtype), f"{norm.name}_shift")
        y = rewriter.call(aten.convolution.default, image, weight, bias, ones, zeros, ones, False, zeros, len(scale))
        if is_matrix:
            y = rewriter.call(aten.squeeze.dim, y, 2)
        for result in results(norm):
            rewriter.replace(result, y)
