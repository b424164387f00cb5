"""Recognition of pixel_unshuffle.

The rule
    An image is cut into square tiles, [N, C, H, r, W, r]. If the two axes within a tile are moved behind the channels,
    in their order, and merged with them, that is `pixel_unshuffle` by r.

When it applies
    To a reshape, a permutation and a reshape with exactly those shapes and that order, even with copies between them.

What it preserves
    Every result exactly.
"""

from torch.fx import Node

from edge_cts.reference.transforms.nodes import aten, calls, operand, permutation, same_sizes, traced
from edge_cts.reference.transforms.reshapes import is_reshape, reshaped
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def recognize_pixel_unshuffle(rewriter: Rewriter) -> None:
    for merged in filter(is_reshape, rewriter.visit()):
        moved = _before_copies(operand(merged))
        if permutation(moved) != [0, 1, 3, 5, 2, 4] or not is_reshape(tiles := _before_copies(operand(moved))):
            continue
        batch, channels, height, factor, width, other_factor = traced(tiles).shape
        wanted = [factor, batch, channels * factor * factor, height, width]
        if not isinstance(factor, int) or not same_sizes([other_factor, *traced(merged).shape], wanted):
            continue
        image, shape = operand(tiles), [batch, channels, height * factor, width * factor]
        if not same_sizes(traced(image).shape, shape):
            if not all(isinstance(size, int) for size in shape):
                continue
            image = reshaped(rewriter, image, shape)
        rewriter.replace(merged, rewriter.call(aten.pixel_unshuffle.default, image, factor))


def _before_copies(node: Node) -> Node:
    return _before_copies(operand(node)) if calls(node, "clone contiguous") else node
