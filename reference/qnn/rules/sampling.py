"""Operators that read an image between its pixels."""

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.images import from_image, to_image
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.qnn.op_rules.sampling import ALIGN_CORNERS, CUBIC, HALF_PIXEL
from edge_cts.reference.qnn.rules.operands import float_result, taken

_ATEN_CUBIC_COEFFICIENT = -0.75


def nearest(ops: OpSet, site: Site) -> Tensor:
    """Pixel i is read from floor(i s), or `exact`ly from floor((i + 1/2) s), with s in float32 as ATen has it.

    QNN's op may round s otherwise, and knows no factor, so it serves only where each pixel is repeated alike.
    """
    x, wanted = site.x, site.shapes[0]
    sources = {}
    for axis, factor in enumerate(_factors(site), 2):
        have, want = x.shape[axis], wanted[axis]
        if factor and want in (have, 2 * have) and have * factor != want:
            raise Refused("ATen heeds this factor in some of its kernels, and not in others")
        step = np.float32(1 / factor) if factor else np.float32(have) / np.float32(want)
        at = np.arange(want, dtype=np.float32) + np.float32(0.5 if "exact" in site.op else 0)
        sources[axis] = np.minimum((at * step).astype(int), have - 1)
    evenly = (np.arange(x.shape[axis]).repeat(wanted[axis] // x.shape[axis]) for axis in sources)
    if len(sources) == 2 and all(map(np.array_equal, sources.values(), evenly)):
        return _resized(ops, site, "ResizeNearestNeighbor", align_corners=False, half_pixel_centers=False)
    for axis, each in sources.items():
        x = taken(ops, x, axis, each)
    return x


def interpolate(ops: OpSet, site: Site) -> Tensor:
    """Linearly or by cubics. QNN scales by the ratio of the sizes, so a factor that the size has rounded is refused."""
    float_result(site)
    corners = bool(site["align_corners"])
    axes = zip(site.x.shape[2:], site.shapes[0][2:], _factors(site), strict=True)
    if not corners and any(factor and have * factor != want for have, want, factor in axes):
        raise Refused("its scale is not the ratio of the sizes")
    if "cubic" not in site.op:
        return _resized(ops, site, "ResizeBilinear", align_corners=corners, half_pixel_centers=not corners)
    params = {"interpolation_mode": CUBIC, "cubic_coeff": _ATEN_CUBIC_COEFFICIENT, "exclude_outside": False}
    return _resized(ops, site, "Resize", transformation_mode=ALIGN_CORNERS if corners else HALF_PIXEL, **params)


def grid_sample(ops: OpSet, site: Site) -> Tensor:
    """The input's channels go last. The grid stays as it is, since its coordinates come last already."""
    x, grid = site.x, site["grid"]
    if site["interpolation_mode"] > 1:
        raise Refused("QNN does not sample by cubics")
    last = len(x.shape) - 1
    image = ops.transpose(x, (0, *range(2, last + 1), 1))
    params = {"mode": site["interpolation_mode"], "padding_mode": site["padding_mode"]}
    shape = (*grid.shape[:-1], x.shape[1])
    result = ops.emit("GridSample", [image, grid], shape, align_corners=bool(site["align_corners"]), **params)
    return ops.transpose(result, (0, last, *range(1, last)))


def _factors(site: Site) -> list[float | None]:
    named = [value for name, value in site.arguments.items() if name.startswith("scales")]
    return list(site["scale_factors"] or named or [None] * (len(site.x.shape) - 2))


def _resized(ops: OpSet, site: Site, op_type: str, **params: float) -> Tensor:
    x = to_image(ops, site.x, len(site.x.shape) - 2)
    shape = (x.shape[0], *(1, *site.shapes[0][2:])[-2:], x.shape[-1])
    return from_image(ops, ops.emit(op_type, [x], shape, **params))


RULES: dict[Lowering, str] = {
    nearest: " ".join(f"upsample_nearest{kind}{axes}d" for kind in ("", "_exact") for axes in (1, 2, 3)),
    interpolate: "upsample_linear1d upsample_bilinear2d upsample_bicubic2d",
    grid_sample: "grid_sampler grid_sampler_2d grid_sampler_3d",
}
