"""The cases: every row of the table, at each of its precisions, on both sides of every constraint."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from edge_cts.conformance.operands import Dynamic, Operand, State, W, X
from edge_cts.conformance.suites.partitioner.spec import PartitionCase, Scheme, on
from edge_cts.reference.xnnpack_partitioner import Precision, claims
from edge_cts.reference.xnnpack_partitioner import constraints as c

_N, _M = Dynamic("n", (3, 2, 4)), Dynamic("m", (7, 6, 9))
_MATRIX, _IMAGE, _POSITIVE = X(4, 8), X(2, 4, 6, 6), X(4, 8).uniform(0.5, 2)
_KERNEL, _LINEAR = W(6, 4, 3, 3), (_MATRIX, W(6, 8), W(6))
_STATISTICS = (W(4), W(4).uniform(0.5, 2), W(4), W(4))
_SHARED, _OWN = Scheme(output="shared"), Scheme()
_DYNAMIC = Scheme("dynamic", None)


def _addmm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x, weight.t())


def _mm(x: Tensor, weight: Tensor) -> Tensor:
    return torch.mm(x, weight.t())


def _channels_last(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.channels_last)


# A plain float case for each row. Those of the first list take any rank.
_ELEMENTWISE = [
    *(on(name, getattr(torch, name), _MATRIX) for name in ["abs", "ceil", "cos", "exp", "floor", "neg"]),
    *(on(name, getattr(torch, name), _MATRIX) for name in ["relu", "sigmoid", "sin", "tanh"]),
    *(on(name, getattr(torch, name), _POSITIVE) for name in ["log", "rsqrt", "sqrt"]),
    *(on(name, getattr(F, name), _MATRIX) for name in ["gelu", "hardswish", "hardtanh", "leaky_relu"]),
    *(on(name, getattr(torch, name), _MATRIX, _POSITIVE) for name in ["add", "sub", "mul", "div"]),
    *(on(name, getattr(torch, name), _MATRIX, _MATRIX) for name in ["maximum", "minimum"]),
    on("clamp", torch.clamp, _MATRIX, -0.5, 1.0),
    on("pow", torch.pow, _MATRIX, 2),
    on("softmax", torch.softmax, _MATRIX, -1),
    on("cat", lambda x, y: torch.cat([x, y], -1), _MATRIX, _MATRIX),
    on("constant_pad_nd", F.pad, _MATRIX, (1, 2)),
    on("permute_copy", lambda x: x.transpose(-1, -2), _MATRIX),
    on("slice_copy", lambda x: x[..., 1:5], _MATRIX),
    on("view_copy", lambda x: x.unflatten(-1, (2, 4)).flatten(-3, -2), _MATRIX),
]
_SHAPED = [
    on("linear", F.linear, *_LINEAR),
    on("addmm", lambda x, w, b: torch.addmm(b, x, w), _MATRIX, W(8, 6), W(6)),
    on("mm", torch.mm, _MATRIX, W(8, 6)),
    on("convolution", F.conv2d, _IMAGE, _KERNEL, W(6)),
    on("bmm", torch.bmm, X(2, 3, 4), X(2, 4, 5)),
    on("prelu", F.prelu, _IMAGE, W(4)),
    on("avg_pool2d", F.avg_pool2d, _IMAGE, 2),
    on("max_pool2d", F.max_pool2d, _IMAGE, 2),
    on("upsample_bilinear2d", lambda x: F.interpolate(x, (9, 12), mode="bilinear"), _IMAGE),
    on("mean", lambda x: x.mean((2, 3), keepdim=True), _IMAGE),
    on("max", lambda x: x.max(2, keepdim=True).values, _IMAGE),
    on("native_batch_norm_legit_no_training", F.batch_norm, _IMAGE, *_STATISTICS),
    on("clone", lambda x: x.abs().clone().sin(), _MATRIX),
    on("to_copy", _channels_last, _IMAGE),
    on("unsqueeze_copy", torch.unsqueeze, _MATRIX, -1),
]
_PLAIN = {case.name: case for case in (*_ELEMENTWISE, *_SHAPED)}


def _variant(row: str, name: str, change: Any = lambda operand: operand) -> PartitionCase:
    plain = _PLAIN[row]
    return replace(plain, name=f"{row}/{name}", args=tree_map_only(Operand, change, plain.args))


def _emptied(operand: Operand) -> Operand:
    return replace(operand, shape=(0, *operand.shape[1:])) if operand.role == "input" else operand


def _common_constraints(row: str) -> Iterator[PartitionCase]:
    half = replace(_variant(row, "float16"), precision="fp16")
    yield half.refused(c.FLOAT32) if row == "gelu" else half
    yield _variant(row, "float64", lambda x: x.of(torch.float64)).refused(c.SUPPORTED_DTYPES)
    if row not in ("cat", "native_batch_norm_legit_no_training"):  # Empty, these are decomposed away.
        yield _variant(row, "empty", _emptied).refused(c.NOT_EMPTY)
    if _PLAIN[row] in _ELEMENTWISE and row != "view_copy":
        yield _variant(row, "rank6", lambda x: replace(x, shape=(2, 1, 2, 1, *x.shape)))
        yield _variant(row, "rank7", lambda x: replace(x, shape=(2, 1, 2, 1, 2, *x.shape))).refused(c.RANK_LIMIT)


def _rows() -> Iterator[PartitionCase]:
    for row in _PLAIN:
        yield replace(_variant(row, "plain"), level="smoke" if row == "linear" else "standard")
        for case in _common_constraints(row):
            yield replace(case, level="standard" if row in ("add", "gelu", "linear") else "full")
    for row in ["linear", "convolution", "add", "mul", "cat"]:
        yield _variant(row, "static").static()
    for row in ["sub", "clamp", "hardtanh", "relu", "mean"]:
        yield _variant(row, "static").static(_OWN)
    for row in ["max_pool2d", "permute_copy", "slice_copy", "view_copy", "unsqueeze_copy", "to_copy"]:
        yield _variant(row, "static").static(_SHARED)
    for row in ["linear", "convolution"]:
        yield _variant(row, "dynamic").dynamic()


def _batch_norm(name: str, *args: Any) -> PartitionCase:
    return on(f"native_batch_norm_legit_no_training/{name}", *args)


def _with_saved_mean(x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor) -> Any:
    return torch.ops.aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, 0.1, 1e-5)[:2]


def _updated_weight(x: Tensor, weight: Tensor) -> Tensor:
    result = F.linear(x, weight)
    weight.mul_(0.5)
    return result


def _twice(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(F.linear(x, weight, bias) * 8, weight, bias)


def _shared_with_the_cpu(x: Tensor, kernel: Tensor, weight: Tensor, bias_as_input: Tensor) -> Any:
    return F.conv2d(x, kernel), F.linear(x, weight, bias_as_input)


_ONE_NODE = [
    on("add/int32", torch.add, *[_MATRIX.integers(0, 9, torch.int32)] * 2).refused(c.SUPPORTED_DTYPES),
    on("add/int8", torch.add, *[_MATRIX.integers(0, 9, torch.int8)] * 2).refused(c.SUPPORTED_DTYPES),
    on("add/bfloat16", torch.add, *[_MATRIX.of(torch.bfloat16)] * 2).refused(c.SUPPORTED_DTYPES),
    on("add/rank0", torch.add, X(), X()),
    on("add/broadcast", torch.add, _IMAGE, X(6)),
    on("add/dynamic_size", torch.add, X(_N, 8), X(_N, 8)),
    on("add/alpha", lambda x, y: torch.add(x, y, alpha=2), _MATRIX, _MATRIX).refused(c.UNIT_ALPHA),
    on("add/fused_relu", lambda x, y: (x + y).relu(), _MATRIX, _MATRIX).static(),
    on("sub/alpha", lambda x, y: torch.sub(x, y, alpha=2), _MATRIX, _MATRIX).refused(c.UNIT_ALPHA),
    on("abs/data_dependent", lambda x: x[x > 0].abs(), _MATRIX).refused(c.KNOWN_SIZES),
    on("cumsum/no_rule", torch.cumsum, _MATRIX, 0).refused(claims.NO_RULE),
    on("pow/float_exponent", torch.pow, _MATRIX, 2.0),
    on("pow/cube", torch.pow, _MATRIX, 3).refused(c.SQUARE),
    on("gelu/tanh", lambda x: F.gelu(x, approximate="tanh"), X(8, 8).uniform(-3, 3)).refused(c.EXACT_GELU),
    on("softmax/last_by_number", torch.softmax, _IMAGE, 3),
    on("softmax/first_dim", torch.softmax, _MATRIX, 0).refused(c.LAST_DIM),
    on("softmax/after_conv", lambda x, w: F.conv2d(x, w).softmax(-1), _IMAGE, _KERNEL).refused(c.NOT_CHANNELS_LAST),
    on("softmax/channels_last", torch.softmax, _IMAGE.channels_last(), -1).refused(c.NOT_CHANNELS_LAST),
    on("softmax/after_conv_and_view", lambda x, w: F.conv2d(x, w).view(2, 3, 4, 8).softmax(-1), _IMAGE, _KERNEL),
    on("prelu/rank2", F.prelu, _MATRIX, W(8)).refused(c.RANK_4),
    on("prelu/weight_as_input", F.prelu, _IMAGE, X(4)).refused(c.CONSTANT_SLOPE),
    on("avg_pool2d/unbatched", F.avg_pool2d, X(4, 6, 6), 2).refused(c.RANK_4),
    on("avg_pool2d/window_1", F.avg_pool2d, _IMAGE, 1),
    on("avg_pool2d/ceil_mode", F.avg_pool2d, _IMAGE, 3, 2, 0, True).refused(c.FLOOR_MODE),
    on("avg_pool2d/padding_counted", F.avg_pool2d, _IMAGE, 3, 1, 1).refused(c.PADDING_NOT_COUNTED),
    on("avg_pool2d/padding_not_counted", F.avg_pool2d, _IMAGE, 3, 1, 1, False, False),
    on("avg_pool2d/own_divisor", F.avg_pool2d, _IMAGE, 2, 2, 0, False, True, 4),
    on("avg_pool2d/other_divisor", F.avg_pool2d, _IMAGE, 2, 2, 0, False, True, 3).refused(c.PLAIN_DIVISOR),
    on("avg_pool2d/own_divisor_padded", F.avg_pool2d, _IMAGE, 3, 1, 1, False, False, 9).refused(c.PLAIN_DIVISOR),
    on("max_pool2d/unbatched", F.max_pool2d, X(4, 6, 6), 2).refused(c.RANK_4),
    on("max_pool2d/window_1", F.max_pool2d, _IMAGE, 1),
    on("max_pool2d/wide_stride", F.max_pool2d, _IMAGE, 2, 3).refused(c.STRIDE_WITHIN_WINDOW),
    on("max_pool2d/ceil_mode", F.max_pool2d, _IMAGE, 3, 2, 0, 1, True),
    on("max_pool2d/dynamic_size", F.max_pool2d, X(_N, 4, 6, 6), 2),
    on("max_pool2d/dynamic_ceil_mode", F.max_pool2d, X(_N, 4, 6, 6), 3, 2, 0, 1, True).refused(c.FLOOR_MODE_IF_DYNAMIC),
    _variant("upsample_bilinear2d", "dynamic_size", lambda x: X(_N, 4, 6, 6)).refused(c.STATIC_SHAPES),
    on("mean/negative_dims", lambda x: x.mean((-1, -2), keepdim=True), _IMAGE),
    on("mean/rank3", lambda x: x.mean((1, 2), keepdim=True), X(4, 6, 6)).refused(c.RANK_4),
    on("mean/channels", lambda x: x.mean(1, keepdim=True), _IMAGE).refused(c.OVER_THE_IMAGE),
    on("mean/dims_dropped", lambda x: x.mean((2, 3)), _IMAGE).refused(c.KEEPS_DIMS),
    on("mean/dtype", lambda x: x.mean((2, 3), keepdim=True, dtype=torch.float32), _IMAGE).refused(c.NO_DTYPE),
    on("max/width", lambda x: x.max(3, keepdim=True).values, _IMAGE),
    on("max/rank3", lambda x: x.max(2, keepdim=True).values, X(4, 6, 6)).refused(c.RANK_4),
    on("max/channels", lambda x: x.max(1, keepdim=True).values, _IMAGE).refused(c.OVER_HEIGHT_OR_WIDTH),
    on("max/dim_dropped", lambda x: x.max(2).values, _IMAGE).refused(c.KEEPS_DIMS),
    on("max/indices", lambda x: tuple(x.max(2, keepdim=True)), _IMAGE).refused(c.FIRST_RESULT_ONLY),
    _batch_norm("rank2", F.batch_norm, X(3, 4), *_STATISTICS),
    _batch_norm("after_conv", lambda x, w, *s: F.batch_norm(F.conv2d(x, w), *s), _IMAGE, W(4, 4, 3, 3), *_STATISTICS),
    _batch_norm("rank5", F.batch_norm, X(2, 4, 2, 3, 3), *_STATISTICS).refused(c.BATCH_NORM_RANK),
    _batch_norm("mean_as_input", F.batch_norm, _IMAGE, X(4), *_STATISTICS[1:]).refused(c.CONSTANT_STATISTICS),
    _batch_norm("saved_mean", _with_saved_mean, _IMAGE, *_STATISTICS).refused(c.FIRST_RESULT_ONLY),
    on("cat/six", lambda *xs: torch.cat(xs), *[_MATRIX] * 6),
    on("cat/same_twice", lambda x: torch.cat([x, x]), _MATRIX),
    on("cat/one", lambda x: torch.cat([x]), _MATRIX).refused(c.SEVERAL_TENSORS),
    on("clone/alone", torch.clone, _MATRIX),
    on("clone/returned", lambda x: x.abs().clone(), _MATRIX),
    on("clone/of_an_input", lambda x: x.clone().abs(), _MATRIX),
    on("clone/between_cpu_nodes", lambda x: x.cumsum(0).clone().cumsum(1), _MATRIX),
    on("clone/beside_its_source", lambda x: (y := x.abs(), y.clone()), _MATRIX).refused(c.NOT_PASSED_THROUGH),
    on("clone/new_layout", lambda x: x.clone(memory_format=torch.channels_last), _IMAGE).refused(c.SAME_LAYOUT),
    on("to_copy/new_dtype", Tensor.half, _MATRIX).refused(c.ONE_DTYPE),
    on("constant_pad_nd/cropping", F.pad, _MATRIX, (1, -2)).refused(c.NO_CROPPING),
    on("slice_copy/step", lambda x: x[:, ::2], _MATRIX).refused(c.UNIT_STEP),
    on("slice_copy/empty_result", lambda x: x[:, 2:2], _MATRIX).refused(c.NOT_EMPTY),
    on("slice_copy/dynamic_size", lambda x: x[:, 1:5], X(_N, 8)).refused(c.STATIC_SHAPES),
    _variant("slice_copy", "requantized", lambda x: x.exactly(range(32))).static(_OWN).refused(c.SAME_QUANTIZATION),
    on("unsqueeze_copy/leading", torch.unsqueeze, _MATRIX, 0).refused(c.TRAILING_DIM),
    on("unsqueeze_copy/to_rank7", torch.unsqueeze, X(2, 1, 2, 1, 2, 3), -1).refused(c.RANK_LIMIT),
    on("unsqueeze_copy/one_dynamic_size", torch.unsqueeze, X(_N, 8), -1),
    on("unsqueeze_copy/two_dynamic_sizes", torch.unsqueeze, X(_N, _M), -1).refused(c.ONE_DYNAMIC_SIZE),
    on("view_copy/inferred_size", lambda x: x.view(-1, 2, 4), X(_N, 8)),
    on("view_copy/computed_size", lambda x: x.view(x.shape[0], 2, 4), X(_N, 8)).refused(c.ONLY_TENSORS),
    on("view_copy/to_rank7", lambda x: x.view(2, 1, 2, 1, 2, 2, 2), _MATRIX).refused(c.RANK_LIMIT),
    on("quantize_per_tensor/alone", lambda x: x.cumsum(0), _MATRIX).static(_OWN),
    on("dequantize_per_tensor/before_a_float_node", torch.sigmoid, _MATRIX).static(_OWN),
]

_WEIGHTED = [
    on("linear/no_bias", F.linear, *_LINEAR[:2]),
    on("linear/fused_relu", lambda *args: F.linear(*args).relu(), *_LINEAR).static(),
    on("linear/weight_as_input", F.linear, _MATRIX, X(6, 8)).refused(claims.WEIGHT_NOT_CONSTANT),
    on("linear/weight_updated", _updated_weight, _MATRIX, State(6, 8)).refused(claims.WEIGHT_NOT_CONSTANT),
    on("linear/bias_as_input", F.linear, _MATRIX, W(6, 8), X(6)).refused(claims.BIAS_NOT_CONSTANT),
    on("linear/weight_shared", lambda x, w: F.linear(F.linear(x, w), w), _MATRIX, W(8, 8)),
    on("linear/static_weight_shared", lambda x, w: F.linear(F.linear(x, w), w), _MATRIX, W(8, 8)).static(),
    on("linear/dynamic_weight_shared", lambda x, w: F.linear(F.linear(x, w), w), _MATRIX, W(8, 8)).dynamic(),
    on("linear/static_bias_shared", _twice, _MATRIX, W(8, 8), W(8)).static().refused(claims.SHARED_BIAS),
    on("linear/dynamic_bias_shared", _twice, _MATRIX, W(8, 8), W(8)).dynamic(),
    on("convolution/input_shared_with_the_cpu", _shared_with_the_cpu, _IMAGE, _KERNEL, W(5, 6), X(5))
    .dynamic()
    .refused(claims.SHARED_WITH_THE_CPU),
    on("addmm/forced", torch.addmm, X(6), _MATRIX, X(8, 6)).asking(force_fp32_dynamic_linear=True),
    on("prelu/one_slope", F.prelu, _IMAGE, W(1)),
    on("linear/input_shared", lambda x, w, v: (F.linear(x, w), F.linear(x, v)), *_LINEAR[:2], W(5, 8)).dynamic(),
    _variant("linear", "static_per_tensor").static(Scheme(weight_axis=None)),
    _variant("linear", "dynamic_per_tensor").dynamic(Scheme("dynamic", None, None)).refused(claims.PER_TENSOR_DYNAMIC),
    _variant("linear", "float_input").static(Scheme(inputs=None)).refused(claims.INPUT_NOT_QUANTIZED),
    _variant("linear", "float_output").static(Scheme(output=None)).refused(claims.OUTPUT_NOT_QUANTIZED),
    *(
        on(f"{row}/linear", F.linear, X(4, 64), W(8, 64)).dynamic("torchao")
        for row in ["choose_qparams_affine", "quantize_affine", "dequantize_affine"]
    ),
    on("addmm/alpha", lambda x, w, b: torch.addmm(b, x, w, alpha=2), _MATRIX, W(8, 6), W(6)).refused(c.UNIT_ALPHA),
    on("addmm/beta", lambda x, w, b: torch.addmm(b, x, w, beta=3), _MATRIX, W(8, 6), W(6)).refused(c.UNIT_BETA),
    on("addmm/matrix_bias", torch.addmm, W(4, 6), _MATRIX, W(8, 6)).refused(c.BIAS_IS_A_ROW),
    on("addmm/weight_as_input", torch.addmm, W(6), _MATRIX, X(8, 6)).refused(claims.WEIGHT_NOT_CONSTANT),
    on("addmm/transposed_weight", _addmm, *_LINEAR),
    on("addmm/static", _addmm, *_LINEAR).static(_OWN),
    on("addmm/dynamic", _addmm, *_LINEAR).dynamic(_DYNAMIC),
    on("mm/weight_as_input", torch.mm, _MATRIX, X(8, 6)).refused(claims.WEIGHT_NOT_CONSTANT),
    on("mm/transposed_weight", _mm, *_LINEAR[:2]),
    on("mm/static", _mm, *_LINEAR[:2]).static(_OWN),
    on("mm/dynamic", _mm, *_LINEAR[:2]).dynamic(_DYNAMIC),
    on("convolution/1d", F.conv1d, X(_N, 4, 8), W(6, 4, 3)),
    on("convolution/1d_two_dynamic_sizes", F.conv1d, X(_N, 4, _M), W(6, 4, 3)).refused(c.ONE_DYNAMIC_SIZE),
    on("convolution/3d", F.conv3d, X(1, 2, 4, 4, 4), W(3, 2, 2, 2, 2)).refused(c.CONV_1D_OR_2D),
    on("convolution/weight_as_input", F.conv2d, _IMAGE, _KERNEL.as_input()).refused(claims.WEIGHT_NOT_CONSTANT),
    on("convolution/fused_hardtanh", lambda x, w: F.hardtanh(F.conv2d(x, w)), _IMAGE, _KERNEL).static(),
    on("convolution/same_padding", lambda x, w: F.conv2d(x, w, padding="same"), _IMAGE, W(6, 4, 2, 2)).static(),
    on("convolution/transposed", F.conv_transpose2d, _IMAGE, W(4, 6, 3, 3)),
    on("convolution/transposed_static", F.conv_transpose2d, _IMAGE, W(4, 6, 3, 3)).static(Scheme(weight_axis=1)),
    on("convolution/transposed_by_input_channel", F.conv_transpose2d, _IMAGE, W(4, 6, 3, 3))
    .static(_OWN)
    .refused(claims.TRANSPOSED_BY_CHANNEL),
    on("convolution/dynamic_1d", F.conv1d, X(2, 4, 8), W(6, 4, 3))
    .dynamic(_DYNAMIC)
    .refused(claims.DYNAMIC_CONVOLUTION),
    on("convolution/dynamic_depthwise", lambda x, w: F.conv2d(x, w, groups=4), _IMAGE, W(4, 1, 3, 3))
    .dynamic(_DYNAMIC)
    .refused(claims.DYNAMIC_CONVOLUTION),
]


def _linear_then_abs(*args: Tensor) -> Tensor:
    return F.linear(*args).abs()


def _two_layers(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return F.linear(F.linear(x, first).relu(), second).sigmoid()


def _crossed(x: Tensor, y: Tensor) -> Any:
    """Merging each result with its own source would make two partitions that wait for each other."""
    left, right = x.abs(), y.abs()
    return left + right.cumsum(0), right + left.cumsum(0)


_LAYERS = (_MATRIX, W(6, 8), W(5, 6))
_WHOLE_GRAPHS = [
    on("abs/only_fp32", torch.abs, _MATRIX).asking(Precision.FP32),
    on("abs/fp32_or_static", torch.abs, _MATRIX).asking(Precision.FP32, Precision.STATIC),
    on("abs/only_static", _linear_then_abs, *_LINEAR).static().asking(Precision.STATIC).refused(claims.NOT_ENABLED),
    on("abs/only_dynamic", _linear_then_abs, *_LINEAR).dynamic().asking(Precision.DYNAMIC).refused(claims.NOT_ENABLED),
    _variant("linear", "only_static").static().asking(Precision.STATIC),
    _variant("linear", "only_dynamic").dynamic().asking(Precision.DYNAMIC),
    _variant("linear", "static_as_fp32").static().asking(Precision.FP32),
    _variant("linear", "dynamic_as_fp32").dynamic().asking(Precision.FP32),
    _variant("linear", "dynamic_unasked")
    .dynamic()
    .asking(Precision.FP32, Precision.STATIC)
    .refused(claims.OTHER_PRECISION),
    _variant("add", "static_as_fp32").static().asking(Precision.FP32),
    _variant("linear", "forced").asking(force_fp32_dynamic_linear=True),
    on("linear/forced_weight_as_input", F.linear, _MATRIX, X(6, 8), X(6)).asking(force_fp32_dynamic_linear=True),
    on("mm/forced_weight_as_input", torch.mm, _MATRIX, X(8, 6)).asking(force_fp32_dynamic_linear=True),
    on("linear/two_layers", _two_layers, *_LAYERS).into(1),
    on("linear/per_op", _two_layers, *_LAYERS).asking(per_op=True).into(3),
    on("linear/per_op_dynamic", _two_layers, *_LAYERS).dynamic().asking(per_op=True).into(4),
    on("abs/side_by_side", lambda x, y: (x.abs(), y.sin()), _MATRIX, _MATRIX).into(1),
    on("abs/around_the_cpu", lambda x: (y := x.abs()) + y.cumsum(0), _MATRIX).into(2),
    on("abs/three_stages", lambda x: x.abs().cumsum(0).sin().cumsum(1) + x.cos(), _MATRIX).into(3),
    on("abs/crossed", _crossed, _MATRIX, _MATRIX).into(2),
]

CASES = {case.id: case for case in (*_rows(), *_ONE_NODE, *_WEIGHTED, *_WHOLE_GRAPHS)}
