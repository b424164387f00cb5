"""Convolutions in one to three dimensions, plain and transposed."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import FORMS, ROLES, Change, each, same, values
from edge_cts.conformance.catalogue.variation import Call, call, family, grid
from edge_cts.conformance.operands import W, X, case

# Input channels, output channels and groups.
_CHANNELS = {
    "one": (3, 4, 1),
    "two": (4, 6, 2),
    "depthwise": (5, 5, 5),
    "multiplier": (3, 6, 3),
    "single_in": (1, 4, 1),
    "single_out": (3, 1, 1),
    "wide": (33, 17, 1),
}
_BATCHES = {"two": (2,), "one": (1,), "none": ()}
_BIASES = {**ROLES, "none": None}


def convolution(
    function: Any,
    size: tuple[int, ...],
    kernel: Any,
    groups: tuple[int, int, int],
    batch: tuple[int, ...],
    weight: Change,
    bias: Change | None,
    form: Change = same,
    values: Change = same,
    **options: Any,
) -> Call | None:
    rank, (inputs, outputs, count) = len(size), groups
    kernel, stride, dilation = (each(v, rank) for v in (kernel, options["stride"], options.get("dilation", 1)))
    padding = options["padding"]
    pads = (0,) * rank if isinstance(padding, str) else each(padding, rank)
    reach = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    if "output_padding" in options:
        extra = each(options["output_padding"], rank)
        legal = all(e < max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True))
        legal &= all((n - 1) * s + r - 2 * p > 0 for n, s, r, p in zip(size, stride, reach, pads, strict=True))
        shape = (inputs, outputs // count, *kernel)
    else:
        legal = all(n + 2 * p >= r for n, p, r in zip(size, pads, reach, strict=True))
        legal &= padding != "same" or set(stride) == {1}
        shape = (outputs, inputs // count, *kernel)
    # Export ties the channels to the weight, and will not let a dynamic size shrink to one element.
    if form in (FORMS["dynamic1"], FORMS["dynamic2"]):
        legal &= bool(batch) and size[-1] >= reach[-1] + stride[-1]
    if not legal:
        return None
    x = form(values(X(*batch, inputs, *size)))
    return call(function, x, weight(W(*shape)), bias(W(outputs)) if bias else None, groups=count, **options)


def cases() -> Iterator[Case]:
    operands: dict[str, Any] = {"groups": _CHANNELS, "batch": _BATCHES, "weight": ROLES, "bias": _BIASES}
    yield from family(
        "conv2d",
        functools.partial(convolution, F.conv2d),
        size=[(7, 9), (8, 8), (1, 1)],
        kernel=[3, 1, (2, 3), (1, 5)],
        stride=[1, 2, [2], (1, 3)],
        padding=[0, 1, [1], (2, 0), "same", 4],
        dilation=[1, 2, [2], (1, 2)],
        form=FORMS,
        **operands,
    )
    yield from family(
        "conv1d",
        functools.partial(convolution, F.conv1d),
        size=[(11,), (1,)],
        kernel=[3, 1, 4],
        stride=[1, 2],
        padding=[0, 2, "same"],
        dilation=[1, 2],
        form=FORMS,
        **operands,
    )
    yield from family(
        "conv_transpose2d",
        functools.partial(convolution, F.conv_transpose2d),
        size=[(4, 5), (1, 1)],
        kernel=[3, 1, (2, 3)],
        stride=[1, 2, [2], (3, 2)],
        padding=[0, 1, [1], (0, 1)],
        output_padding=[0, 1, [1], (0, 1)],
        dilation=[1, 2],
        form=FORMS,
        **operands,
    )
    yield from family(
        "conv_transpose1d",
        functools.partial(convolution, F.conv_transpose1d),
        size=[(6,)],
        kernel=[3, 2],
        stride=[1, 2],
        padding=[0, 1],
        output_padding=[0, 1],
        dilation=[1, 2],
        **operands,
    )
    small: dict[str, Any] = {"size": [(4, 5, 6)], "kernel": [2], "stride": [1, 2], "padding": [0, 1], **operands}
    yield from family("conv3d", functools.partial(convolution, F.conv3d), pairs=False, **small)
    yield from family(
        "conv_transpose3d", functools.partial(convolution, F.conv_transpose3d, output_padding=0), pairs=False, **small
    )
    for name, change in values("zeros", "negative", "offset", "large", "infinite", "nan").items():
        yield case(f"conv2d/padded-values_{name}", F.conv2d, change(X(1, 2, 6, 5)), W(3, 2, 3, 3), W(3), padding=1)
    yield case("conv2d/terms_1152", F.conv2d, X(1, 128, 6, 6), W(16, 128, 3, 3))
    yield case("conv2d/values_signs", F.conv2d, X(1, 67, 5, 5).among(1, -1), W(9, 67, 3, 3).among(1, -1), padding=1)
    yield case("conv2d/weight_channels_last", F.conv2d, X(1, 3, 6, 5), W(4, 3, 3, 2).channels_last())
    yield case("conv2d/empty_batch", F.conv2d, X(0, 3, 6, 5), W(4, 3, 3, 3))
    constant = ROLES["constant"]
    for name, function, size in (
        ("conv_transpose2d", F.conv_transpose2d, (4, 5)),
        ("conv_transpose1d", F.conv_transpose1d, (6,)),
    ):
        make = functools.partial(convolution, function, size, 3, _CHANNELS["two"], (1,), constant, constant)
        yield from grid(
            name, make, stride=[1, 2], dilation=[1, 3], padding=[0, 2], output_padding=[0, 1, 2][: len(size) + 1]
        )
    for name, plain, size in (("conv2d", F.conv2d, (7, 8)), ("conv1d", F.conv1d, (9,))):
        make = functools.partial(
            convolution, plain, size, groups=_CHANNELS["one"], batch=(1,), weight=constant, bias=constant, stride=1
        )
        yield from grid(name, make, kernel=[2, 4], dilation=[1, 2], padding=["same"])
    for transposed in (False, True):
        arguments = [2], [1], [1], transposed, [int(transposed)], 1
        yield case(
            f"convolution/transposed_{transposed}".lower(),
            torch.convolution,
            X(1, 3, 6, 5),
            W(3, 3, 3, 3),
            None,
            *arguments,
        )
    for mode in ("reflect", "replicate", "circular"):
        yield case(
            f"conv2d/padding_mode_{mode}", _padded_convolution, X(1, 3, 6, 5), W(4, 3, 3, 3), mode, subject="conv2d"
        )


def _padded_convolution(x: torch.Tensor, weight: torch.Tensor, mode: str) -> torch.Tensor:
    return F.conv2d(F.pad(x, (1, 1, 1, 1), mode), weight)
