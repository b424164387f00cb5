"""Layers that fit whatever shape they are given, so that they can be chained in any order."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.catalogue.inputs import running
from edge_cts.conformance.operands import Operand, W, X

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    source: str  # a Python expression in x and the weights a, b, c, d: `fuzz` writes it into model files
    weights: Callable[[Shape], Sequence[Operand]] = lambda shape: ()
    ranks: Sequence[int] = range(2, 6)

    @functools.cached_property
    def function(self) -> Callable[..., Tensor]:
        function: Callable[..., Tensor] = eval(f"lambda x, a=0, b=0, c=0, d=0: {self.source}", {"torch": torch, "F": F})
        return function


def _constant(*shape: int) -> Operand:
    return X(*shape).as_constant()


def _statistics(channels: int) -> tuple[Operand, Operand]:
    return running(X(channels)), running(X(channels).uniform(0.5, 2))


LAYERS = {
    "conv": Layer("F.conv2d(x, a, b, padding=1)", lambda s: (W(4, s[1], 3, 3), W(4)), [4]),
    "pointwise": Layer("F.conv2d(x, a)", lambda s: (W(5, s[1], 1, 1),), [4]),
    "strided_conv": Layer("F.conv2d(x, a, b, stride=2)", lambda s: (W(4, s[1], 2, 2), W(4)), [4]),
    "depthwise": Layer("F.conv2d(x, a, padding=1, groups=a.shape[0])", lambda s: (W(s[1], 1, 3, 3),), [4]),
    "deconv": Layer("F.conv_transpose2d(x, a, b, stride=2)", lambda s: (W(s[1], 3, 2, 2), W(3)), [4]),
    "grouped_deconv": Layer("F.conv_transpose2d(x, a, groups=2)", lambda s: (W(s[1], 3, 2, 2),), [4]),
    "conv1d": Layer("F.conv1d(x, a, b, padding=1)", lambda s: (W(4, s[1], 3), W(4)), [3]),
    "linear": Layer("F.linear(x, a, b)", lambda s: (W(6, s[-1]), W(6))),
    "square_linear": Layer("F.linear(x, a)", lambda s: (W(s[1], s[-1]),)),
    "matmul": Layer("x @ a", lambda s: (W(s[-1], 5),)),
    "gram": Layer("x @ x.transpose(-1, -2)"),
    "batch_norm": Layer(
        "F.batch_norm(x, a, b, c, d, eps=0.1)",
        lambda s: (*_statistics(s[1]), _constant(s[1]), _constant(s[1])),
    ),
    "plain_batch_norm": Layer("F.batch_norm(x, a, b)", lambda s: _statistics(s[1])),
    "layer_norm": Layer("F.layer_norm(x, a.shape, a, eps=0.1)", lambda s: (_constant(s[-1]),)),
    "relu": Layer("F.relu(x)"),
    "hardtanh": Layer("F.hardtanh(x, -0.5, 0.75)"),
    "relu6": Layer("F.relu6(x)"),
    "clamp": Layer("x.clamp(min=-0.25)"),
    "sigmoid": Layer("x.sigmoid()"),
    "gelu": Layer("F.gelu(x)"),
    "hardswish": Layer("F.hardswish(x)"),
    "prelu": Layer("F.prelu(x, a)", lambda s: (_constant(s[1]),)),
    "softmax": Layer("x.softmax(-1)"),
    "channel_softmax": Layer("x.softmax(1)"),
    "max_pool": Layer("F.max_pool2d(x, 2)", ranks=[4]),
    "ceil_max_pool": Layer("F.max_pool2d(x, 3, 2, 1, ceil_mode=True)", ranks=[4]),
    "avg_pool": Layer("F.avg_pool2d(x, 2, 1)", ranks=[4]),
    "global_pool": Layer("x.mean((2, 3), keepdim=True)", ranks=[4]),
    "channel_max": Layer("x.max(1, keepdim=True).values"),
    "upsample": Layer("F.interpolate(x, scale_factor=2, mode='bilinear')", ranks=[4]),
    "pad": Layer("F.pad(x, (1, 2, 0, 1))"),
    "value_pad": Layer("F.pad(x, (1, 1), value=0.5)"),
    "channel_pad": Layer("F.pad(x, (0, 0, 0, 0, 1, 1))", ranks=[4]),
    "permute": Layer("x.permute(0, 2, 3, 1)", ranks=[4]),
    "transpose": Layer("x.transpose(-1, -2)"),
    "reshape": Layer("x.reshape(x.shape[0], x.shape[2], x.shape[1], -1)", ranks=[4]),
    "flatten": Layer("x.flatten(-2)", ranks=[3, 4, 5]),
    "unsqueeze": Layer("x.unsqueeze(-1)", ranks=[2, 3, 4]),
    "channel_slice": Layer("x[:, 1:3]"),
    "slice": Layer("x[..., 1:]"),
    "channel_cat": Layer("torch.cat([x, -x], 1)"),
    "cat": Layer("torch.cat([x, x.abs()], -1)"),
    "add_row": Layer("x + a", lambda s: (_constant(s[-1]),)),
    "add_whole": Layer("x + a", lambda s: (_constant(1, *s[1:]),)),
    "scale_channels": Layer("x * a", lambda s: (_constant(s[1], *[1] * (len(s) - 2)),)),
    "sub_scalar": Layer("x - 0.5"),
    "divide": Layer("x / a", lambda s: (W(s[-2], 1).uniform(0.5, 2),)),
    "maximum": Layer("torch.maximum(x, a)", lambda s: (_constant(*s[-2:]),)),
    "clone": Layer("x.clone()"),
    "contiguous": Layer("x.clone(memory_format=torch.contiguous_format)"),
    "channels_last": Layer("x.clone(memory_format=torch.channels_last)", ranks=[4]),
}


@functools.cache
def shape_after(name: str, shape: Shape) -> Shape | None:
    """None if the layer cannot take that shape, or leaves nothing."""
    layer = LAYERS[name]
    if len(shape) not in layer.ranks:
        return None
    weights = [torch.zeros(weight.sizes()) for weight in layer.weights(shape)]
    try:
        result = layer.function(torch.zeros(shape), *weights)
    except (RuntimeError, ValueError):
        return None
    return tuple(result.shape) if result.numel() else None
