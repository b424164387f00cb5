"""QNN's passes over types, shapes and layout, in one table with those over quantization and patterns."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional as F

from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.transforms import qnn_quantization, qnn_recognition
from edge_cts.conformance.suites.transforms.progress import (
    fewer,
    fewer_channels_first,
    fewer_where,
    more,
    own_operators,
)
from edge_cts.conformance.suites.transforms.qnn_quantization import varies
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
from edge_cts.reference.invariants.convolutions import convolutions_are_canonical
from edge_cts.reference.invariants.distinct_handles import handles_are_distinct
from edge_cts.reference.transforms.batch_norm_folding import fold_batch_norms
from edge_cts.reference.transforms.batch_norms import BATCH_NORMS
from edge_cts.reference.transforms.casts import fuse_casts, is_cast
from edge_cts.reference.transforms.convolution_forms import canonicalize_convolutions, is_dilated_and_transposed
from edge_cts.reference.transforms.identities import is_identity, remove_identities
from edge_cts.reference.transforms.int32 import is_int64, narrow_int64
from edge_cts.reference.transforms.layout import LAYOUT_OPERATORS, transform_layout
from edge_cts.reference.transforms.linear_convolution import linear_as_conv2d
from edge_cts.reference.transforms.nodes import CONVOLUTIONS, arguments, calls, name_of, operand, rank
from edge_cts.reference.transforms.ranks import (
    broadcast_operands,
    equalize_ranks,
    flatten_linear_inputs,
    keep_selected_axis,
)
from edge_cts.reference.transforms.redundant_copies import remove_redundant_copies
from edge_cts.reference.transforms.reshapes import fuse_reshapes, is_reshape

SEQUENCE, IDS, INTEGER_WEIGHT, STATS = X(2, 4, 8), X(6).integers(0, 5), integer_weight(3, 4), statistics()


def _readers_of_int64(program: ExportedProgram) -> int:
    computing = [node for node in own_operators(program) if name_of(node) and not calls(node, "to _to_copy")]
    return sum(any(is_int64(x) and varies(x, program) for x in node.all_input_nodes) for node in computing)


def _reads_a_cast(node: Node) -> bool:
    return any(map(is_cast, node.all_input_nodes)) and calls(node, "to _to_copy gather")


def _foreign_convolutions(program: ExportedProgram) -> int:
    convolutions = [node for node in own_operators(program) if calls(node, CONVOLUTIONS)]
    return sum((rank(arguments(node)["weight"]) == 3) + is_dilated_and_transposed(node) for node in convolutions)


def _broadcasts_axes(node: Node) -> bool:
    return bool(broadcast_operands(node))


def _is_batched_linear(node: Node) -> bool:
    return calls(node, "linear") and rank(node) > 2


def _selects_an_element(node: Node) -> bool:
    return calls(node, "select select_copy") and rank(node) == 0


def _permutes_a_permutation(node: Node) -> bool:
    return calls(node, "permute_copy") and calls(operand(node), "permute_copy")


def _permuted_for_two(x: Tensor) -> list[Tensor]:
    y = torch.permute_copy(x, (0, 2, 3, 1))
    return [torch.permute_copy(y, order).abs() for order in ((0, 3, 1, 2), (1, 0, -1, 2))]


def _quantized_deconv(x: Tensor, integers: Tensor) -> Tensor:
    return qdq(F.conv_transpose2d(qdq(x), quantized.dequantize_per_tensor(integers, 1 / 64, 5, *INT8), dilation=2))


def _conv_norm(x: Tensor, w: Tensor, statistics: list[Tensor], conv: Callable[..., Tensor] = F.conv2d) -> Tensor:
    mean, variance, weight, bias = statistics
    return F.batch_norm(conv(x, w), mean, variance, weight, bias, eps=0.1)


def _two_norms(x: Tensor, w: Tensor, first: list[Tensor], second: list[Tensor]) -> tuple[Tensor, Tensor]:
    return _conv_norm(x, w, first), _conv_norm(-x, w, second)


PASSES: Table = {
    **qnn_quantization.PASSES,
    **qnn_recognition.PASSES,
    Pass("I64toI32", Reference("int32", narrow_int64, _readers_of_int64)): [
        case("fires/embedding", F.embedding, X(2, 3).integers(0, 5), W(5, 4)),
        # The real pass casts these to int32 and straight back.
        Noted(case("fires/argmax", torch.argmax, SMALL, 1), sites=0),
        Noted(case("fires/gather", torch.gather, SMALL, 1, X(3, 2).integers(0, 4)), sites=0),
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
    Pass("FuseConsecutiveCast", Reference("casts", fuse_casts, fewer_where(_reads_a_cast), in_delegate=True)): [
        case("fires/widening", lambda x: x.to(torch.int32).to(torch.float32) * 2, SMALL.integers(0, 9, torch.uint8)),
        case("fires/widened_index", torch.gather, SMALL, 1, X(3, 2).integers(0, 4)),
        case("outside/through_integers", lambda x: x.to(torch.int32).to(torch.float32) * 2, SMALL.normal(0, 5)),
        case("outside/one_cast", lambda x: x.to(torch.float32) * 2, SMALL.integers(0, 9, torch.int32)),
        case("mask", lambda x: (x > 0).int().float() * x, SMALL),
    ],
    Pass(
        "CanonicalizeConv",
        Reference("convolution_forms", canonicalize_convolutions, _foreign_convolutions),
        invariant=convolutions_are_canonical,
    ): [
        case("fires/conv1d", F.conv1d, SEQUENCE, W(3, 4, 3), W(3), stride=2, padding=1),
        case("fires/dilated_deconv", F.conv_transpose2d, IMAGE, W(4, 3, 2, 2), dilation=2),
        case("fires/output_padding", F.conv_transpose2d, IMAGE, W(4, 3, 2, 2), dilation=2, output_padding=1),
        case("fires/zero_point", _quantized_deconv, IMAGE, W(4, 3, 2, 2).integers(-20, 21, torch.int8)),
        case("fires/input_weight", F.conv1d, SEQUENCE, X(3, 4, 3)),
        case("outside/dilated_conv", F.conv2d, IMAGE, W(3, 4, 2, 2), dilation=2),
        case("outside/one_element_stride", F.conv2d, IMAGE, KERNEL, stride=[2]),
        Noted(case("dilated_deconv1d", F.conv_transpose1d, SEQUENCE, W(4, 3, 3), W(6), 2, 1, 1, 2, 3), sites=2),
    ],
    Pass("FuseBatchNormWithConv", Reference("conv_batch_norm", fold_batch_norms, fewer(BATCH_NORMS)), since="1.6"): [
        case("fires/conv", _conv_norm, IMAGE, KERNEL, STATS),
        case("fires/conv1d", _conv_norm, SEQUENCE, W(4, 4, 3), STATS, F.conv1d),
        case("fires/shared_weight", _two_norms, IMAGE, KERNEL, STATS, STATS),
        case("outside/deconv", _conv_norm, IMAGE, KERNEL, STATS, F.conv_transpose2d),
        case("outside/second_reader", lambda x, w, s: (F.batch_norm(y := F.conv2d(x, w), *s), y), IMAGE, KERNEL, STATS),
    ],
    Pass("FuseConsecutiveReshape", Reference("reshapes", fuse_reshapes, fewer_where(is_reshape)), since="1.6"): [
        Noted(case("fires/two_views", lambda x: x.view(8, 30).view(4, 60).abs(), IMAGE), at="fp16 int8"),
        case("outside/parted", lambda x: x.view(8, 30).abs().view(4, 60), IMAGE),
        Noted(case("of_a_transpose", lambda x: x.t().reshape(2, 6).view(12).view(6, 2).abs(), SMALL), sites=2),
    ],
    Pass("ExpandBroadcastTensorShape", Reference("ranks", equalize_ranks, fewer_where(_broadcasts_axes))): [
        Noted(case("fires/lower_rank", torch.mul, IMAGE, X(5, 1)), at="fp16 int8"),
        case("outside/same_rank", torch.mul, IMAGE, X(1, 1, 5, 1)),
        Noted(case("also_returned", lambda x, y, w: (x * (z := y.abs()) + w, z), IMAGE, X(6), W(5, 1)), sites=2),
        Noted(case("double_without_axes", torch.mul, SMALL, X().of(torch.float64)), sites=0),
    ],
    Pass("FixedLinearKeepDim", Reference("linear_rows", flatten_linear_inputs, fewer_where(_is_batched_linear))): [
        Noted(case("fires/rank3", F.linear, SEQUENCE, W(5, 8), W(5)), at="fp16 int8"),
        case("outside/rank2", F.linear, SMALL, W(5, 4), W(5)),
        case("outside/vector_weight", F.linear, IMAGE, W(6)),
        case("transposed_input", lambda x, w: F.linear(x.mT, w), IMAGE, W(3, 5)),
    ],
    Pass("Remove0DTensor", Reference("selected_axis", keep_selected_axis, fewer_where(_selects_an_element))): [
        case("fires/only_element", lambda x, s: x * s[0], SMALL, X(1)),
        case("outside/one_of_several", lambda x, s: x * s[1], SMALL, X(4)),
        case("outside/returned", lambda s: s[0] * 2, X(1)),
        case("outside/row", lambda x: x * x[1], SMALL),
        case("last_element", lambda x, s: x - s[-1], SMALL, X(1)),
    ],
    Pass("RemoveRedundancy", Reference("identities", remove_identities, fewer_where(is_identity))): [
        case("fires/clone_and_expand", lambda x: x.clone().sin().expand(3, 4).abs(), SMALL),
        case("outside/real_expand", lambda x: x.expand(2, 3, 4).abs(), SMALL),
        case("outside/repeat_adds_an_axis", lambda x: x.repeat(1, 1, 1).abs(), SMALL),
        Noted(case("repeat_and_copy", lambda x: x.repeat(1, 1).to(torch.float32, copy=True).abs(), SMALL), sites=2),
    ],
    Pass("ResolveDebugHandle", invariant=handles_are_distinct): [
        case("fires/written_out", lambda x: x.tan().topk(2), SMALL),
        case("outside/renumbered", lambda x: x.clone().sin().abs(), SMALL),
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
    Pass(
        "FuseConsecutiveTranspose",
        Reference("transposes", remove_redundant_copies, fewer_where(_permutes_a_permutation), in_delegate=True),
    ): [
        case("fires/two_permutes", lambda x: x.permute(0, 2, 3, 1).permute(1, 0, 3, 2).abs(), IMAGE),
        case("fires/with_the_layouts", lambda x, w: F.conv2d(x, w).permute(0, 3, 1, 2), IMAGE, KERNEL),
        case("outside/parted", lambda x: x.permute(0, 2, 3, 1).abs().permute(1, 0, 3, 2), IMAGE),
        Noted(case("two_readers", _permuted_for_two, IMAGE), sites=2),
    ],
    Pass(
        "ConvertLinearToConv2d",
        Reference("linear_as_conv2d", linear_as_conv2d, more("conv2d convolution"), flow="linear_as_conv2d"),
    ): [
        Noted(case("fires/rank3", F.linear, SEQUENCE, W(5, 8), W(5)), flow="linear_as_conv2d"),
        Noted(case("outside/matmul", torch.matmul, SEQUENCE, W(8, 5)), flow="linear_as_conv2d"),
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
