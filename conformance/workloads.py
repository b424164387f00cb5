"""What the latency tests time: a few layers and models at sizes that are really used."""

import dataclasses

import torch
import torch.nn.functional as F

from edge_cts.conformance.catalogue.blocks import feed_forward, inverted_residual
from edge_cts.conformance.model_files import model_case
from edge_cts.conformance.operands import W, X, case

_MOBILENET_BLOCK = X(1, 32, 14, 14), W(192, 32, 1, 1), W(192, 1, 3, 3), W(32, 192, 1, 1)

CASES = [
    case("latency/linear-512", F.linear, X(16, 512), W(512, 512), W(512), level="smoke"),
    case("latency/inverted-residual", inverted_residual, *_MOBILENET_BLOCK, subject="conv2d", level="smoke"),
    case("latency/conv3x3-64", F.conv2d, X(1, 64, 28, 28), W(64, 64, 3, 3), W(64), padding=1),
    case("latency/depthwise-128", F.conv2d, X(1, 128, 28, 28), W(128, 1, 3, 3), padding=1, groups=128),
    case("latency/softmax-1000", torch.softmax, X(64, 1000), -1, tags=["unquantized"]),
    case("latency/feed-forward-384", feed_forward, X(1, 32, 384), W(1536, 384), W(384, 1536), subject="linear"),
    dataclasses.replace(model_case("hf:microsoft/resnet-50"), id="latency/resnet-50", level="full"),
    dataclasses.replace(model_case("hf:sentence-transformers/all-MiniLM-L6-v2"), id="latency/minilm", level="full"),
]
