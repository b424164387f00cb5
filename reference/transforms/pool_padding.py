"""Max pooling without padding of its own, for a backend that would pad with zeros.

The rule
    The image is padded beforehand with what never wins: minus infinity, the least integer, or the least value of its
    encoding. With `ceil_mode` a last window is dropped if it starts in the padding, which the pool can then no longer
    tell. So the far sides get just what the last window needs, and `ceil_mode` goes.

When it applies
    To a padded max_pool2d whose indices are not used, since they would count the padding. With `ceil_mode`, the image's
    size must be fixed.

What it preserves
    Every result exactly. Encodings carry over to the padded image.
"""

import math
from collections.abc import Sequence

import torch
from torch.fx import Node

from edge_cts.reference.transforms.encodings import dequantized_from, encoded
from edge_cts.reference.transforms.nodes import arguments, aten, calls, first_result_only, operand, results, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


def is_padded_pool(node: Node) -> bool:
    return calls(node, "max_pool2d max_pool2d_with_indices") and any(arguments(node)["padding"])


@transformation
def pad_before_max_pool(rewriter: Rewriter) -> None:
    for pool in filter(is_padded_pool, rewriter.visit()):
        given, image = arguments(pool), operand(pool)
        if not first_result_only(pool):
            continue
        top, left = _pair(given["padding"])
        bottom, right = (_far_side(pool, axis) for axis in (-2, -1)) if given["ceil_mode"] else (top, left)
        if not isinstance(bottom, int) or not isinstance(right, int):
            continue
        padded = rewriter.call(aten.constant_pad_nd.default, image, [left, right, top, bottom], _least(image))
        padded = encoded(rewriter, padded, dequantized_from(image))
        unpadded = rewriter.call_like(pool, self=padded, padding=[0, 0], ceil_mode=False)
        for result in results(pool):
            values = unpadded if result is pool else rewriter.call(result.target, unpadded, 0)
            rewriter.replace(result, values)


def _far_side(pool: Node, axis: int) -> int | None:
    given = arguments(pool)
    size, windows = traced(operand(pool)).shape[axis], traced(results(pool)[0]).shape[axis]
    kernel, padding, dilation = (_pair(given[name])[axis] for name in ("kernel_size", "padding", "dilation"))
    stride = _pair(given["stride"] or given["kernel_size"])[axis]
    end = (windows - 1) * stride + (kernel - 1) * dilation + 1
    return max(end - padding - size, 0) if isinstance(size, int) else None


def _least(image: Node) -> float:
    if encoding := dequantized_from(image):
        return encoding.scale * (encoding.quant_min - encoding.zero_point)
    return -math.inf if traced(image).is_floating_point() else torch.iinfo(traced(image).dtype).min


def _pair(values: Sequence[int]) -> tuple[int, int]:
    return values[0], values[-1]
