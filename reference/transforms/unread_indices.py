"""Maxima without their indices.

The rule
    An operator that gives maxima and where they lie becomes the one that gives only the maxima.

When it applies
    To `max_pool2d_with_indices` and to `max` along an axis, if nothing reads the indices.

What it preserves
    Every result exactly. Both operators of each pair let a NaN win.
"""

from edge_cts.reference.transforms.nodes import arguments, aten, results
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

WITH_INDICES = (aten.max_pool2d_with_indices.default, aten.max.dim)


@transformation
def drop_unread_indices(rewriter: Rewriter) -> None:
    for node in rewriter.visit():
        read = [picked for picked in results(node) if picked.users]
        if node.target not in WITH_INDICES or any(picked.args[1] != 0 for picked in read):
            continue
        if node.target is aten.max.dim:
            source, axis, keepdim = arguments(node).values()
            maxima = rewriter.call(aten.amax.default, source, [axis], keepdim)
        else:
            maxima = rewriter.call_like(node, aten.max_pool2d.default)
        for picked in read:
            rewriter.replace(picked, maxima)
