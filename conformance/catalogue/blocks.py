"""The blocks that real models are made of."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.operands import CALLS, Dynamic, Operand, State, W, X, case


def inverted_residual(x: Tensor, expand: Tensor, depthwise: Tensor, project: Tensor) -> Tensor:
    hidden = F.relu6(F.conv2d(F.relu6(F.conv2d(x, expand)), depthwise, padding=1, groups=depthwise.shape[0]))
    return x + F.conv2d(hidden, project)


def squeeze_excite(x: Tensor, squeeze: Tensor, excite: Tensor) -> Tensor:
    return x * F.conv2d(F.conv2d(F.adaptive_avg_pool2d(x, 1), squeeze).relu(), excite).sigmoid()


def feed_forward(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return x + F.linear(F.gelu(F.linear(x, up)), down)


def gated_feed_forward(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).type_as(x) * weight


def rotary(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return torch.softmax(q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5 + mask, -1) @ v


def cached_attention(x: Tensor, position: Tensor, projections: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    q, k, v = F.linear(x, projections).view(1, 1, 6, 8).transpose(1, 2).chunk(3, 1)
    keys[:, :, position] = k
    values[:, :, position] = v
    return (q @ keys.transpose(-1, -2) * 8**-0.5).softmax(-1) @ values


def unet_level(x: Tensor, down: Tensor, up: Tensor) -> Tensor:
    low = F.conv2d(F.max_pool2d(x, 2), down, padding=1).relu()
    return F.conv2d(torch.cat([x, F.interpolate(low, scale_factor=2, mode="bilinear")], 1), up, padding=1)


def classifier(x: Tensor, kernel: Tensor, head: Tensor) -> Tensor:
    return F.linear(F.adaptive_avg_pool2d(F.conv2d(x, kernel).relu(), 1).flatten(1), head).softmax(-1)


def patches(x: Tensor, kernel: Tensor, token: Tensor, positions: Tensor) -> Tensor:
    return torch.cat([token, F.conv2d(x, kernel, stride=4).flatten(2).transpose(1, 2)], 1) + positions


def _module(make: Callable[[], nn.Module], operands: tuple[Operand, ...], rng: np.random.Generator) -> Model:
    module = make().eval().requires_grad_(False)
    for parameter in module.parameters():
        parameter.copy_(W(*parameter.shape).tensor(rng))
    return Model(module, [tuple(operand.tensor(rng) for operand in operands) for _ in range(CALLS)])


def _of_module(name: str, make: Callable[[], nn.Module], *operands: Operand, subject: str = "") -> Case:
    return Case(f"block/{name}", functools.partial(_module, make, operands), tuple(subject.split()))


def _encoder_layer(width: int, heads: int) -> Callable[[], nn.Module]:
    return lambda: nn.TransformerEncoderLayer(width, heads, 2 * width, batch_first=True)


def _modules() -> Iterator[Case]:
    for variant, batch in (("", 2), ("-batch_one", 1)):
        yield _of_module(f"lstm{variant}", lambda: nn.LSTM(4, 6, batch_first=True), X(batch, 3, 4))
        both_ways = _of_module(
            f"lstm_bidirectional{variant}", lambda: nn.LSTM(4, 6, bidirectional=True), X(2, batch, 4)
        )
        yield dataclasses.replace(both_ways, core=batch > 1)
        yield _of_module(f"gru{variant}", lambda: nn.GRU(4, 6), X(3, batch, 4))
        yield _of_module(f"encoder_layer{variant}", _encoder_layer(16, 2), X(batch, 5, 16), subject="linear")
    yield _of_module("encoder_layer-one_token", _encoder_layer(16, 2), X(1, 1, 16), subject="linear")


def _at_real_widths() -> Iterator[Case]:
    expanding = X(1, 48, 7, 7), W(288, 48, 1, 1), W(288, 1, 3, 3), W(48, 288, 1, 1)
    yield case("block/inverted_residual-extent_wide", inverted_residual, *expanding)
    yield case("block/squeeze_excite-extent_wide", squeeze_excite, X(1, 672, 5, 5), W(28, 672, 1, 1), W(672, 28, 1, 1))
    gated = X(1, 1, 96), W(352, 96), W(352, 96), W(96, 352)
    yield case("block/gated-extent_wide", gated_feed_forward, *gated, subject="linear")
    yield case("block/rms_norm-extent_wide", rms_norm, X(1, 2, 4096).normal(0, 300), W(4096), subject="mul")
    heads = X(1, 2, 67, 64), X(1, 2, 131, 64), X(1, 2, 131, 64)
    yield case("block/attention-extent_wide", attention, *heads, X(67, 131), subject="matmul")
    yield _of_module("lstm-extent_wide", lambda: nn.LSTM(40, 131), X(2, 1, 40))


def cases() -> Iterator[Case]:
    batch, length = Dynamic("batch", (3, 5, 2)), Dynamic("length", (6, 9, 4))
    for name, image in (
        ("plain", X(2, 8, 6, 6)),
        ("channels_last", X(2, 8, 6, 6).channels_last()),
        ("dynamic1", X(batch, 8, 6, 6)),
        ("batch_one", X(1, 8, 6, 6)),
    ):
        yield case(
            f"block/inverted_residual-{name}", inverted_residual, image, W(24, 8, 1, 1), W(24, 1, 3, 3), W(8, 24, 1, 1)
        )
        yield case(f"block/squeeze_excite-{name}", squeeze_excite, image, W(2, 8, 1, 1), W(8, 2, 1, 1))
        yield case(f"block/unet_level-{name}", unet_level, image, W(4, 8, 3, 3), W(4, 12, 3, 3), subject="conv2d")
        yield case(f"block/classifier-{name}", classifier, image, W(6, 8, 3, 3), W(5, 6), subject="conv2d linear")
    for name, tokens in (
        ("plain", X(2, 5, 16)),
        ("dynamic1", X(2, length, 16)),
        ("dynamic2", X(batch, length, 16)),
        ("batch_one", X(1, 5, 16)),
    ):
        yield case(f"block/feed_forward-{name}", feed_forward, tokens, W(32, 16), W(16, 32), subject="linear")
        yield case(f"block/gated-{name}", gated_feed_forward, tokens, W(32, 16), W(32, 16), W(16, 32), subject="linear")
        yield case(f"block/rms_norm-{name}", rms_norm, tokens, W(16), subject="mul")
        yield case(f"block/rotary-{name}", rotary, tokens, X(16), subject="mul add")
    heads = X(2, 3, 5, 8)
    yield case("block/attention", attention, heads, heads, heads, X(5, 5), subject="matmul")
    heads = X(1, 3, 5, 8)
    yield case("block/attention-batch_one", attention, heads, heads, heads, X(5, 5), subject="matmul")
    yield case("block/patches", patches, X(1, 3, 8, 8), W(6, 3, 4, 4), W(1, 1, 6), W(1, 5, 6), subject="conv2d")
    cache = State(1, 2, 6, 8)
    yield case(
        "block/kv_cache", cached_attention, X(1, 1, 16), X(1).integers(0, 6), W(48, 16), cache, cache, subject="linear"
    )
    yield from _modules()
    yield from (dataclasses.replace(each, core=False) for each in _at_real_widths())
