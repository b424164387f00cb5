"""Cases for the layout passes, most of which XNNPACK and QNN share."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from edge_cts.conformance.operands import W, X
from edge_cts.conformance.suites.transforms.cases.writing import (
    IMAGE,
    KERNEL,
    TransformCase,
    conv,
    integer_weight,
    per_channel,
    qdq,
    statistics,
    writer,
)

# What stands between two convolutions, its weights, and the copies that the whole needs.
_BETWEEN: dict[str, tuple[Any, list[Any], int]] = {
    "relu": (torch.relu, [], 2),
    "softmax": (lambda y: y.softmax(-1), [], 2),
    "cat_and_slice": (lambda y: torch.cat([y, y.abs()], 1)[:, 2:6], [], 2),
    "pad": (lambda y: F.pad(y, (1, 0, 0, 2)), [], 2),
    "row_added": (torch.add, [W(6)], 2),
    "channel_maximum": (torch.maximum, [W(4, 1, 1)], 2),
    "reshape": (lambda y: y.reshape(2, 4, 6, 5), [], 4),
}


def cases() -> Iterator[TransformCase]:
    for name in ("channels_last", "layout"):
        yield from _shared(name)
    write = writer("channels_last")
    yield write("channels_last_input", conv, IMAGE.channels_last(), KERNEL, copies=0)
    yield write("channels_last_weight", conv, IMAGE, KERNEL.channels_last(), copies=2)
    yield write("pool_without_batch", F.avg_pool2d, X(4, 6, 6), 2, sites=0)
    yield write("prelu_matrix", F.prelu, X(5, 3), W(3), sites=0)
    weight = integer_weight(4, 4, 3, 3)
    yield write("quantized", lambda x, w: qdq(conv(qdq(x), per_channel(w))), IMAGE, weight, copies=2)
    write = writer("layout")
    yield write("volume", lambda x, w: F.conv3d(x, w).relu(), X(1, 2, 3, 4, 5), W(3, 2, 2, 2, 2), copies=2)
    yield write("batch_norm_rank3", F.batch_norm, X(2, 4, 7), *statistics(), copies=2)
    yield from _redundant_copies()


def _shared(name: str) -> Iterator[TransformCase]:
    write = writer(name)
    for id, (middle, weights, copies) in _BETWEEN.items():
        yield write(id, _between, middle, IMAGE, KERNEL, KERNEL, weights, sites=2, copies=copies)
    yield write("residual", lambda x, w: conv(x, w) + x, IMAGE, KERNEL, copies=2)
    yield write("pool", lambda x, w: F.max_pool2d(conv(x, w), 2, 2), IMAGE, KERNEL, sites=2, copies=2, decomposed=True)
    yield write("mean", lambda x, w: conv(x, w).mean((2, 3), keepdim=True), IMAGE, KERNEL, copies=2)
    yield write("weight_also_added", lambda x, w: conv(x, w) + w, X(4, 4, 3, 3), KERNEL, copies=2)
    yield write("constant_in_two_layouts", _in_two_layouts, IMAGE, IMAGE, KERNEL, W(2, 4, 5, 6), copies=2)
    yield write("no_image_operator", lambda x: x.abs().softmax(-1), IMAGE, sites=0, copies=0)


def _between(middle: Any, x: Tensor, first: Tensor, second: Tensor, weights: list[Tensor]) -> Tensor:
    return conv(middle(conv(x, first), *weights), second)


def _in_two_layouts(x: Tensor, y: Tensor, weight: Tensor, constant: Tensor) -> tuple[Tensor, Tensor]:
    return conv(x, weight) + constant, y * constant


def _last(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.channels_last, copy=True)


def _first(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.contiguous_format, copy=True)


def _redundant_copies() -> Iterator[TransformCase]:
    write, there, back = writer("redundant_copies"), (0, 2, 3, 1), (0, 3, 1, 2)
    permute = torch.permute_copy
    yield write("there_and_back", lambda x: _first(_last(x.abs())).neg(), IMAGE, sites=2)
    yield write("twice", lambda x: _last(_last(x.abs())).neg(), IMAGE)
    yield write("middle_also_read", lambda x: (_first(y := _last(x.abs())).neg(), y.neg()), IMAGE)
    yield write("inverse_permutations", lambda x: permute(permute(x.abs(), there), back).neg(), IMAGE, sites=2)
    yield write("repeated_permutation", lambda x: permute(permute(x, there), there), X(3, 3, 3, 3))
    yield write("quantized", lambda x: qdq(_first(qdq(_last(qdq(x))))), IMAGE, sites=2)
    yield write("requantized", lambda x: qdq(_first(qdq(_last(qdq(x)), 1 / 2))), IMAGE, sites=0)
    yield write("needed", lambda x: _last(x.abs()).neg(), IMAGE, sites=0)
