"""Cases for the tests of targets: every kind of value that crosses to a device, and a few that share a program."""

import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.operands import Dynamic, State, W, X, case

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]


class Scalars(torch.nn.Module):
    def forward(self, x, count, gain, flag):
        return x * gain + count, x.shape[0], None, flag


def scalars(rng):
    return Model(Scalars(), [(torch.from_numpy(rng.standard_normal(3)).float(), 2, 0.5, True)])


def dtypes(*tensors):
    return tuple(tensor.permute(1, 0).contiguous() for tensor in tensors)


def shapes(image, weight, rows, point, empty):
    return F.conv2d(image, weight), image.clone(), rows.softmax(-1), point + 1, empty.clone()


def updates(x, y, total):
    return total.add_(x.mul_(2)) + y


CASES = [
    case("device/dtypes", dtypes, *(X(2, 3).integers(0, 100).of(dtype) for dtype in DTYPES)),
    case(
        "device/shapes",
        shapes,
        *(X(1, 3, 5, 6).channels_last(), W(4, 3, 3, 3), X(Dynamic("rows", (7, 2, 4)), 5), X(), X(0, 3)),
    ),
    case("device/updates", updates, X(4), X(4), State(4)),
    case("device/volume", torch.neg, X(2, 3, 4, 5, 2).integers(0, 999).channels_last()),
    Case("device/scalars", scalars),
    case("device/linear", F.linear, X(3, 40), W(5, 40)),
    case("device/relu", F.relu, X(7)),
    case("device/add", torch.add, X(9), X(9)),
    case("device/alone", torch.mul, X(6), X(6), tags=["alone"]),
]
