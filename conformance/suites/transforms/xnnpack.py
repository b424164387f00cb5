"""The passes of XNNPACK's quantizer and delegate."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.operands import Dynamic, State, W, X, case
from edge_cts.conformance.suites.transforms.edge import IDENTITIES, SCALARS
from edge_cts.conformance.suites.transforms.progress import fewer, fewer_channels_first, fewer_where, more
from edge_cts.conformance.suites.transforms.rows import Noted, Pass, Reference, Table
from edge_cts.conformance.suites.transforms.shared import (
    BIAS,
    IMAGE,
    KERNEL,
    LAYOUT_CASES,
    MATRIX,
    conv,
    integer_weight,
    per_channel,
    qdq,
    statistics,
)
from edge_cts.reference.invariants import layouts, provenance
from edge_cts.reference.transforms.activation_fusion import ACTIVATIONS, CLAMPING_OPERATORS, fuse_activations
from edge_cts.reference.transforms.attention import recognize_attention
from edge_cts.reference.transforms.batch_norm_decomposition import decompose_batch_norms
from edge_cts.reference.transforms.batch_norm_folding import fold_batch_norms
from edge_cts.reference.transforms.batch_norms import BATCH_NORMS
from edge_cts.reference.transforms.bilinear import recognize_bilinear
from edge_cts.reference.transforms.clones import remove_clones
from edge_cts.reference.transforms.concatenation import CONCATENATIONS, MAX_OPERANDS, split_concatenations
from edge_cts.reference.transforms.conv1d import conv1d_as_conv2d
from edge_cts.reference.transforms.decompositions import decompose
from edge_cts.reference.transforms.encodings import dequantized_from, quantizes_to
from edge_cts.reference.transforms.layout import CHANNELS_LAST_OPERATORS, propagate_channels_last
from edge_cts.reference.transforms.linear import recognize_linear
from edge_cts.reference.transforms.nodes import CONVOLUTIONS, arguments, calls, is_folded, operand, rank, traced
from edge_cts.reference.transforms.prelu import reshape_prelu
from edge_cts.reference.transforms.quantized_padding import quantize_padding
from edge_cts.reference.transforms.redundant_copies import is_layout_copy, remove_redundant_copies
from edge_cts.reference.transforms.unread_indices import WITH_INDICES, drop_unread_indices

BATCH, LENGTH = Dynamic("batch", (2, 3, 4)), Dynamic("length", (6, 5, 9))
SEQUENCE, FILTER, WIDE_IMAGE, INTEGER_KERNEL = X(2, 4, 9), W(4, 4, 3), IMAGE.normal(0, 4), integer_weight(4, 4, 3, 3)
STATS, NO_AFFINE = statistics(), statistics(affine=False)
HEADS, QKV = X(2, 3, 4, 5), (X(2, 2, 3, 4), X(2, 2, 5, 4), X(2, 2, 5, 4))
ROW_MASKED = X(3, 5).exactly([*[0.0] * 5, *[-math.inf] * 5, 0, 1, -math.inf, 0, -1])
TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_TRANSFORMED = "with_xnnpacks_transforms"
_SCALING = f"{BATCH_NORMS} {CONVOLUTIONS} linear mul"  # what a batch norm that is not folded may have become
norm, attention, permute = F.batch_norm, F.scaled_dot_product_attention, torch.permute_copy


def _is_unfused(node: Node) -> bool:
    if not calls(node, ACTIVATIONS):
        return False
    producer = operand(node)  # A mark counts only where a backend could honour it.
    return not (is_folded(node) and calls(producer, CLAMPING_OPERATORS) and len(producer.users) == 1)


def _joins_too_many(node: Node) -> bool:
    return calls(node, CONCATENATIONS) and len(arguments(node)["tensors"]) > MAX_OPERANDS


def _is_conv1d(node: Node) -> bool:
    return calls(node, CONVOLUTIONS) and rank(arguments(node)["weight"]) == 3


def _shares_a_slope(node: Node) -> bool:
    return calls(node, "prelu _prelu_kernel") and traced(arguments(node)["weight"]).numel() == 1


def _pads_floats(node: Node) -> bool:
    padding_integers = calls(node, "pad constant_pad_nd") and dequantized_from(operand(node))
    return bool(padding_integers) and not all(map(quantizes_to, node.users))


def _norm_after(layer: Any, **settings: Any) -> Any:
    return lambda x, weights, s: norm(layer(x, *weights, **settings), *s)


def _two_conv_norms(x: Tensor, weight: Tensor, first: Any, second: Any) -> tuple[Tensor, Tensor]:
    return norm(F.conv2d(x, weight), *first), norm(F.conv2d(-x, weight), *second)


def _one_layer_two_norms(x: Tensor, y: Tensor, weight: Tensor, first: Any, second: Any) -> Tensor:
    return norm(conv(x, weight), *first) + norm(conv(y, weight), *second)


def _norm_then_update(x: Tensor, weight: Tensor, statistics: Any) -> Tensor:
    y = norm(conv(x, weight), *statistics)
    weight.add_(1)
    return y


def _linear_module(rng: np.random.Generator) -> Model:
    """The real pass looks for the name of nn.Linear."""
    model = case("linear", F.linear, X(2, 5, 4), W(3, 4), W(3)).build(rng)
    layer = torch.nn.Linear(4, 3, device="meta")
    layer.weight, layer.bias = model.module.parameters()
    return Model(torch.nn.Sequential(layer), model.inputs)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, axis: int = -1) -> Tensor:
    scores = q @ k.transpose(-2, -1) / 3
    return (scores if mask is None else scores + mask).softmax(axis) @ v


def _interpolate(x: Tensor, scale: float, corners: bool = False, shift: float = 0.0) -> Tensor:
    """Bilinear upsampling as gathers, one axis after the other. With a shift it is something else."""
    for axis in (2, 3):
        size = x.shape[axis]
        steps = torch.arange(int(size * scale))
        points = steps * ((size - 1) / (len(steps) - 1)) if corners else (steps + 0.5) / scale - 0.5
        points = (points + shift).clamp(0, size - 1)
        low = points.long()
        share = (points - low).reshape(-1, *[1] * (3 - axis))
        x = x.index_select(axis, low) * (1 - share) + x.index_select(axis, (low + 1).clamp(max=size - 1)) * share
    return x


def _gather_and_resize(x: Tensor, rows: Tensor) -> Tensor:
    return F.interpolate(x[:, :, rows], scale_factor=2, mode="bilinear")


def _pad_then_conv(x: Tensor, w: Any, value: float = 0) -> Tensor:
    return qdq(F.conv2d(F.pad(qdq(x), (0, 1, 0, 1), value=value), per_channel(w)), 1 / 8)


def _last(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.channels_last, copy=True)


def _first(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.contiguous_format, copy=True)


def _there_and_back(x: Tensor, w: Tensor) -> Tensor:
    return F.conv2d(F.conv2d(x, w).to(memory_format=torch.channels_last).to(memory_format=torch.contiguous_format), w)


PASSES: Table = {
    Pass("_convert_scalars_to_attrs", SCALARS): [
        Noted(case("fires/add_and_mul", lambda x: x * 0.1 + 3, X(3, 4)), at="int8"),
        Noted(case("outside/div", lambda x: x / 3, X(3, 4)), at="int8"),
    ],
    Pass("RewriteFp16SiluPass", Reference("silu", partial(decompose, families=["silu"]), fewer("silu")), since="1.6"): [
        Noted(case("fires/silu", F.silu, X(3, 4)), at="fp16"),
        case("outside/float32", F.silu, X(3, 4)),
    ],
    Pass("RemoveNoopExpandCopyPass", IDENTITIES): [
        Noted(case(name, lambda x, sizes: x.sin().expand(sizes).abs(), X(*shape), sizes), script=_TRANSFORMED)
        for name, shape, sizes in [
            ("fires/same_shape", (3, 4), (3, -1)),
            ("outside/new_axis", (3, 4), (1, 3, 4)),
            ("outside/repeated_row", (1, 4), (3, 4)),
        ]
    ],
    Pass("XNNPACKRemoveCloneOpsTransform", Reference("clones", remove_clones, fewer("clone"))): [
        case("fires/between_operators", lambda x: x.sigmoid().clone().abs(), X(3, 4)),
        case("outside/input_to_output", torch.clone, X(3, 4)),
        case("between", lambda x: x.abs().clone().neg(), IMAGE),
        case("returned", lambda x: x.abs().clone(), IMAGE),
        Noted(case("returned_with_source", lambda x: ((y := x.abs()), y.clone()), IMAGE), sites=0),
        case("returned_twice", lambda x: ((y := x.abs()).clone(), y.clone()), IMAGE),
        Noted(case("returned_input", lambda x: (x.clone(), x.abs()), IMAGE), sites=0),
        Noted(case("new_layout", lambda x: x.abs().clone(memory_format=torch.channels_last), IMAGE), sites=0),
    ],
    Pass("DimOrderOpsRevertPass", invariant=layouts.layouts_are_memory_formats): [
        case("fires/channels_last", lambda x, w: F.conv2d(x.to(memory_format=torch.channels_last), w), IMAGE, KERNEL),
        case("outside/permute", lambda x: x.permute(0, 2, 3, 1).abs(), IMAGE),
    ],
    Pass(
        "ConvertToUpsampleBilinear2d",
        Reference("bilinear", recognize_bilinear, more("upsample_bilinear2d")),
        unreachable="it makes its patterns by lowering `interpolate`, which `to_edge` no longer decomposes. So "
        "each pattern is the one operator that the pass would make, and a match of that is skipped",
    ): [
        Noted(case("outside/double", F.interpolate, IMAGE, scale_factor=2, mode="bilinear"), flow="whole"),
        Noted(case("outside/nearest", F.interpolate, IMAGE, scale_factor=2, mode="nearest"), flow="whole"),
        Noted(case("outside/beside_a_gather", _gather_and_resize, IMAGE, X(3).integers(0, 5)), flow="whole"),
        case("doubled", _interpolate, IMAGE, 2),
        case("corners", _interpolate, IMAGE, 2, corners=True),
        case("uneven_scale", _interpolate, IMAGE, 1.7),
        Noted(case("shifted", _interpolate, IMAGE, 2, shift=0.01), sites=0),
        Noted(case("whole", F.interpolate, IMAGE, scale_factor=1.7, mode="bilinear"), sites=0),
    ],
    Pass("ConvertToLinearPass", Reference("linear", recognize_linear, more("linear"), flow="decomposed")): [
        Noted(case("fires/with_bias", F.linear, X(3, 4), W(5, 4), W(5)), flow="whole"),
        Noted(case("fires/rank3_without_bias", F.linear, X(2, 3, 4), W(4, 4)), flow="whole"),
        Noted(case("outside/addmm", lambda x, w, b: torch.addmm(b, x, w), X(3, 4), W(4, 4), W(4)), flow="whole"),
        case("addmm", lambda b, x, w: torch.addmm(b, x, w.t()), W(3), MATRIX, W(3, 4)),
        case("addmm_untransposed", torch.addmm, BIAS, MATRIX, W(4, 4)),
        case("mm_then_add", lambda x, w, b: b + x.mm(w.t()), MATRIX, W(4, 4), BIAS),
        Noted(case("rank3", lambda x, w, b: x @ w.t() + b, X(2, 5, 4), W(3, 4), W(3)), decomposed=True),
        Noted(case("alpha", lambda b, x, w: torch.addmm(b, x, w.t(), alpha=2), BIAS, MATRIX, W(4, 4)), sites=0),
        Noted(case("beta", lambda b, x, w: torch.addmm(b, x, w.t(), beta=3), BIAS, MATRIX, W(4, 4)), sites=0),
        Noted(case("column_bias", lambda b, x, w: torch.addmm(b, x, w.t()), W(4, 1), X(4, 4), W(4, 4)), sites=0),
        Noted(case("two_inputs", lambda x, y: x.mm(y).abs(), MATRIX, X(4, 3)), sites=0),
        Noted(Case("module", _linear_module), decomposed=True),
    ],
    Pass("ConvertToSDPAPass", Reference("attention", recognize_attention, more("scaled_dot_product_attention"))): [
        Noted(case("fires/masked", attention, HEADS, HEADS, HEADS, X(4, 4)), flow="alone"),
        Noted(case("outside/unmasked", attention, HEADS, HEADS, HEADS, None), flow="alone"),
        Noted(case("decomposed", attention, *QKV, X(3, 5)), decomposed=True),
        Noted(case("row_masked", attention, *QKV, ROW_MASKED, scale=0.25), decomposed=True),
        case("written_out", _attend, *QKV),
        Noted(case("constant_mask", _attend, *QKV, W(3, 5)), decomposed=True),
        Noted(case("plain_softmax_row_masked", _attend, *QKV, ROW_MASKED), sites=0),
        Noted(case("over_the_queries", _attend, *QKV, axis=-2), sites=0),
    ],
    Pass("PropagateCustomMetaPass", invariant=provenance.quantization_has_its_sources_notes): [
        Noted(case("fires/quantized", F.linear, X(3, 4), W(5, 4)), at="int8"),
        case("outside/float", F.linear, X(3, 4), W(5, 4)),
    ],
    Pass("ConstPropPass", specified_by="edge_cts.reference.constant_propagation"): [
        Noted(case("fires/made_constant", lambda x: x + torch.full((4,), 0.5).exp(), X(3, 4)), flow="whole"),
        case("outside/weight", lambda x, w: x + w.exp(), X(3, 4), W(4)),
    ],
    Pass("FuseBatchNormPass", Reference("batch_norm_folding", fold_batch_norms, fewer(_SCALING))): [
        Noted(case("fires/conv", _norm_after(F.conv2d), IMAGE, [KERNEL], STATS), at="fp32 fp16"),
        case("fires/linear", _norm_after(F.linear), X(3, 5), [W(4, 5)], STATS),
        case("fires/deconv", _norm_after(F.conv_transpose2d, groups=1), IMAGE, [W(4, 3, 2, 2)], statistics(3)),
        case("fires/grouped_deconv", _norm_after(F.conv_transpose2d, groups=2), IMAGE, [W(4, 2, 2, 2)], STATS),
        case("fires/shared_weight", _two_conv_norms, IMAGE, KERNEL, STATS, STATS),
        case("outside/other_axis", _norm_after(F.linear), X(2, 4, 5), [W(4, 5)], STATS),
        case("outside/second_reader", lambda x, w, s: (norm(y := F.conv2d(x, w), *s), y), IMAGE, KERNEL, STATS),
        case("conv", _norm_after(conv), IMAGE, [KERNEL, BIAS], STATS, level="smoke"),
        Noted(case("no_bias_no_affine", _norm_after(conv), IMAGE, [KERNEL], NO_AFFINE), decomposed=True),
        case(
            "large_eps",
            lambda x, w, s: norm(conv(x, w), s[0], s[1], eps=0.5, weight=s[2], bias=s[3]),
            IMAGE,
            KERNEL,
            STATS,
        ),
        case("conv1d_grouped", _norm_after(F.conv1d, groups=2), X(2, 4, 7), [W(4, 2, 3), BIAS], STATS),
        case("deconv", _norm_after(F.conv_transpose2d), IMAGE, [W(4, 3, 2, 2), W(3)], statistics(3)),
        case("grouped_deconv", _norm_after(F.conv_transpose2d, groups=2), IMAGE, [W(4, 2, 2, 2), BIAS], STATS),
        case("linear", _norm_after(F.linear), X(5, 3), [W(4, 3), BIAS], STATS),
        Noted(case("linear_rank3", _norm_after(F.linear), X(2, 4, 3), [W(4, 3), BIAS], STATS), sites=0),
        Noted(case("linear_rank4", _norm_after(F.linear), IMAGE, [W(3, 6), W(3)], STATS), sites=0),
        Noted(case("twice", lambda x, w, s, t: norm(norm(conv(x, w), *s), *t), IMAGE, KERNEL, STATS, STATS), sites=2),
        Noted(case("shared_weight", _one_layer_two_norms, IMAGE, IMAGE, KERNEL, STATS, STATS), sites=2),
        case("weight_also_read", lambda x, w, s: (norm(conv(x, w), *s), conv(x.relu(), w)), IMAGE, KERNEL, STATS),
        Noted(case("conv_also_read", lambda x, w, s: norm(y := conv(x, w), *s) + y, IMAGE, KERNEL, STATS), sites=0),
        Noted(case("relu_between", lambda x, w, s: norm(conv(x, w).relu(), *s), IMAGE, KERNEL, STATS), sites=0),
        Noted(case("updated_weight", _norm_then_update, IMAGE, State(4, 4, 3, 3), STATS), sites=0),
    ],
    Pass("DecomposeBatchNorm", Reference("batch_norm_decomposition", decompose_batch_norms, fewer(BATCH_NORMS))): [
        Noted(case("fires/image", norm, IMAGE, *STATS), at="fp32 fp16"),
        case("fires/sequence", norm, X(2, 4, 7), *STATS),
        case("fires/twice", lambda x, s, t: norm(norm(x, *s), *t), IMAGE, STATS, STATS),
        case("outside/already_folded", _norm_after(F.conv2d), IMAGE, [KERNEL], STATS),
        case("image", norm, IMAGE, *STATS, eps=0.25),
        Noted(case("matrix", norm, X(5, 4), *STATS), decomposed=True),
        case("two_dynamic_sizes", norm, X(BATCH, 4, LENGTH), *STATS),
        case("volume", norm, X(2, 4, 2, 3, 2), *STATS),
        Noted(case("twice", lambda x, s, t: norm(norm(x, *s), *t), IMAGE, STATS, STATS), sites=2),
        Noted(
            case("two_without_affine", lambda x, s, t: norm(norm(x, *s).abs(), *t), IMAGE, NO_AFFINE, NO_AFFINE),
            sites=2,
        ),
        Noted(case("input_statistics", lambda x, s: norm(x, *s).abs(), IMAGE, [X(4), *STATS[1:]]), sites=0),
        Noted(case("batch_statistics", lambda x: norm(x, None, None, training=True).abs(), IMAGE), sites=0),
    ],
    Pass("FuseActivationPass", Reference("activation_fusion", fuse_activations, fewer_where(_is_unfused))): [
        case("fires/conv_relu", lambda x, w: F.conv2d(x, w).relu(), IMAGE, KERNEL, level="smoke"),
        case("fires/add_hardtanh", lambda x, y: F.hardtanh(x + y, -0.5, 0.75), X(3, 4), X(3, 4)),
        case("fires/stacked", lambda x, w: F.hardtanh(F.conv2d(x, w)).relu(), IMAGE, KERNEL),
        case("outside/div", lambda x, y: (x / y).relu(), X(3, 4), X(3, 4).uniform(1, 2)),
        case("outside/second_reader", lambda x, y: ((z := x + y).relu(), z), X(3, 4), X(3, 4)),
        case("conv_relu", lambda x, w: conv(x, w).relu(), IMAGE, KERNEL),
        case("linear_hardtanh", lambda x, w: F.hardtanh(F.linear(x, w), -0.5, 0.25), X(5, 3), W(4, 3)),
        case("add_relu6", lambda x, y: F.relu6(x + y), WIDE_IMAGE, WIDE_IMAGE),
        case("sub_default_bounds", lambda x, y: F.hardtanh(x - y), IMAGE, IMAGE),
        case("mul_in_place", lambda x, y: (x * y).relu_(), IMAGE, IMAGE),
        case("clamp", lambda x, y: (x + y).clamp(max=0.5), IMAGE, IMAGE),
        Noted(case("hardtanh_relu", lambda x, w: F.hardtanh(conv(x, w)).relu(), IMAGE, KERNEL), sites=2),
        Noted(case("disjoint_bounds", lambda x, y: F.hardtanh((x + y).relu(), -2, -1), IMAGE, IMAGE), sites=2),
        Noted(case("also_read", lambda x, w: ((y := conv(x, w)).relu(), y), IMAGE, KERNEL), sites=0),
        Noted(case("after_abs", lambda x: F.hardtanh(x.abs()), IMAGE), sites=0),
    ],
    Pass("DecomposeConcatenate", Reference("concatenation", split_concatenations, fewer_where(_joins_too_many))): [
        Noted(case("fires/six", lambda xs: torch.cat(xs, 1), [X(2, 3)] * 6), at="fp32 int8"),
        case("fires/eleven", lambda xs: torch.cat(xs, -1), [X(2, 3)] * 11),
        case("outside/five", lambda xs: torch.cat(xs, 1), [X(2, 3)] * 5),
        Noted(case("five", torch.cat, [X(2, 3)] * 5), sites=0),
        case("six", torch.cat, [X(2, width) for width in range(1, 7)], -1),
        case("twenty_seven", lambda x, y: torch.cat([x, y, y] * 9), X(1, 3), X(2, 3)),
        case("quantized", lambda xs: qdq(torch.cat([qdq(x) for x in xs], 1)), [X(2, 3)] * 7),
        case("first_is_coarser", lambda x, xs: qdq(torch.cat([qdq(x, 1), *map(qdq, xs)])), X(2, 3), [X(2, 3)] * 5),
    ],
    Pass(
        "RemoveGetItemPass",
        Reference("unread_indices", drop_unread_indices, fewer_where(lambda node: node.target in WITH_INDICES)),
    ): [
        Noted(case("fires/max_pool", F.max_pool2d, IMAGE, 2), flow="whole"),
        case("fires/max_values", lambda x: x.max(2, keepdim=True).values, IMAGE),
        Noted(case("outside/max_with_indices", lambda x: x.max(2, keepdim=True), IMAGE), flow="whole"),
    ],
    Pass("InsertPadQDQPass", Reference("quantized_padding", quantize_padding, fewer_where(_pads_floats))): [
        Noted(case("fires/same_padding", F.conv2d, IMAGE, W(4, 4, 2, 2), padding="same"), at="int8"),
        case("outside/float", F.conv2d, IMAGE, W(4, 4, 2, 2), padding="same"),
        case("before_conv", _pad_then_conv, IMAGE, INTEGER_KERNEL),
        case("after_conv", lambda x, w: F.pad(qdq(conv(qdq(x), per_channel(w))), (1, 1)), IMAGE, INTEGER_KERNEL),
        case("value_on_the_grid", _pad_then_conv, IMAGE, INTEGER_KERNEL, 0.5),
        Noted(case("value_off_the_grid", lambda x: F.pad(qdq(x), (1, 1), value=0.3), IMAGE), sites=0),
        Noted(case("quantized_already", lambda x: qdq(F.pad(qdq(x), (1, 1))), IMAGE), sites=0),
        Noted(case("float", lambda x: F.pad(x, (1, 1)), IMAGE), sites=0),
    ],
    Pass("Conv1dUnsqueezePass", Reference("conv1d", conv1d_as_conv2d, fewer_where(_is_conv1d))): [
        Noted(case("fires/strided", F.conv1d, X(2, 4, 9), W(3, 4, 3), W(3), stride=2, padding=1), at="fp32 int8"),
        case("fires/shared_weight", lambda x, w: F.conv1d(F.conv1d(x, w), w), X(2, 4, 9), W(4, 4, 3)),
        case("outside/one_column", F.conv2d, X(2, 4, 9, 1), W(3, 4, 3, 1)),
        case("geometry", F.conv1d, SEQUENCE, W(6, 2, 3), W(6), stride=2, padding=3, dilation=2, groups=2),
        case("same", F.conv1d, SEQUENCE, FILTER, padding="same"),
        Noted(
            case("transposed", F.conv_transpose1d, SEQUENCE, FILTER, BIAS, stride=2, padding=1, output_padding=1),
            decomposed=True,
        ),
        case("two_dynamic_sizes", F.conv1d, X(BATCH, 4, LENGTH), FILTER),
        Noted(case("shared_weight", lambda x, w: F.conv1d(F.conv1d(x, w), w), SEQUENCE, FILTER), sites=2),
        case("weight_also_added", lambda x, w: F.conv1d(x, w) + w, X(4, 4, 5), FILTER),
        case("quantized", lambda x, w: qdq(F.conv1d(qdq(x), per_channel(w)), 1 / 8), SEQUENCE, integer_weight(4, 4, 3)),
        Noted(case("conv2d", conv, IMAGE, KERNEL), sites=0),
    ],
    Pass("PReLUReshapePass", Reference("prelu", reshape_prelu, fewer_where(_shares_a_slope))): [
        Noted(case("fires/one_slope", torch.ops.aten._prelu_kernel, IMAGE, W(1, 1, 1, 1)), flow="alone"),
        Noted(case("outside/slope_a_channel", torch.ops.aten._prelu_kernel, IMAGE, W(1, 4, 1, 1)), flow="alone"),
        case("outside/not_decomposed", F.prelu, IMAGE, W(1)),
        case("one_slope", F.prelu, IMAGE, W(1)),
        case("matrix", F.prelu, X(5, 3), W(1)),
        case("slope_also_read", lambda x, w: F.prelu(x, w) * w, IMAGE, W(1)),
        Noted(case("per_channel", F.prelu, X(2, 4, 3, 4), W(4)), sites=0),
        Noted(case("input_slope", lambda x, w: F.prelu(x, w).abs(), IMAGE, X(1)), sites=0),
    ],
    Pass(
        "ChannelsLastTaggedReshapePass",
        Reference("channels_last", propagate_channels_last, fewer_channels_first(CHANNELS_LAST_OPERATORS)),
    ): [
        Noted(case("fires/conv", F.conv2d, IMAGE, KERNEL), at="fp32 int8 int8-dynamic"),
        case("fires/residual", lambda x, w: F.conv2d(x, w, padding=1) + x, IMAGE, KERNEL),
        case("fires/cat_and_slice", lambda x, w: torch.cat([x, F.conv2d(x, w, padding=1)], 1)[:, 1:], IMAGE, KERNEL),
        case("fires/linear", lambda x, w, v: F.linear(F.conv2d(x, w), v), IMAGE, KERNEL, W(3, 4)),
        case("fires/channels_last_input", F.conv2d, IMAGE.channels_last(), KERNEL),
        case("fires/softmax", lambda x, w: F.conv2d(x, w).softmax(-1), IMAGE, KERNEL),
        case("outside/elementwise", lambda x: x.sigmoid() * x, IMAGE),
        case("outside/unbatched_pool", F.max_pool2d, X(4, 6, 6), 2),
        *LAYOUT_CASES,
        Noted(case("channels_last_input", conv, IMAGE.channels_last(), KERNEL), copies=0),
        Noted(case("channels_last_weight", conv, IMAGE, KERNEL.channels_last()), copies=2),
        Noted(case("pool_without_batch", F.avg_pool2d, X(4, 6, 6), 2), sites=0),
        Noted(case("prelu_matrix", F.prelu, X(5, 3), W(3)), sites=0),
        Noted(case("quantized", lambda x, w: qdq(conv(qdq(x), per_channel(w))), IMAGE, INTEGER_KERNEL), copies=2),
    ],
    Pass(
        "RemoveRedundantCopyPass", Reference("redundant_copies", remove_redundant_copies, fewer_where(is_layout_copy))
    ): [
        case("fires/there_and_back", _there_and_back, IMAGE, KERNEL),
        case("outside/needed_copies", F.conv2d, IMAGE, KERNEL),
        Noted(case("there_and_back", lambda x: _first(_last(x.abs())).neg(), IMAGE), sites=2),
        case("twice", lambda x: _last(_last(x.abs())).neg(), IMAGE),
        case("middle_also_read", lambda x: (_first(y := _last(x.abs())).neg(), y.neg()), IMAGE),
        Noted(
            case("inverse_permutations", lambda x: permute(permute(x.abs(), TO_LAST), TO_FIRST).neg(), IMAGE), sites=2
        ),
        case("repeated_permutation", lambda x: permute(permute(x, TO_LAST), TO_LAST), X(3, 3, 3, 3)),
        Noted(case("quantized", lambda x: qdq(_first(qdq(_last(qdq(x))))), IMAGE), sites=2),
        Noted(case("requantized", lambda x: qdq(_first(qdq(_last(qdq(x)), 1 / 2))), IMAGE), sites=0),
        Noted(case("needed", lambda x: _last(x.abs()).neg(), IMAGE), sites=0),
    ],
}
