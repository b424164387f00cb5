"""Pooling over one or two axes, the mean or maximum of whole axes, and resizing."""

from dataclasses import replace
from math import prod

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.emitted.windows import Window
from edge_cts.reference.lowerings.images import from_image, image_shape, pair, to_image
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site


def max_pool(ops: OpSet, site: Site) -> Tensor:
    """The largest element of each window that lies inside the image. Indices have no lowering."""
    x, window = _pooled(ops, site)
    return from_image(ops, ops.max_pool(x, window))


def average_pool(ops: OpSet, site: Site) -> Tensor:
    """The image is padded with zeros and averaged over whole windows. A factor for each pixel then mends the divisor.

    That is `divisor_override`, or the part of the window inside the image or, with `count_include_pad`, inside the
    padded image. What `ceil_mode` lets hang over the padding never counts.
    """
    x, window = _pooled(ops, site)
    counts = []
    axes = zip(x.shape[1:3], window.positions(x.shape[1:3]), window.size, window.stride, window.padding, strict=True)
    for extent, positions, size, stride, (padding, end) in axes:
        reach = padding * site["count_include_pad"]
        if max(padding, end) <= reach:
            counts.append(np.array([size]))
        else:
            starts = np.arange(int(positions)) * stride - padding
            counts.append(np.minimum(starts + size, int(extent) + reach) - np.maximum(starts, -reach))
    divisor = site["divisor_override"] or np.outer(*counts)[..., None]
    padded = ops.pad(x, [(0, 0), *window.padding, (0, 0)])
    averages = ops.average_pool(padded, replace(window, padding=[(0, 0), (0, 0)]))
    return from_image(ops, ops.scale(averages, prod(window.size) / divisor))


def adaptive_average_pool(ops: OpSet, site: Site) -> Tensor:
    """Where the output's size divides the input's, the windows are alike, and do not overlap."""
    x = to_image(ops, site.x, 2)
    size, left = np.divmod([int(each) for each in x.shape[1:3]], [int(each) for each in site.shapes[0][-2:]])
    if left.any():
        raise Refused("its windows differ in size")
    return from_image(ops, ops.average_pool(x, Window(size.tolist(), size.tolist(), [(0, 0), (0, 0)], [1, 1])))


def reduction(ops: OpSet, site: Site) -> Tensor:
    """Over any axes, or all if none is named. Axes of size 1 leave nothing to reduce."""
    if site["other"]:
        return ops.apply("maximum", site.x, site["other"])
    rank, named = len(site.x.shape), site["dim"]
    axes = sorted(axis % rank for axis in ([named] if isinstance(named, int) else named or range(rank)))
    return ops.reduced(site.x, axes, "mean" if site.op == "mean" else "max")


def bilinear(ops: OpSet, site: Site) -> Tensor:
    """The libraries scale by the ratio of the sizes. So does ATen, unless it has a factor that the size has rounded."""
    x, size = to_image(ops, site.x, 2), site.shapes[0][2:]
    factors = site["scale_factors"] or [site["scales_h"], site["scales_w"]]
    axes = zip(x.shape[1:3], size, factors, strict=True)
    if not site["align_corners"] and any(factor and have * factor != want for have, want, factor in axes):
        raise Refused("its scale is not the ratio of the sizes")
    return from_image(ops, ops.resize(x, size, site["align_corners"]))


def _pooled(ops: OpSet, site: Site) -> tuple[Tensor, Window]:
    """The stride defaults to the window. The end is padded as the last window needs, which covers `ceil_mode`."""
    spatial = 1 if "1d" in site.op else 2
    x, size = to_image(ops, site.x, spatial), pair(site["kernel_size"], spatial, 1)
    window = Window(
        size, pair(site["stride"] or site["kernel_size"], spatial, 1), [], pair(site["dilation"], spatial, 1)
    )
    positions, before = image_shape(site.shapes[0], spatial)[2:], pair(site["padding"], spatial, 0)
    if not site["ceil_mode"]:
        return x, replace(window, padding=[(each, each) for each in before])
    axes = zip(x.shape[1:3], positions, window.spans, window.stride, before, strict=True)
    padding = [(pad, max((count - 1) * stride + span - extent - pad, 0)) for extent, count, span, stride, pad in axes]
    return x, replace(window, padding=padding)


RULES: dict[Lowering, str] = {
    max_pool: "max_pool1d max_pool2d max_pool2d_with_indices",
    average_pool: "avg_pool1d avg_pool2d",
    adaptive_average_pool: "adaptive_avg_pool2d",
    reduction: "mean amax max",
    bilinear: "upsample_bilinear2d",
}
