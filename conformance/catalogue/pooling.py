"""Pooling and resampling."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import BATCH_FORMS, FORMS, LAYOUTS, Change, each, same, values
from edge_cts.conformance.catalogue.variation import OMITTED, Call, call, family, grid
from edge_cts.conformance.operands import X, case

_IMAGES = [(2, 3, 7, 9), (1, 4, 8, 8), (3, 7, 9), (2, 1, 6, 7), (1, 17, 5, 6)]


def _pool(
    function: Any, rank: int, shape: Any, kernel: Any, form: Change = same, values: Change = same, **options: Any
) -> Call | None:
    size = shape[-rank:] if kernel == "whole" else kernel
    given = {name: value for name, value in options.items() if value is not OMITTED}
    sizes = (
        each(v, rank) for v in (size, given.get("padding", 0), given.get("dilation", 1), given.get("stride") or size)
    )
    for extent, k, padding, dilation, stride in zip(shape[-rank:], *sizes, strict=True):
        room = extent + 2 * padding - dilation * (k - 1) - 1
        # Export cannot keep a size dynamic when it decides whether there is one more window.
        if given.get("ceil_mode") and stride > 1 and form is FORMS["dynamic2"]:
            return None
        if 2 * padding > k or room < (stride if form is FORMS["dynamic2"] else 0):
            return None
    return call(function, form(values(X(*shape))), size, **options)


def _interpolate(mode: str, shape: Any, to: dict[str, Any], corners: Any, form: Change) -> Call | None:
    return call(F.interpolate, form(X(*shape)), mode=mode, align_corners=corners, **to)


def cases() -> Iterator[Case]:
    window: dict[str, Any] = {
        "shape": _IMAGES,
        "kernel": [2, 3, [3], (3, 2), 1, "whole"],
        "stride": [OMITTED, 1, [2], (1, 2), 4],
        "padding": [OMITTED, 1, [1], (1, 0)],
        "ceil_mode": [OMITTED, True],
        "form": FORMS,
    }
    yield from family(
        "max_pool2d",
        functools.partial(_pool, F.max_pool2d, 2),
        **window,
        dilation=[OMITTED, 2, (1, 2)],
        values=values("negative"),
    )
    yield from family(
        "avg_pool2d",
        functools.partial(_pool, F.avg_pool2d, 2),
        **window,
        count_include_pad=[OMITTED, False],
        divisor_override=[OMITTED, 4, 5],
    )
    line: dict[str, Any] = {
        "kernel": [2, 3],
        "stride": [OMITTED, 1],
        "padding": [OMITTED, 1],
        "ceil_mode": [OMITTED, True],
    }
    for name, function, rank, shapes in (
        ("max_pool1d", F.max_pool1d, 1, [(2, 3, 9), (3, 9)]),
        ("avg_pool1d", F.avg_pool1d, 1, [(2, 3, 9), (3, 9)]),
        ("max_pool3d", F.max_pool3d, 3, [(1, 2, 4, 5, 7), (2, 4, 5, 7)]),
        ("max_pool2d_with_indices", F.max_pool2d_with_indices, 2, _IMAGES[:3]),
    ):
        yield from family(name, functools.partial(_pool, function, rank), pairs=rank == 1, shape=shapes, **line)
    yield case("avg_pool3d/plain", F.avg_pool3d, X(1, 2, 4, 5, 7), 2, tags=["float32"])
    yield case("avg_pool3d/padded", F.avg_pool3d, X(1, 2, 4, 5, 7), 3, 2, 1, True, False, tags=["float32"])
    for name, change in values("ties", "offset", "infinite", "nan").items():
        yield case(f"max_pool2d/padded-values_{name}", F.max_pool2d, change(X(1, 2, 8, 8)), 2, 2, 1)
        yield case(f"avg_pool2d/small-values_{name}", F.avg_pool2d, change(X(1, 2, 8, 8)), 2)
    yield case("max_pool2d_with_indices/values_ties", F.max_pool2d_with_indices, X(1, 2, 6, 6).among(0, 1), 3, 2)
    for name, adaptive in (
        ("adaptive_avg_pool2d", F.adaptive_avg_pool2d),
        ("adaptive_max_pool2d", F.adaptive_max_pool2d),
    ):
        yield from family(
            name,
            lambda shape, size, form, function=adaptive: call(function, form(X(*shape)), size),
            pairs=adaptive is F.adaptive_avg_pool2d,
            shape=[(2, 3, 6, 8), (3, 6, 8), (1, 5, 7, 7)],
            size=[1, (3, 4), (4, 3), (None, 2), 9],
            form=BATCH_FORMS,
        )
    yield case("adaptive_avg_pool1d/plain", F.adaptive_avg_pool1d, X(2, 3, 9), 4)
    yield case("adaptive_avg_pool1d/global", F.adaptive_avg_pool1d, X(2, 3, 9), 1)
    yield case("adaptive_avg_pool3d/plain", F.adaptive_avg_pool3d, X(1, 2, 4, 5, 6), (2, 2, 3))
    targets = {
        "double": {"scale_factor": 2},
        "size": {"size": (7, 11)},
        "same": {"scale_factor": 1},
        "smaller": {"size": (2, 3)},
        "one": {"size": 1},
        "fraction": {"scale_factor": 1.7},
        "fraction_recomputed": {"scale_factor": 1.7, "recompute_scale_factor": True},
        "uneven": {"scale_factor": (0.7, 2.5)},
    }
    images = [(2, 3, 4, 5), (1, 2, 6, 6), (2, 1, 3, 5)]
    for mode, corners in (("bilinear", [False, True]), ("nearest", [OMITTED])):
        make = functools.partial(_interpolate, mode)
        yield from family(f"upsample_{mode}", make, shape=images, to=targets, corners=corners, form=BATCH_FORMS)
    yield case("upsample_bilinear/one_pixel", F.interpolate, X(2, 3, 1, 1), (3, 4), mode="bilinear")
    yield case(
        "upsample_bilinear/antialias",
        F.interpolate,
        X(1, 2, 8, 9),
        (3, 4),
        mode="bilinear",
        antialias=True,
        tags=["float32"],
    )
    yield case("upsample_bicubic/plain", F.interpolate, X(1, 2, 4, 5), (7, 9), mode="bicubic")
    yield case("upsample_linear/plain", F.interpolate, X(2, 3, 5), 8, mode="linear")
    yield case("upsample_nearest/rank3", F.interpolate, X(2, 3, 5), 8)
    yield case("upsample_nearest/exact", F.interpolate, X(1, 2, 4, 5), (7, 9), mode="nearest-exact")
    yield from family(
        "grid_sample",
        lambda form, **options: call(F.grid_sample, form(X(2, 3, 4, 5)), X(2, 3, 6, 2).uniform(-1.3, 1.3), **options),
        mode=["bilinear", "bicubic"],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=[False, True],
        form=LAYOUTS,
    )
    yield case("fold/plain", F.fold, X(2, 8, 12), (4, 5), 2)
    yield case("unfold/plain", F.unfold, X(2, 3, 4, 5), 2, padding=1)
    yield case("lp_pool2d/plain", F.lp_pool2d, X(1, 2, 6, 6).uniform(0.5, 2), 2.0, 2)
    geometry: dict[str, Any] = {"stride": [1, 2], "padding": [0, 1], "ceil_mode": [False, True]}
    yield from grid(
        "max_pool2d",
        functools.partial(_pool, F.max_pool2d, 2, (1, 2, 8, 9)),
        kernel=[2, 3],
        dilation=[1, 2],
        **geometry,
    )
    averaged = functools.partial(_pool, F.avg_pool2d, 2, (1, 2, 8, 9), 3, ceil_mode=False)
    yield from grid("avg_pool2d", averaged, padding=[0, 1], count_include_pad=[False, True], divisor_override=[None, 9])
    yield case("max_pool2d/int8", F.max_pool2d, X(1, 2, 6, 6).integers(-100, 100, torch.int8), 2)
