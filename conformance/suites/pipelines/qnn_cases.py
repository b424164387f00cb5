"""Cases for QNN's passes over quantization, types, shapes and layout."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.operands import W, X
from edge_cts.conformance.suites.pipelines.spec import Pass, PassCase, norm_statistics

_pass = partial(Pass, "qnn", at="fp16")
_X, _IMAGE, _KERNEL, _SEQUENCE = X(3, 4), X(2, 4, 5, 6), W(4, 4, 3, 3), X(2, 4, 8)


def _quantized_weight(x: Tensor, integers: Tensor) -> Tensor:
    return F.linear(x, torch.ops.quantized_decomposed.dequantize_per_tensor(integers, 0.01, 0, -127, 127, torch.int8))


def _requantized(x: Tensor, scale: float) -> Tensor:
    def rounded(x: Tensor, scale: float) -> Tensor:
        ops, parameters = torch.ops.quantized_decomposed, (scale, 128, 0, 255, torch.uint8)
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *parameters), *parameters)  # type: ignore[no-any-return]

    return rounded(rounded(rounded(rounded(x, 0.03).abs(), 0.03), scale).neg(), scale)


def _conv_norm(x: Tensor, w: Tensor, statistics: list[Tensor], conv: Callable[..., Tensor] = F.conv2d) -> Tensor:
    mean, variance, weight, bias = statistics
    return F.batch_norm(conv(x, w), mean, variance, weight, bias, eps=0.1)


def _two_norms(x: Tensor, w: Tensor, first: list[Tensor], second: list[Tensor]) -> tuple[Tensor, Tensor]:
    return _conv_norm(x, w, first), _conv_norm(-x, w, second)


def _quantization() -> Iterator[PassCase]:
    p = _pass("AnnotateQuantAttrs", at="int8")
    yield p.fires("conv", F.conv2d, _IMAGE, _KERNEL, W(4), at="int8 16a4w")
    yield p.outside("float", F.conv2d, _IMAGE, _KERNEL, at="fp16")

    p = _pass("AnnotateAvgPool1D", at="int8")
    yield p.fires("avg_pool1d", F.avg_pool1d, _SEQUENCE, 2)
    yield p.outside("avg_pool2d", F.avg_pool2d, _IMAGE, 2)

    p = _pass("AnnotateGetAttr", at="int8")
    yield p.fires("conv1d", F.conv1d, _SEQUENCE, W(3, 4, 3))
    yield p.outside("float", F.conv1d, _SEQUENCE, W(3, 4, 3), at="fp16")

    p = _pass("AnnotateStack", at="int8")
    yield p.fires("stack", lambda x, y: torch.stack([x, y], 1), _X, _X)
    yield p.outside("cat", lambda x, y: torch.cat([x, y], 1), _X, _X)

    p = _pass("AnnotateUnbind", at="int8")
    yield p.fires("unbind", torch.unbind, _X)
    yield p.outside("split", torch.split, _X, 1)

    p = _pass("FoldQDQ", at="int8")
    yield p.fires("conv_relu", lambda x, w, b: F.conv2d(x, w, b).relu(), _IMAGE, _KERNEL, W(4), at="int8 16a8w")
    yield p.outside("float", F.relu, _X, at="fp16")

    p = _pass("InsertIOQDQ", at="int8")
    yield p.fires("input_read_twice", lambda x, y: (x * y, x + y), _X, _X)
    yield p.outside("float", F.relu, _X, at="fp16")

    p = _pass("InsertRequantize")
    yield p.fires("other_scale", _requantized, _X, 0.11)
    yield p.outside("same_scale", _requantized, _X, 0.03)

    p = _pass("InsertCastForFpActQuantizedWeight")
    yield p.fires("linear", _quantized_weight, _X, W(5, 4).integers(-127, 127, torch.int8))
    yield p.outside("float_weight", F.linear, _X, W(5, 4))


def _types_and_shapes() -> Iterator[PassCase]:
    p = _pass("I64toI32")
    yield p.fires("embedding", F.embedding, X(2, 3).integers(0, 5), W(5, 4))
    yield p.fires("argmax", torch.argmax, _X, 1)
    yield p.fires("gather", torch.gather, _X, 1, X(3, 2).integers(0, 4))
    yield p.outside("int32", torch.add, _X.integers(-9, 9, torch.int32), _X.integers(-9, 9, torch.int32))

    p = _pass("FuseConsecutiveCast")
    yield p.fires("widening", lambda x: x.to(torch.int32).to(torch.float32) * 2, _X.integers(0, 9, torch.uint8))
    yield p.outside("through_integers", lambda x: x.to(torch.int32).to(torch.float32) * 2, _X.normal(0, 5))
    yield p.outside("one_cast", lambda x: x.to(torch.float32) * 2, _X.integers(0, 9, torch.int32))

    p = _pass("CanonicalizeConv")
    yield p.fires("conv1d", F.conv1d, _SEQUENCE, W(3, 4, 3), W(3), stride=2, padding=1)
    yield p.fires("dilated_deconv", F.conv_transpose2d, _IMAGE, W(4, 3, 2, 2), dilation=2)
    yield p.outside("dilated_conv", F.conv2d, _IMAGE, W(3, 4, 2, 2), dilation=2)
    yield p.outside("one_element_stride", F.conv2d, _IMAGE, _KERNEL, stride=[2])

    p = _pass("FuseBatchNormWithConv", since="1.6")
    yield p.fires("conv", _conv_norm, _IMAGE, _KERNEL, norm_statistics())
    yield p.fires("conv1d", _conv_norm, _SEQUENCE, W(4, 4, 3), norm_statistics(), F.conv1d)
    yield p.fires("shared_weight", _two_norms, _IMAGE, _KERNEL, norm_statistics(), norm_statistics())
    yield p.outside("deconv", _conv_norm, _IMAGE, _KERNEL, norm_statistics(), F.conv_transpose2d)
    yield p.outside(
        "second_reader", lambda x, w, s: (F.batch_norm(y := F.conv2d(x, w), *s), y), _IMAGE, _KERNEL, norm_statistics()
    )

    p = _pass("FuseConsecutiveReshape", since="1.6")
    yield p.fires("two_views", lambda x: x.view(8, 30).view(4, 60).abs(), _IMAGE, at="fp16 int8")
    yield p.outside("parted", lambda x: x.view(8, 30).abs().view(4, 60), _IMAGE)

    p = _pass("ExpandBroadcastTensorShape")
    yield p.fires("lower_rank", torch.mul, _IMAGE, X(5, 1), at="fp16 int8")
    yield p.outside("same_rank", torch.mul, _IMAGE, X(1, 1, 5, 1))

    p = _pass("FixedLinearKeepDim")
    yield p.fires("rank3", F.linear, _SEQUENCE, W(5, 8), W(5), at="fp16 int8")
    yield p.outside("rank2", F.linear, _X, W(5, 4), W(5))

    p = _pass("Remove0DTensor")
    yield p.fires("only_element", lambda x, s: x * s[0], _X, X(1))
    yield p.outside("one_of_several", lambda x, s: x * s[1], _X, X(4))
    yield p.outside("row", lambda x: x * x[1], _X)

    p = _pass("RemoveRedundancy")
    yield p.fires("clone_and_expand", lambda x: x.clone().sin().expand(3, 4).abs(), _X)
    yield p.outside("real_expand", lambda x: x.expand(2, 3, 4).abs(), _X)

    p = _pass("ResolveDebugHandle")
    yield p.fires("renumbered", lambda x: x.clone().sin().abs(), _X)
    yield p.outside("numbered_already", lambda x: x.sin().abs(), _X)


def _layout() -> Iterator[PassCase]:
    p = _pass("LayoutTransform")
    yield p.fires("residual", lambda x, w: F.conv2d(x, w, padding=1) + x, _IMAGE, _KERNEL, at="fp16 int8")
    yield p.fires("cat_and_mean", lambda x, w: torch.cat([x, F.conv2d(x, w, padding=1)], 1).mean(2), _IMAGE, _KERNEL)
    yield p.fires("constant", lambda x, w, c: F.conv2d(x, w) * c, _IMAGE, _KERNEL, W(1, 4, 3, 1))
    yield p.fires("repeat", lambda x, w: F.conv2d(x, w).repeat(1, 2, 1, 1), _IMAGE, _KERNEL)
    yield p.fires("after_layer_norm", lambda x, w, g: F.conv2d(F.layer_norm(x, [6], g, g), w), _IMAGE, _KERNEL, W(6))
    yield p.fires("max_over_channels", lambda x, w: F.conv2d(x, w).max(1, keepdim=True).values, _IMAGE, _KERNEL)
    yield p.outside("softmax_over_the_last_axis", F.softmax, _IMAGE, -1)

    p = _pass("FuseConsecutiveTranspose")
    yield p.fires("two_permutes", lambda x: x.permute(0, 2, 3, 1).permute(1, 0, 3, 2).abs(), _IMAGE)
    yield p.fires("with_the_layouts", lambda x, w: F.conv2d(x, w).permute(0, 3, 1, 2), _IMAGE, _KERNEL)
    yield p.outside("parted", lambda x: x.permute(0, 2, 3, 1).abs().permute(1, 0, 3, 2), _IMAGE)


def cases() -> Iterator[PassCase]:
    for group in (_quantization, _types_and_shapes, _layout):
        yield from group()
