"""QNN's passes over quantization, types, shapes and layout."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional as F

from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.transforms.progress import fewer_channels_first, more, own_operators
from edge_cts.conformance.suites.transforms.rows import Noted, Pass, Reference, Table
from edge_cts.conformance.suites.transforms.shared import (
    BIAS,
    IMAGE,
    INT8,
    KERNEL,
    LAYOUT_CASES,
    MATRIX,
    SMALL,
    integer_weight,
    per_channel,
    qdq,
    quantized,
    statistics,
)
from edge_cts.reference.transforms.int32 import is_int64, narrow_int64
from edge_cts.reference.transforms.layout import LAYOUT_OPERATORS, transform_layout
from edge_cts.reference.transforms.linear_convolution import linear_as_conv2d
from edge_cts.reference.transforms.nodes import calls, is_folded, name_of, operand
from edge_cts.reference.transforms.quantization_folding import DEQUANTIZES, QUANTIZES, fold_quantization

SEQUENCE, IDS, INTEGER_WEIGHT, STATS = X(2, 4, 8), X(6).integers(0, 5), integer_weight(3, 4), statistics()


def _varies(node: Node, program: ExportedProgram) -> bool:
    """Builders convert a constant as they store it, so that is no work for a pass."""
    return node.op != "placeholder" or node.name in program.graph_signature.user_inputs


def _readers_of_int64(program: ExportedProgram) -> int:
    computing = [node for node in own_operators(program) if name_of(node) and not calls(node, "to _to_copy")]
    return sum(any(is_int64(x) and _varies(x, program) for x in node.all_input_nodes) for node in computing)


def _unfolded(program: ExportedProgram) -> int:
    conversions = [node for node in own_operators(program) if calls(node, f"{QUANTIZES} {DEQUANTIZES}")]
    return sum(_varies(operand(node), program) and not _is_encoding(node) for node in conversions)


def _is_encoding(node: Node) -> bool:
    """A mark counts only where a backend could honour it."""
    source = operand(node)
    if calls(node, DEQUANTIZES):
        return is_folded(node) and calls(source, QUANTIZES) and _is_encoding(source)
    only_one = len(source.users) == 1 and not (is_folded(source) and calls(source, DEQUANTIZES))
    return is_folded(node) and only_one and all(calls(user, DEQUANTIZES) for user in node.users)


def _quantized_weight(x: Tensor, integers: Tensor) -> Tensor:
    return F.linear(x, quantized.dequantize_per_tensor(integers, 0.01, 0, -127, 127, torch.int8))


def _requantized(x: Tensor, scale: float) -> Tensor:
    def rounded(x: Tensor, scale: float) -> Tensor:
        return qdq(x, scale, 128, (0, 255, torch.uint8))

    return rounded(rounded(rounded(rounded(x, 0.03).abs(), 0.03), scale).neg(), scale)


def _conv_norm(x: Tensor, w: Tensor, statistics: list[Tensor], conv: Callable[..., Tensor] = F.conv2d) -> Tensor:
    mean, variance, weight, bias = statistics
    return F.batch_norm(conv(x, w), mean, variance, weight, bias, eps=0.1)


def _two_norms(x: Tensor, w: Tensor, first: list[Tensor], second: list[Tensor]) -> tuple[Tensor, Tensor]:
    return _conv_norm(x, w, first), _conv_norm(-x, w, second)


PASSES: Table = {
    Pass("AnnotateQuantAttrs", at="int8"): [
        Noted(case("fires/conv", F.conv2d, IMAGE, KERNEL, W(4)), at="int8 16a4w"),
        Noted(case("outside/float", F.conv2d, IMAGE, KERNEL), at="fp16"),
    ],
    Pass("AnnotateAvgPool1D", at="int8"): [
        case("fires/avg_pool1d", F.avg_pool1d, SEQUENCE, 2),
        case("outside/avg_pool2d", F.avg_pool2d, IMAGE, 2),
    ],
    Pass("AnnotateGetAttr", at="int8"): [
        case("fires/conv1d", F.conv1d, SEQUENCE, W(3, 4, 3)),
        Noted(case("outside/float", F.conv1d, SEQUENCE, W(3, 4, 3)), at="fp16"),
    ],
    Pass("AnnotateStack", at="int8"): [
        case("fires/stack", lambda x, y: torch.stack([x, y], 1), SMALL, SMALL),
        case("outside/cat", lambda x, y: torch.cat([x, y], 1), SMALL, SMALL),
    ],
    Pass("AnnotateUnbind", at="int8"): [
        case("fires/unbind", torch.unbind, SMALL),
        case("outside/split", torch.split, SMALL, 1),
    ],
    Pass(
        "FoldQDQ", Reference("quantization_folding", fold_quantization, _unfolded, from_export=True), runs_again=True
    ): [
        Noted(case("fires/conv_relu", lambda x, w, b: F.conv2d(x, w, b).relu(), IMAGE, KERNEL, W(4)), at="int8 16a8w"),
        case("outside/float", F.relu, SMALL),
        Noted(
            case("linear", lambda x, w: qdq(F.linear(qdq(x), per_channel(w)), 1 / 8), MATRIX, INTEGER_WEIGHT), sites=4
        ),
        Noted(case("two_readers", lambda x: qdq((y := qdq(x)).abs(), 1 / 4) + qdq(y.neg(), 1 / 8), MATRIX), sites=6),
        Noted(case("requantized", lambda x: qdq(qdq(x.abs()), 1 / 2).neg(), MATRIX), sites=4),
        Noted(case("two_encodings", lambda x: qdq(y := x.abs(), 1 / 2).neg() + qdq(y).relu(), MATRIX), sites=4),
        Noted(case("float_reader", lambda x: (qdq(y := x.abs(), 1 / 2).neg(), y.sqrt()), MATRIX), sites=2),
        Noted(
            case("integers_returned", lambda x: quantized.quantize_per_tensor(x.abs(), 0.125, 0, *INT8), MATRIX),
            sites=0,
        ),
    ],
    Pass("InsertIOQDQ", at="int8"): [
        case("fires/input_read_twice", lambda x, y: (x * y, x + y), SMALL, SMALL),
        Noted(case("outside/float", F.relu, SMALL), at="fp16"),
    ],
    Pass("InsertRequantize"): [
        case("fires/other_scale", _requantized, SMALL, 0.11),
        case("outside/same_scale", _requantized, SMALL, 0.03),
    ],
    Pass("InsertCastForFpActQuantizedWeight"): [
        case("fires/linear", _quantized_weight, SMALL, W(5, 4).integers(-127, 127, torch.int8)),
        case("outside/float_weight", F.linear, SMALL, W(5, 4)),
    ],
    Pass("I64toI32", Reference("int32", narrow_int64, _readers_of_int64)): [
        case("fires/embedding", F.embedding, X(2, 3).integers(0, 5), W(5, 4)),
        case("fires/argmax", torch.argmax, SMALL, 1),
        case("fires/gather", torch.gather, SMALL, 1, X(3, 2).integers(0, 4)),
        case("outside/int32", torch.add, SMALL.integers(-9, 9, torch.int32), SMALL.integers(-9, 9, torch.int32)),
        case("embedding", F.embedding, IDS, W(5, 4)),
        Noted(case("argmax_arithmetic", lambda x: x.argmax(1) * 3 + 1, MATRIX), sites=2),
        case("mask_positions", lambda x: (x > 0).long() * 7, MATRIX),
        case("topk_indices", lambda x: x.topk(2)[1] + 1, MATRIX),
        Noted(case("gather", lambda x, i: x.gather(0, i), X(5), IDS), sites=0),
        Noted(case("large_input", lambda i: i + i, X(6).integers(2**33, 2**34)), sites=0),
        Noted(case("large_product", lambda x: x.argmax(1) * 2**30, MATRIX), sites=0),
        Noted(case("embedding_bag", lambda i, w: F.embedding_bag(i, w), X(2, 3).integers(0, 5), W(5, 4)), sites=0),
    ],
    Pass("FuseConsecutiveCast"): [
        case("fires/widening", lambda x: x.to(torch.int32).to(torch.float32) * 2, SMALL.integers(0, 9, torch.uint8)),
        case("outside/through_integers", lambda x: x.to(torch.int32).to(torch.float32) * 2, SMALL.normal(0, 5)),
        case("outside/one_cast", lambda x: x.to(torch.float32) * 2, SMALL.integers(0, 9, torch.int32)),
    ],
    Pass("CanonicalizeConv"): [
        case("fires/conv1d", F.conv1d, SEQUENCE, W(3, 4, 3), W(3), stride=2, padding=1),
        case("fires/dilated_deconv", F.conv_transpose2d, IMAGE, W(4, 3, 2, 2), dilation=2),
        case("outside/dilated_conv", F.conv2d, IMAGE, W(3, 4, 2, 2), dilation=2),
        case("outside/one_element_stride", F.conv2d, IMAGE, KERNEL, stride=[2]),
    ],
    Pass("FuseBatchNormWithConv", since="1.6"): [
        case("fires/conv", _conv_norm, IMAGE, KERNEL, STATS),
        case("fires/conv1d", _conv_norm, SEQUENCE, W(4, 4, 3), STATS, F.conv1d),
        case("fires/shared_weight", _two_norms, IMAGE, KERNEL, STATS, STATS),
        case("outside/deconv", _conv_norm, IMAGE, KERNEL, STATS, F.conv_transpose2d),
        case("outside/second_reader", lambda x, w, s: (F.batch_norm(y := F.conv2d(x, w), *s), y), IMAGE, KERNEL, STATS),
    ],
    Pass("FuseConsecutiveReshape", since="1.6"): [
        Noted(case("fires/two_views", lambda x: x.view(8, 30).view(4, 60).abs(), IMAGE), at="fp16 int8"),
        case("outside/parted", lambda x: x.view(8, 30).abs().view(4, 60), IMAGE),
    ],
    Pass("ExpandBroadcastTensorShape"): [
        Noted(case("fires/lower_rank", torch.mul, IMAGE, X(5, 1)), at="fp16 int8"),
        case("outside/same_rank", torch.mul, IMAGE, X(1, 1, 5, 1)),
    ],
    Pass("FixedLinearKeepDim"): [
        Noted(case("fires/rank3", F.linear, SEQUENCE, W(5, 8), W(5)), at="fp16 int8"),
        case("outside/rank2", F.linear, SMALL, W(5, 4), W(5)),
    ],
    Pass("Remove0DTensor"): [
        case("fires/only_element", lambda x, s: x * s[0], SMALL, X(1)),
        case("outside/one_of_several", lambda x, s: x * s[1], SMALL, X(4)),
        case("outside/row", lambda x: x * x[1], SMALL),
    ],
    Pass("RemoveRedundancy"): [
        case("fires/clone_and_expand", lambda x: x.clone().sin().expand(3, 4).abs(), SMALL),
        case("outside/real_expand", lambda x: x.expand(2, 3, 4).abs(), SMALL),
    ],
    Pass("ResolveDebugHandle"): [
        case("fires/renumbered", lambda x: x.clone().sin().abs(), SMALL),
        case("outside/numbered_already", lambda x: x.sin().abs(), SMALL),
    ],
    Pass(
        "LayoutTransform",
        Reference("layout", transform_layout, fewer_channels_first(LAYOUT_OPERATORS), in_delegate=True),
        runs_again=True,
    ): [
        Noted(case("fires/residual", lambda x, w: F.conv2d(x, w, padding=1) + x, IMAGE, KERNEL), at="fp16 int8"),
        case("fires/cat_and_mean", lambda x, w: torch.cat([x, F.conv2d(x, w, padding=1)], 1).mean(2), IMAGE, KERNEL),
        case("fires/constant", lambda x, w, c: F.conv2d(x, w) * c, IMAGE, KERNEL, W(1, 4, 3, 1)),
        case("fires/repeat", lambda x, w: F.conv2d(x, w).repeat(1, 2, 1, 1), IMAGE, KERNEL),
        case("fires/after_layer_norm", lambda x, w, g: F.conv2d(F.layer_norm(x, [6], g, g), w), IMAGE, KERNEL, W(6)),
        case("fires/max_over_channels", lambda x, w: F.conv2d(x, w).max(1, keepdim=True).values, IMAGE, KERNEL),
        case("outside/softmax_over_the_last_axis", F.softmax, IMAGE, -1),
        *LAYOUT_CASES,
        Noted(case("volume", lambda x, w: F.conv3d(x, w).relu(), X(1, 2, 3, 4, 5), W(3, 2, 2, 2, 2)), copies=2),
        Noted(case("batch_norm_rank3", F.batch_norm, X(2, 4, 7), *STATS), copies=2),
    ],
    Pass("FuseConsecutiveTranspose"): [
        case("fires/two_permutes", lambda x: x.permute(0, 2, 3, 1).permute(1, 0, 3, 2).abs(), IMAGE),
        case("fires/with_the_layouts", lambda x, w: F.conv2d(x, w).permute(0, 3, 1, 2), IMAGE, KERNEL),
        case("outside/parted", lambda x: x.permute(0, 2, 3, 1).abs().permute(1, 0, 3, 2), IMAGE),
    ],
    Pass(
        "ConvertLinearToConv2d",
        Reference("linear_as_conv2d", linear_as_conv2d, more("conv2d convolution"), flow="linear_as_conv2d"),
    ): [
        case("vector", F.linear, X(3), W(4, 3), BIAS),
        case("matrix", F.linear, X(5, 3), W(4, 3), BIAS),
        case("rank3", F.linear, X(2, 5, 3), W(4, 3), BIAS),
        case("rank4", F.linear, X(2, 3, 5, 3), W(4, 3), BIAS),
        case("rank5", F.linear, X(2, 3, 1, 2, 3), W(4, 3), BIAS),
        Noted(case("shared_weight", lambda x, w: F.linear(F.linear(x, w), w), MATRIX, W(4, 4)), sites=2),
        case("input_weight", F.linear, MATRIX, X(3, 4)),
        case("matrix_bias", F.linear, MATRIX, W(3, 4), W(5, 3)),
        case("quantized", lambda x, w: qdq(F.linear(qdq(x), per_channel(w)), 1 / 8), MATRIX, INTEGER_WEIGHT),
        Noted(case("vector_weight", F.linear, MATRIX, W(4)), sites=0),
    ],
}
