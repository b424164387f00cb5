"""What `bench` and the latency tests time: a few layers and models at sizes that are really used."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.catalogue.blocks import attention, feed_forward, inverted_residual
from edge_cts.conformance.catalogue.pretrained import pretrained_case
from edge_cts.conformance.operands import Operand, W, X, case

_MOBILENET_BLOCK = X(1, 32, 14, 14), W(192, 32, 1, 1), W(192, 1, 3, 3), W(32, 192, 1, 1)
# Each stage of MobileNetV2: expansion, channels, blocks, and the stride of the first.
_STAGES = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
_HEADS = X(1, 6, 128, 64)


def _before_relu(*shape: int) -> Operand:
    """He's scale, with which the signal does not fade from layer to layer."""
    return W(*shape).normal(0, (2 / (shape[1] * shape[2] * shape[3])) ** 0.5)


def _mobilenet_blocks() -> Iterator[tuple[Operand | None, Operand, Operand, int]]:
    width = 32
    for expansion, channels, count, stride in _STAGES:
        for index in range(count):
            hidden = width * expansion
            expand = _before_relu(hidden, width, 1, 1) if expansion > 1 else None
            yield expand, _before_relu(hidden, 1, 3, 3), W(channels, hidden, 1, 1), 1 if index else stride
            width = channels


def _mobilenet_v2(x: Tensor, stem: Tensor, blocks: Sequence[Any], last: Tensor, classifier: Tensor) -> Tensor:
    x = F.relu6(F.conv2d(x, stem, stride=2, padding=1))
    for expand, depthwise, project, stride in blocks:
        y = x if expand is None else F.relu6(F.conv2d(x, expand))
        y = F.conv2d(F.relu6(F.conv2d(y, depthwise, stride=stride, padding=1, groups=depthwise.shape[0])), project)
        x = x + y if y.shape == x.shape else y
    return F.linear(F.adaptive_avg_pool2d(F.relu6(F.conv2d(x, last)), 1).flatten(1), classifier)


_MOBILENET = _before_relu(32, 3, 3, 3), list(_mobilenet_blocks()), _before_relu(1280, 320, 1, 1), W(1000, 1280)

CASES = [
    case("latency/linear-512", F.linear, X(16, 512), W(512, 512), W(512), level="smoke"),
    case("latency/inverted-residual", inverted_residual, *_MOBILENET_BLOCK, subject="conv2d", level="smoke"),
    case("latency/conv3x3-64", F.conv2d, X(1, 64, 28, 28), W(64, 64, 3, 3), W(64), padding=1),
    case("latency/depthwise-128", F.conv2d, X(1, 128, 28, 28), W(128, 1, 3, 3), padding=1, groups=128),
    case("latency/softmax-1000", torch.softmax, X(64, 1000), -1, tags=["unquantized"]),
    case("latency/feed-forward-384", feed_forward, X(1, 32, 384), W(1536, 384), W(384, 1536), subject="linear"),
    case("latency/decode-2048", F.linear, X(1, 2048), W(2048, 2048)),
    case("latency/attention-128", attention, _HEADS, _HEADS, _HEADS, X(128, 128), subject="matmul"),
    case("latency/mobilenet-v2", _mobilenet_v2, X(1, 3, 224, 224), *_MOBILENET, tags=["model"]),
    pretrained_case("resnet-50", "latency/resnet-50"),
    pretrained_case("minilm", "latency/minilm"),
]
