"""Cases for XNNPACK's transformations, but for the layouts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.operands import State, W, X
from edge_cts.conformance.suites.transforms.cases.writing import (
    BATCH,
    BIAS,
    IMAGE,
    KERNEL,
    LENGTH,
    TransformCase,
    conv,
    integer_weight,
    per_channel,
    qdq,
    statistics,
    writer,
)

Cases = Iterator[TransformCase]
norm = F.batch_norm


def cases() -> Cases:
    for group in (_folding, _decomposition, _activations, _conv1d, _concatenation, _prelu, _linear, _attention):
        yield from group()
    for group in (_bilinear, _clones, _padding):
        yield from group()


def _folding() -> Cases:
    write, s = writer("batch_norm_folding"), statistics()

    def after(layer: Any, **settings: Any) -> Any:
        return lambda x, weights, s: norm(layer(x, *weights, **settings), *s)

    yield write("conv", after(conv), IMAGE, [KERNEL, BIAS], s)
    yield write("no_bias_no_affine", after(conv), IMAGE, [KERNEL], statistics(affine=False), decomposed=True)
    yield write(
        "large_eps", lambda x, w, s: norm(conv(x, w), s[0], s[1], eps=0.5, weight=s[2], bias=s[3]), IMAGE, KERNEL, s
    )
    yield write("conv1d_grouped", after(F.conv1d, groups=2), X(2, 4, 7), [W(4, 2, 3), BIAS], s)
    yield write("deconv", after(F.conv_transpose2d), IMAGE, [W(4, 3, 2, 2), W(3)], statistics(3))
    yield write("grouped_deconv", after(F.conv_transpose2d, groups=2), IMAGE, [W(4, 2, 2, 2), BIAS], s)
    yield write("linear", after(F.linear), X(5, 3), [W(4, 3), BIAS], s)
    yield write("linear_rank3", after(F.linear), X(2, 4, 3), [W(4, 3), BIAS], s, sites=0)
    yield write("linear_rank4", after(F.linear), IMAGE, [W(3, 6), W(3)], s, sites=0)
    yield write("twice", lambda x, w, s, t: norm(norm(conv(x, w), *s), *t), IMAGE, KERNEL, s, s, sites=2)
    yield write("shared_weight", _one_layer_two_norms, IMAGE, IMAGE, KERNEL, s, s, sites=2)
    yield write("weight_also_read", lambda x, w, s: (norm(conv(x, w), *s), conv(x.relu(), w)), IMAGE, KERNEL, s)
    yield write("conv_also_read", lambda x, w, s: norm(y := conv(x, w), *s) + y, IMAGE, KERNEL, s, sites=0)
    yield write("relu_between", lambda x, w, s: norm(conv(x, w).relu(), *s), IMAGE, KERNEL, s, sites=0)
    yield write("updated_weight", _norm_then_update, IMAGE, State(4, 4, 3, 3), s, sites=0)


def _one_layer_two_norms(x: Tensor, y: Tensor, weight: Tensor, first: Any, second: Any) -> Tensor:
    return norm(conv(x, weight), *first) + norm(conv(y, weight), *second)


def _norm_then_update(x: Tensor, weight: Tensor, statistics: Any) -> Tensor:
    y = norm(conv(x, weight), *statistics)
    weight.add_(1)
    return y


def _decomposition() -> Cases:
    write, s, plain = writer("batch_norm_decomposition"), statistics(), statistics(affine=False)
    yield write("image", norm, IMAGE, *s, eps=0.25)
    yield write("matrix", norm, X(5, 4), *s, decomposed=True)
    yield write("two_dynamic_sizes", norm, X(BATCH, 4, LENGTH), *s)
    yield write("volume", norm, X(2, 4, 2, 3, 2), *s)
    yield write("twice", lambda x, s, t: norm(norm(x, *s), *t), IMAGE, s, s, sites=2)
    yield write("two_without_affine", lambda x, s, t: norm(norm(x, *s).abs(), *t), IMAGE, plain, plain, sites=2)
    yield write("input_statistics", lambda x, s: norm(x, *s).abs(), IMAGE, [X(4), *s[1:]], sites=0)
    yield write("batch_statistics", lambda x: norm(x, None, None, training=True).abs(), IMAGE, sites=0)


def _activations() -> Cases:
    write, wide = writer("activation_fusion"), IMAGE.normal(0, 4)
    yield write("conv_relu", lambda x, w: conv(x, w).relu(), IMAGE, KERNEL)
    yield write("linear_hardtanh", lambda x, w: F.hardtanh(F.linear(x, w), -0.5, 0.25), X(5, 3), W(4, 3))
    yield write("add_relu6", lambda x, y: F.relu6(x + y), wide, wide)
    yield write("sub_default_bounds", lambda x, y: F.hardtanh(x - y), IMAGE, IMAGE)
    yield write("mul_in_place", lambda x, y: (x * y).relu_(), IMAGE, IMAGE)
    yield write("clamp", lambda x, y: (x + y).clamp(max=0.5), IMAGE, IMAGE)
    yield write("hardtanh_relu", lambda x, w: F.hardtanh(conv(x, w)).relu(), IMAGE, KERNEL, sites=2)
    yield write("disjoint_bounds", lambda x, y: F.hardtanh((x + y).relu(), -2, -1), IMAGE, IMAGE, sites=2)
    yield write("also_read", lambda x, w: ((y := conv(x, w)).relu(), y), IMAGE, KERNEL, sites=0)
    yield write("after_abs", lambda x: F.hardtanh(x.abs()), IMAGE, sites=0)


def _conv1d() -> Cases:
    write, x, w = writer("conv1d"), X(2, 4, 9), W(4, 4, 3)
    yield write("geometry", F.conv1d, x, W(6, 2, 3), W(6), stride=2, padding=3, dilation=2, groups=2)
    yield write("same", F.conv1d, x, w, padding="same")
    yield write("transposed", F.conv_transpose1d, x, w, BIAS, stride=2, padding=1, output_padding=1, decomposed=True)
    yield write("two_dynamic_sizes", F.conv1d, X(BATCH, 4, LENGTH), w)
    yield write("shared_weight", lambda x, w: F.conv1d(F.conv1d(x, w), w), x, w, sites=2)
    yield write("weight_also_added", lambda x, w: F.conv1d(x, w) + w, X(4, 4, 5), w)
    yield write("quantized", lambda x, w: qdq(F.conv1d(qdq(x), per_channel(w)), 1 / 8), x, integer_weight(4, 4, 3))
    yield write("conv2d", conv, IMAGE, KERNEL, sites=0)


def _concatenation() -> Cases:
    write = writer("concatenation")
    yield write("five", torch.cat, [X(2, 3)] * 5, sites=0)
    yield write("six", torch.cat, [X(2, width) for width in range(1, 7)], -1)
    yield write("twenty_seven", lambda x, y: torch.cat([x, y, y] * 9), X(1, 3), X(2, 3))
    yield write("quantized", lambda xs: qdq(torch.cat([qdq(x) for x in xs], 1)), [X(2, 3)] * 7)
    yield write("first_is_coarser", lambda x, xs: qdq(torch.cat([qdq(x, 1), *map(qdq, xs)])), X(2, 3), [X(2, 3)] * 5)


def _prelu() -> Cases:
    write = writer("prelu")
    yield write("one_slope", F.prelu, IMAGE, W(1))
    yield write("matrix", F.prelu, X(5, 3), W(1))
    yield write("slope_also_read", lambda x, w: F.prelu(x, w) * w, IMAGE, W(1))
    yield write("per_channel", F.prelu, X(2, 4, 3, 4), W(4), sites=0)
    yield write("input_slope", lambda x, w: F.prelu(x, w).abs(), IMAGE, X(1), sites=0)


def _linear() -> Cases:
    write, x = writer("linear"), X(5, 4)
    yield write("addmm", lambda b, x, w: torch.addmm(b, x, w.t()), W(3), x, W(3, 4))
    yield write("addmm_untransposed", torch.addmm, BIAS, x, W(4, 4))
    yield write("mm_then_add", lambda x, w, b: b + x.mm(w.t()), x, W(4, 4), BIAS)
    yield write("rank3", lambda x, w, b: x @ w.t() + b, X(2, 5, 4), W(3, 4), W(3), decomposed=True)
    yield write("alpha", lambda b, x, w: torch.addmm(b, x, w.t(), alpha=2), BIAS, x, W(4, 4), sites=0)
    yield write("beta", lambda b, x, w: torch.addmm(b, x, w.t(), beta=3), BIAS, x, W(4, 4), sites=0)
    yield write("column_bias", lambda b, x, w: torch.addmm(b, x, w.t()), W(4, 1), X(4, 4), W(4, 4), sites=0)
    yield write("two_inputs", lambda x, y: x.mm(y).abs(), x, X(4, 3), sites=0)
    of_function = write("module", F.linear, X(2, 5, 4), W(3, 4), W(3), decomposed=True)
    yield replace(of_function, case=replace(of_function.case, build=partial(_as_module, of_function.case)))


def _as_module(case: Case, rng: np.random.Generator) -> Model:
    """The real pass looks for the name of nn.Linear."""
    model, layer = case.build(rng), torch.nn.Linear(4, 3, device="meta")
    layer.weight, layer.bias = model.module.parameters()
    return Model(torch.nn.Sequential(layer), model.inputs)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, axis: int = -1) -> Tensor:
    scores = q @ k.transpose(-2, -1) / 3
    return (scores if mask is None else scores + mask).softmax(axis) @ v


def _attention() -> Cases:
    write, qkv = writer("attention"), (X(2, 2, 3, 4), X(2, 2, 5, 4), X(2, 2, 5, 4))
    row_masked = X(3, 5).exactly([*[0.0] * 5, *[-math.inf] * 5, 0, 1, -math.inf, 0, -1])
    yield write("decomposed", F.scaled_dot_product_attention, *qkv, X(3, 5), decomposed=True)
    yield write("row_masked", F.scaled_dot_product_attention, *qkv, row_masked, scale=0.25, decomposed=True)
    yield write("written_out", _attend, *qkv)
    yield write("constant_mask", _attend, *qkv, W(3, 5), decomposed=True)
    yield write("plain_softmax_row_masked", _attend, *qkv, row_masked, sites=0)
    yield write("over_the_queries", _attend, *qkv, axis=-2, sites=0)


def interpolate(x: Tensor, scale: float, corners: bool = False, shift: float = 0.0) -> Tensor:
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


def _bilinear() -> Cases:
    write = writer("bilinear")
    yield write("doubled", interpolate, IMAGE, 2)
    yield write("corners", interpolate, IMAGE, 2, corners=True)
    yield write("uneven_scale", interpolate, IMAGE, 1.7)
    yield write("shifted", interpolate, IMAGE, 2, shift=0.01, sites=0)
    yield write("whole", F.interpolate, IMAGE, scale_factor=1.7, mode="bilinear", sites=0)


def _clones() -> Cases:
    write = writer("clones")
    yield write("between", lambda x: x.abs().clone().neg(), IMAGE)
    yield write("returned", lambda x: x.abs().clone(), IMAGE)
    yield write("returned_with_source", lambda x: ((y := x.abs()), y.clone()), IMAGE, sites=0)
    yield write("returned_twice", lambda x: ((y := x.abs()).clone(), y.clone()), IMAGE)
    yield write("returned_input", lambda x: (x.clone(), x.abs()), IMAGE, sites=0)
    yield write("new_layout", lambda x: x.abs().clone(memory_format=torch.channels_last), IMAGE, sites=0)


def _padding() -> Cases:
    write, weight = writer("quantized_padding"), integer_weight(4, 4, 3, 3)

    def pad_then_conv(x: Tensor, w: Any, value: float = 0) -> Tensor:
        return qdq(F.conv2d(F.pad(qdq(x), (0, 1, 0, 1), value=value), per_channel(w)), 1 / 8)

    yield write("before_conv", pad_then_conv, IMAGE, weight)
    yield write("after_conv", lambda x, w: F.pad(qdq(conv(qdq(x), per_channel(w))), (1, 1)), IMAGE, weight)
    yield write("value_on_the_grid", pad_then_conv, IMAGE, weight, 0.5)
    yield write("value_off_the_grid", lambda x: F.pad(qdq(x), (1, 1), value=0.3), IMAGE, sites=0)
    yield write("quantized_already", lambda x: qdq(F.pad(qdq(x), (1, 1))), IMAGE, sites=0)
    yield write("float", lambda x: F.pad(x, (1, 1)), IMAGE, sites=0)
