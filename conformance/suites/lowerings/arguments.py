"""Arguments whose size varies, whose channels come last, or that have rank 0. They concern every builder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.operands import Dynamic, W, X, case
from edge_cts.conformance.suites.lowerings.rows import IMAGE, MATRIX, Table, at

_BATCH, _LENGTH = Dynamic("batch", (3, 5, 2)), Dynamic("length", (6, 4, 9))
_LAST = IMAGE.channels_last()


def _layers(x: Tensor, kernel: Tensor) -> Tensor:
    return F.max_pool2d(F.conv2d(x, kernel, padding=1).relu(), 2, 2).mean((2, 3), keepdim=True)


def _moved(x: Tensor) -> tuple[Tensor, ...]:
    return torch.cat([x, x.neg()], 1), x.permute(2, 0, 1), x.reshape(-1, 8), F.pad(x, (1, 2))


def _across_channels(x: Tensor) -> tuple[Tensor, ...]:
    return x.abs() + x, torch.cat([x, x.neg()], 1), x.permute(0, 2, 3, 1)


BUILDERS: Table = {
    "xnnpack:sym_size.int": [
        at(case("dynamic/image", _layers, X(_BATCH, 4, _LENGTH, 6), W(5, 4, 3, 3)), xnnpack="fp32"),
        at(case("dynamic/rows", lambda x, w: F.linear(x, w).softmax(-1), X(2, _LENGTH, 5), W(4, 5)), xnnpack="fp32"),
        at(case("dynamic/movement", _moved, X(_BATCH, 2, 4)), xnnpack="fp32"),
        at(case("dynamic/size_read", lambda x: x.neg().view(x.shape[0], 8), X(_BATCH, 2, 4)), xnnpack="fp32"),
        at(case("outside/dynamic_slice", lambda x: x[:, 1:3], X(_BATCH, 4)), xnnpack="fp32"),
        case("outside/two_dynamic_sizes", lambda x: x.neg().flatten(2), X(_BATCH, _LENGTH, 2, 3)),
    ],
    "convolution.default": [
        case("channels_last/layers", _layers, _LAST, W(5, 4, 3, 3)),
        case("channels_last/movement", _across_channels, _LAST),
        case("channels_last/with_contiguous", torch.mul, _LAST, IMAGE),
    ],
    "add.Tensor": [
        case("rank_0/operands", lambda x, s, w: (x * s, x - w, s + w, s.sigmoid()), MATRIX, X(), W()),
        case("rank_0/results", lambda x, s: (x.mean((0, 1)), s.reshape(1, 1), s.reshape(1).reshape(())), MATRIX, X()),
    ],
}
