"""Cases for the passes of XNNPACK's quantizer and delegate."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.operands import W, X
from edge_cts.conformance.suites.pipelines.spec import Pass, PassCase, norm_statistics

_pass = partial(Pass, "xnnpack", at="fp32")
_IMAGE, _KERNEL = X(2, 4, 5, 6), W(4, 4, 3, 3)


def _norm(x: Tensor, statistics: list[Tensor]) -> Tensor:
    mean, variance, weight, bias = statistics
    return F.batch_norm(x, mean, variance, weight, bias)


def _with_source(result: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    return result, source


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, mask)


def _recognizing() -> Iterator[PassCase]:
    p = _pass("_convert_scalars_to_attrs")
    yield p.fires("add_and_mul", lambda x: x * 0.1 + 3, X(3, 4), at="int8")
    yield p.outside("div", lambda x: x / 3, X(3, 4), at="int8")

    p = _pass("RewriteFp16SiluPass", since="1.6")
    yield p.fires("silu", F.silu, X(3, 4), at="fp16")
    yield p.outside("float32", F.silu, X(3, 4))

    p = _pass("XNNPACKRemoveCloneOpsTransform")
    yield p.fires("between_operators", lambda x: x.sigmoid().clone().abs(), X(3, 4))
    yield p.outside("input_to_output", torch.clone, X(3, 4))

    p = _pass("DimOrderOpsRevertPass")
    yield p.fires("channels_last", lambda x, w: F.conv2d(x.to(memory_format=torch.channels_last), w), _IMAGE, _KERNEL)
    yield p.outside("permute", lambda x: x.permute(0, 2, 3, 1).abs(), _IMAGE)

    p = _pass("ConvertToUpsampleBilinear2d")
    yield p.fires("double", F.interpolate, _IMAGE, scale_factor=2, mode="bilinear", flow="whole")
    yield p.outside("nearest", F.interpolate, _IMAGE, scale_factor=2, mode="nearest", flow="whole")

    p = _pass("ConvertToLinearPass")
    yield p.fires("with_bias", F.linear, X(3, 4), W(5, 4), W(5), flow="whole")
    yield p.fires("rank3_without_bias", F.linear, X(2, 3, 4), W(4, 4), flow="whole")
    yield p.outside("addmm", lambda x, w, b: torch.addmm(b, x, w), X(3, 4), W(4, 4), W(4), flow="whole")

    p = _pass("ConvertToSDPAPass")
    heads = X(2, 3, 4, 5)
    yield p.fires("masked", _attention, heads, heads, heads, X(4, 4), flow="alone")
    yield p.outside("unmasked", _attention, heads, heads, heads, flow="alone")

    p = _pass("PropagateCustomMetaPass")
    yield p.fires("quantized", F.linear, X(3, 4), W(5, 4), at="int8")
    yield p.outside("float", F.linear, X(3, 4), W(5, 4))

    p = _pass("ConstPropPass")
    yield p.fires("made_constant", lambda x: x + torch.full((4,), 0.5).exp(), X(3, 4), flow="whole")
    yield p.outside("weight", lambda x, w: x + w.exp(), X(3, 4), W(4))


def _fusing() -> Iterator[PassCase]:
    def conv_norm(x: Tensor, w: Tensor, statistics: list[Tensor]) -> Tensor:
        return _norm(F.conv2d(x, w), statistics)

    def linear_norm(x: Tensor, w: Tensor, statistics: list[Tensor]) -> Tensor:
        return _norm(F.linear(x, w), statistics)

    def deconv_norm(x: Tensor, w: Tensor, statistics: list[Tensor], groups: int) -> Tensor:
        return _norm(F.conv_transpose2d(x, w, groups=groups), statistics)

    def shared(x: Tensor, w: Tensor, first: list[Tensor], second: list[Tensor]) -> tuple[Tensor, Tensor]:
        return conv_norm(x, w, first), conv_norm(-x, w, second)

    p = _pass("FuseBatchNormPass")
    yield p.fires("conv", conv_norm, _IMAGE, _KERNEL, norm_statistics(), at="fp32 fp16")
    yield p.fires("linear", linear_norm, X(3, 5), W(4, 5), norm_statistics())
    yield p.fires("deconv", deconv_norm, _IMAGE, W(4, 3, 2, 2), norm_statistics(3), 1)
    yield p.fires("grouped_deconv", deconv_norm, _IMAGE, W(4, 2, 2, 2), norm_statistics(), 2)
    yield p.fires("shared_weight", shared, _IMAGE, _KERNEL, norm_statistics(), norm_statistics())
    yield p.outside("other_axis", linear_norm, X(2, 4, 5), W(4, 5), norm_statistics())
    yield p.outside(
        "second_reader",
        lambda x, w, s: _with_source(_norm(y := F.conv2d(x, w), s), y),
        _IMAGE,
        _KERNEL,
        norm_statistics(),
    )

    p = _pass("DecomposeBatchNorm")
    yield p.fires("image", _norm, _IMAGE, norm_statistics(), at="fp32 fp16")
    yield p.fires("sequence", _norm, X(2, 4, 7), norm_statistics())
    yield p.fires("twice", lambda x, s, t: _norm(_norm(x, s), t), _IMAGE, norm_statistics(), norm_statistics())
    yield p.outside("already_folded", conv_norm, _IMAGE, _KERNEL, norm_statistics())

    p = _pass("FuseActivationPass")
    yield p.fires("conv_relu", lambda x, w: F.conv2d(x, w).relu(), _IMAGE, _KERNEL)
    yield p.fires("add_hardtanh", lambda x, y: F.hardtanh(x + y, -0.5, 0.75), X(3, 4), X(3, 4))
    yield p.fires("stacked", lambda x, w: F.hardtanh(F.conv2d(x, w)).relu(), _IMAGE, _KERNEL)
    yield p.outside("div", lambda x, y: (x / y).relu(), X(3, 4), X(3, 4).uniform(1, 2))
    yield p.outside("second_reader", lambda x, y: _with_source((z := x + y).relu(), z), X(3, 4), X(3, 4))


def _reshaping() -> Iterator[PassCase]:
    p = _pass("DecomposeConcatenate")
    yield p.fires("six", lambda xs: torch.cat(xs, 1), [X(2, 3)] * 6, at="fp32 int8")
    yield p.fires("eleven", lambda xs: torch.cat(xs, -1), [X(2, 3)] * 11)
    yield p.outside("five", lambda xs: torch.cat(xs, 1), [X(2, 3)] * 5)

    p = _pass("RemoveGetItemPass")
    yield p.fires("max_pool", F.max_pool2d, _IMAGE, 2, flow="whole")
    yield p.fires("max_values", lambda x: x.max(2, keepdim=True).values, _IMAGE)
    yield p.outside("max_with_indices", lambda x: x.max(2, keepdim=True), _IMAGE, flow="whole")

    p = _pass("InsertPadQDQPass")
    yield p.fires("same_padding", F.conv2d, _IMAGE, W(4, 4, 2, 2), padding="same", at="int8")
    yield p.outside("float", F.conv2d, _IMAGE, W(4, 4, 2, 2), padding="same")

    p = _pass("Conv1dUnsqueezePass")
    yield p.fires("strided", F.conv1d, X(2, 4, 9), W(3, 4, 3), W(3), stride=2, padding=1, at="fp32 int8")
    yield p.fires("shared_weight", lambda x, w: F.conv1d(F.conv1d(x, w), w), X(2, 4, 9), W(4, 4, 3))
    yield p.outside("one_column", F.conv2d, X(2, 4, 9, 1), W(3, 4, 3, 1))

    p = _pass("PReLUReshapePass")
    yield p.fires("one_slope", torch.ops.aten._prelu_kernel, _IMAGE, W(1, 1, 1, 1), flow="alone")
    yield p.outside("slope_a_channel", torch.ops.aten._prelu_kernel, _IMAGE, W(1, 4, 1, 1), flow="alone")
    yield p.outside("not_decomposed", F.prelu, _IMAGE, W(1))

    p = _pass("ChannelsLastTaggedReshapePass")
    yield p.fires("conv", F.conv2d, _IMAGE, _KERNEL, at="fp32 int8 int8-dynamic")
    yield p.fires("residual", lambda x, w: F.conv2d(x, w, padding=1) + x, _IMAGE, _KERNEL)
    yield p.fires("cat_and_slice", lambda x, w: torch.cat([x, F.conv2d(x, w, padding=1)], 1)[:, 1:], _IMAGE, _KERNEL)
    yield p.fires("linear", lambda x, w, v: F.linear(F.conv2d(x, w), v), _IMAGE, _KERNEL, W(3, 4))
    yield p.fires("channels_last_input", F.conv2d, _IMAGE.channels_last(), _KERNEL)
    yield p.fires("softmax", lambda x, w: F.conv2d(x, w).softmax(-1), _IMAGE, _KERNEL)
    yield p.outside("elementwise", lambda x: x.sigmoid() * x, _IMAGE)
    yield p.outside("unbatched_pool", F.max_pool2d, X(4, 6, 6), 2)

    def there_and_back(x: Tensor, w: Tensor) -> Tensor:
        return F.conv2d(
            F.conv2d(x, w).to(memory_format=torch.channels_last).to(memory_format=torch.contiguous_format), w
        )

    p = _pass("RemoveRedundantCopyPass")
    yield p.fires("there_and_back", there_and_back, _IMAGE, _KERNEL)
    yield p.outside("needed_copies", F.conv2d, _IMAGE, _KERNEL)


def cases() -> Iterator[PassCase]:
    for group in (_recognizing, _fusing, _reshaping):
        yield from group()
