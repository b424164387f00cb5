"""The cases: every operator of the reference's table, at each of its precisions, on both sides of every constraint."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from edge_cts.conformance.harness.checks.rules import Row
from edge_cts.conformance.operands import Dynamic, Operand, State, W, X
from edge_cts.conformance.suites.partitioner.rows import Scheme, row
from edge_cts.reference.xnnpack_partitioner import RULES, claims
from edge_cts.reference.xnnpack_partitioner import constraints as c

_N, _M = Dynamic("n", (3, 2, 4)), Dynamic("m", (7, 6, 9))
_MATRIX, _IMAGE, _POSITIVE = X(4, 8), X(2, 4, 6, 6), X(4, 8).uniform(0.5, 2)
_KERNEL, _LINEAR = W(6, 4, 3, 3), (_MATRIX, W(6, 8), W(6))
_STATISTICS = (W(4), W(4).uniform(0.5, 2), W(4), W(4))
_SHARED, _OWN = Scheme(output="shared"), Scheme()
_DYNAMIC, _TORCHAO = Scheme("dynamic", None), Scheme("dynamic", None, by_torchao=True)
_NORM = "native_batch_norm_legit_no_training"
_TANH_REFUSED = c.EXACT_GELU if c.EXACT_GELU in RULES["aten.gelu.default"].constraints else None


def _addmm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x, weight.t())


def _mm(x: Tensor, weight: Tensor) -> Tensor:
    return torch.mm(x, weight.t())


def _channels_last(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.channels_last)


# The function and the arguments of a plain float case, for each operator. Those of the first table take any rank.
_ELEMENTWISE: dict[str, tuple[Any, ...]] = {
    **{op: (getattr(torch, op), _MATRIX) for op in ["abs", "ceil", "cos", "exp", "floor", "neg"]},
    **{op: (getattr(torch, op), _MATRIX) for op in ["relu", "sigmoid", "sin", "tanh"]},
    **{op: (getattr(torch, op), _POSITIVE) for op in ["log", "rsqrt", "sqrt"]},
    **{op: (getattr(F, op), _MATRIX) for op in ["gelu", "hardswish", "hardtanh", "leaky_relu"]},
    **{op: (getattr(torch, op), _MATRIX, _POSITIVE) for op in ["add", "sub", "mul", "div"]},
    **{op: (getattr(torch, op), _MATRIX, _MATRIX) for op in ["maximum", "minimum"]},
    "clamp": (torch.clamp, _MATRIX, -0.5, 1.0),
    "pow": (torch.pow, _MATRIX, 2),
    "softmax": (torch.softmax, _MATRIX, -1),
    "cat": (lambda x, y: torch.cat([x, y], -1), _MATRIX, _MATRIX),
    "constant_pad_nd": (F.pad, _MATRIX, (1, 2)),
    "permute_copy": (lambda x: x.transpose(-1, -2), _MATRIX),
    "slice_copy": (lambda x: x[..., 1:5], _MATRIX),
    "view_copy": (lambda x: x.unflatten(-1, (2, 4)).flatten(-3, -2), _MATRIX),
}
_PLAIN: dict[str, tuple[Any, ...]] = {
    **_ELEMENTWISE,
    "linear": (F.linear, *_LINEAR),
    "addmm": (lambda x, w, b: torch.addmm(b, x, w), _MATRIX, W(8, 6), W(6)),
    "mm": (torch.mm, _MATRIX, W(8, 6)),
    "convolution": (F.conv2d, _IMAGE, _KERNEL, W(6)),
    "bmm": (torch.bmm, X(2, 3, 4), X(2, 4, 5)),
    "prelu": (F.prelu, _IMAGE, W(4)),
    "avg_pool2d": (F.avg_pool2d, _IMAGE, 2),
    "max_pool2d": (F.max_pool2d, _IMAGE, 2),
    "upsample_bilinear2d": (lambda x: F.interpolate(x, (9, 12), mode="bilinear"), _IMAGE),
    "mean": (lambda x: x.mean((2, 3), keepdim=True), _IMAGE),
    "max": (lambda x: x.max(2, keepdim=True).values, _IMAGE),
    _NORM: (F.batch_norm, _IMAGE, *_STATISTICS),
    "clone": (lambda x: x.abs().clone().sin(), _MATRIX),
    "to_copy": (_channels_last, _IMAGE),
    "unsqueeze_copy": (torch.unsqueeze, _MATRIX, -1),
}


def _variant(name: str, change: Any = lambda operand: operand, **expected: Any) -> Row:
    function, *args = _PLAIN[name.partition("/")[0]]
    return row(name, function, *tree_map_only(Operand, change, args), **expected)


def _emptied(operand: Operand) -> Operand:
    return replace(operand, shape=(0, *operand.shape[1:])) if operand.role == "input" else operand


def _common_constraints(op: str) -> Iterator[Row]:
    yield _variant(f"{op}/float16", at="fp16", refused=c.FLOAT32 if op == "gelu" else None)
    yield _variant(f"{op}/float64", lambda x: x.of(torch.float64), refused=c.SUPPORTED_DTYPES)
    if op not in ("cat", _NORM):  # Empty, these are decomposed away.
        yield _variant(f"{op}/empty", _emptied, refused=c.NOT_EMPTY)
    if op in _ELEMENTWISE and op != "view_copy":
        yield _variant(f"{op}/rank6", lambda x: replace(x, shape=(2, 1, 2, 1, *x.shape)))
        yield _variant(f"{op}/rank7", lambda x: replace(x, shape=(2, 1, 2, 1, 2, *x.shape)), refused=c.RANK_LIMIT)


def _every_operator() -> Iterator[Row]:
    for op in _PLAIN:
        yield _variant(f"{op}/plain", level="smoke" if op == "linear" else "standard")
        for each in _common_constraints(op):
            # An operator with constraints of its own could forget the common ones, so each is tried on one of them.
            is_standard = op in ("add", "gelu", "linear") or each.id.endswith("/float64")
            yield replace(each, level="standard" if is_standard else "full")
    for op in ["linear", "convolution", "add", "mul", "cat"]:
        yield _variant(f"{op}/static", at="int8")
    for op in ["sub", "clamp", "hardtanh", "relu", "mean"]:
        yield _variant(f"{op}/static", at=_OWN)
    for op in ["max_pool2d", "permute_copy", "slice_copy", "view_copy", "unsqueeze_copy", "to_copy"]:
        yield _variant(f"{op}/static", at=_SHARED)
    for op in ["linear", "convolution"]:
        yield _variant(f"{op}/dynamic", at="int8-dynamic")


def _with_saved_mean(x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor) -> Any:
    return torch.ops.aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, 0.1, 1e-5)[:2]


def _conv_norm(x: Tensor, kernel: Tensor, *statistics: Any) -> Tensor:
    return F.batch_norm(F.conv2d(x, kernel), *statistics)


def _with_input(name: str, function: Any, *operands: Operand) -> Row:
    """A batch norm of which one operand is not constant."""
    return row(f"{_NORM}/{name}", function, _IMAGE, *operands, refused=c.CONSTANT_STATISTICS)


def _updated_weight(x: Tensor, weight: Tensor) -> Tensor:
    result = F.linear(x, weight)
    weight.mul_(0.5)
    return result


def _twice(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(F.linear(x, weight, bias) * 8, weight, bias)


def _shared_with_the_cpu(x: Tensor, kernel: Tensor, weight: Tensor, bias_as_input: Tensor) -> Any:
    return F.conv2d(x, kernel), F.linear(x, weight, bias_as_input)


def _two_readers(x: Tensor, first: Tensor, second: Tensor) -> Any:
    return F.linear(x, first), F.linear(x, second)


_ONE_NODE = [
    row("add/int32", torch.add, *[_MATRIX.integers(0, 9, torch.int32)] * 2, refused=c.SUPPORTED_DTYPES),
    row("add/int8", torch.add, *[_MATRIX.integers(0, 9, torch.int8)] * 2, refused=c.SUPPORTED_DTYPES),
    row("add/bfloat16", torch.add, *[_MATRIX.of(torch.bfloat16)] * 2, refused=c.SUPPORTED_DTYPES),
    row("add/rank0", torch.add, X(), X()),
    row("add/broadcast", torch.add, _IMAGE, X(6)),
    row("add/dynamic_size", torch.add, X(_N, 8), X(_N, 8)),
    row("add/alpha", lambda x, y: torch.add(x, y, alpha=2), _MATRIX, _MATRIX, refused=c.UNIT_ALPHA),
    row("add/fused_relu", lambda x, y: (x + y).relu(), _MATRIX, _MATRIX, at="int8"),
    row("sub/alpha", lambda x, y: torch.sub(x, y, alpha=2), _MATRIX, _MATRIX, refused=c.UNIT_ALPHA),
    row("abs/data_dependent", lambda x: x[x > 0].abs(), _MATRIX, refused=c.KNOWN_SIZES),
    row("cumsum/no_rule", torch.cumsum, _MATRIX, 0, refused=claims.NO_RULE),
    row("pow/float_exponent", torch.pow, _MATRIX, 2.0),
    row("pow/cube", torch.pow, _MATRIX, 3, refused=c.SQUARE),
    row("gelu/tanh", lambda x: F.gelu(x, approximate="tanh"), X(8, 8).uniform(-3, 3), refused=_TANH_REFUSED),
    row("softmax/last_by_number", torch.softmax, _IMAGE, 3),
    row("softmax/first_dim", torch.softmax, _MATRIX, 0, refused=c.LAST_DIM),
    row("softmax/after_conv", lambda x, w: F.conv2d(x, w).softmax(-1), _IMAGE, _KERNEL, refused=c.NOT_CHANNELS_LAST),
    row("softmax/channels_last", torch.softmax, _IMAGE.channels_last(), -1, refused=c.NOT_CHANNELS_LAST),
    row("softmax/after_conv_and_view", lambda x, w: F.conv2d(x, w).view(2, 3, 4, 8).softmax(-1), _IMAGE, _KERNEL),
    row("prelu/rank2", F.prelu, _MATRIX, W(8), refused=c.RANK_4),
    row("prelu/weight_as_input", F.prelu, _IMAGE, X(4), refused=c.CONSTANT_SLOPE),
    row("avg_pool2d/unbatched", F.avg_pool2d, X(4, 6, 6), 2, refused=c.RANK_4),
    row("avg_pool2d/window_1", F.avg_pool2d, _IMAGE, 1),
    row("avg_pool2d/ceil_mode", F.avg_pool2d, _IMAGE, 3, 2, 0, True, refused=c.FLOOR_MODE),
    row("avg_pool2d/padding_counted", F.avg_pool2d, _IMAGE, 3, 1, 1, refused=c.PADDING_NOT_COUNTED),
    row("avg_pool2d/padding_not_counted", F.avg_pool2d, _IMAGE, 3, 1, 1, False, False),
    row("avg_pool2d/own_divisor", F.avg_pool2d, _IMAGE, 2, 2, 0, False, True, 4),
    row("avg_pool2d/other_divisor", F.avg_pool2d, _IMAGE, 2, 2, 0, False, True, 3, refused=c.PLAIN_DIVISOR),
    row("avg_pool2d/own_divisor_padded", F.avg_pool2d, _IMAGE, 3, 1, 1, False, False, 9, refused=c.PLAIN_DIVISOR),
    row("max_pool2d/unbatched", F.max_pool2d, X(4, 6, 6), 2, refused=c.RANK_4),
    row("max_pool2d/window_1", F.max_pool2d, _IMAGE, 1),
    row("max_pool2d/wide_stride", F.max_pool2d, _IMAGE, 2, 3, refused=c.STRIDE_WITHIN_WINDOW),
    row("max_pool2d/ceil_mode", F.max_pool2d, _IMAGE, 3, 2, 0, 1, True),
    row("max_pool2d/dynamic_size", F.max_pool2d, X(_N, 4, 6, 6), 2),
    row(
        "max_pool2d/dynamic_ceil_mode", F.max_pool2d, X(_N, 4, 6, 6), 3, 2, 0, 1, True, refused=c.FLOOR_MODE_IF_DYNAMIC
    ),
    row("upsample_bilinear2d/exact_factor", F.interpolate, _IMAGE, None, 1.5, "bilinear"),
    row("upsample_bilinear2d/rounded_factor", F.interpolate, _IMAGE, None, 1.3, "bilinear", refused=c.EXACT_SCALE),
    _variant("upsample_bilinear2d/dynamic_size", lambda x: X(_N, 4, 6, 6), refused=c.STATIC_SHAPES),
    row("mean/negative_dims", lambda x: x.mean((-1, -2), keepdim=True), _IMAGE),
    row("mean/rank3", lambda x: x.mean((1, 2), keepdim=True), X(4, 6, 6), refused=c.RANK_4),
    row("mean/channels", lambda x: x.mean(1, keepdim=True), _IMAGE, refused=c.OVER_THE_IMAGE),
    row("mean/dims_dropped", lambda x: x.mean((2, 3)), _IMAGE, refused=c.KEEPS_DIMS),
    row("mean/dtype", lambda x: x.mean((2, 3), keepdim=True, dtype=torch.float32), _IMAGE, refused=c.NO_DTYPE),
    row("max/width", lambda x: x.max(3, keepdim=True).values, _IMAGE),
    row("max/rank3", lambda x: x.max(2, keepdim=True).values, X(4, 6, 6), refused=c.RANK_4),
    row("max/channels", lambda x: x.max(1, keepdim=True).values, _IMAGE, refused=c.OVER_HEIGHT_OR_WIDTH),
    row("max/dim_dropped", lambda x: x.max(2).values, _IMAGE, refused=c.KEEPS_DIMS),
    row("max/indices", lambda x: tuple(x.max(2, keepdim=True)), _IMAGE, refused=c.FIRST_RESULT_ONLY),
    row(f"{_NORM}/rank2", F.batch_norm, X(3, 4), *_STATISTICS),
    row(f"{_NORM}/after_conv", _conv_norm, _IMAGE, W(4, 4, 3, 3), *_STATISTICS),
    row(f"{_NORM}/rank5", F.batch_norm, X(2, 4, 2, 3, 3), *_STATISTICS, refused=c.BATCH_NORM_RANK),
    row(f"{_NORM}/mean_as_input", F.batch_norm, _IMAGE, X(4), *_STATISTICS[1:], refused=c.CONSTANT_STATISTICS),
    _with_input("scale_as_input", F.batch_norm, *_STATISTICS[:2], X(4), W(4)),
    _with_input("shift_as_input", F.batch_norm, *_STATISTICS[:3], X(4)),
    _with_input("after_conv_with_scale_as_input", _conv_norm, W(4, 4, 3, 3), *_STATISTICS[:2], X(4), W(4)),
    _with_input("after_conv_with_mean_as_input", _conv_norm, W(4, 4, 3, 3), X(4), *_STATISTICS[1:]),
    row(f"{_NORM}/saved_mean", _with_saved_mean, _IMAGE, *_STATISTICS, refused=c.FIRST_RESULT_ONLY),
    row("cat/six", lambda *xs: torch.cat(xs), *[_MATRIX] * 6),
    row("cat/same_twice", lambda x: torch.cat([x, x]), _MATRIX),
    row("cat/one", lambda x: torch.cat([x]), _MATRIX, refused=c.SEVERAL_TENSORS),
    row("clone/alone", torch.clone, _MATRIX),
    row("clone/returned", lambda x: x.abs().clone(), _MATRIX),
    row("clone/of_an_input", lambda x: x.clone().abs(), _MATRIX),
    row("clone/between_cpu_nodes", lambda x: x.cumsum(0).clone().cumsum(1), _MATRIX),
    row("clone/beside_its_source", lambda x: (y := x.abs(), y.clone()), _MATRIX, refused=c.NOT_PASSED_THROUGH),
    row("clone/new_layout", lambda x: x.clone(memory_format=torch.channels_last), _IMAGE, refused=c.SAME_LAYOUT),
    row("to_copy/new_dtype", Tensor.half, _MATRIX, refused=c.ONE_DTYPE),
    row("constant_pad_nd/cropping", F.pad, _MATRIX, (1, -2), refused=c.NO_CROPPING),
    row("slice_copy/step", lambda x: x[:, ::2], _MATRIX, refused=c.UNIT_STEP),
    row("slice_copy/empty_result", lambda x: x[:, 2:2], _MATRIX, refused=c.NOT_EMPTY),
    row("slice_copy/dynamic_size", lambda x: x[:, 1:5], X(_N, 8), refused=c.STATIC_SHAPES),
    _variant("slice_copy/requantized", lambda x: x.exactly(range(32)), at=_OWN, refused=c.SAME_QUANTIZATION),
    row("unsqueeze_copy/leading", torch.unsqueeze, _MATRIX, 0, refused=c.TRAILING_DIM),
    row("unsqueeze_copy/to_rank7", torch.unsqueeze, X(2, 1, 2, 1, 2, 3), -1, refused=c.RANK_LIMIT),
    row("unsqueeze_copy/one_dynamic_size", torch.unsqueeze, X(_N, 8), -1),
    row("unsqueeze_copy/two_dynamic_sizes", torch.unsqueeze, X(_N, _M), -1, refused=c.ONE_DYNAMIC_SIZE),
    row("view_copy/inferred_size", lambda x: x.view(-1, 2, 4), X(_N, 8)),
    row("view_copy/computed_size", lambda x: x.view(x.shape[0], 2, 4), X(_N, 8), refused=c.ONLY_TENSORS),
    row("view_copy/to_rank7", lambda x: x.view(2, 1, 2, 1, 2, 2, 2), _MATRIX, refused=c.RANK_LIMIT),
    row("quantize_per_tensor/alone", lambda x: x.cumsum(0), _MATRIX, at=_OWN),
    row("dequantize_per_tensor/before_a_float_node", torch.sigmoid, _MATRIX, at=_OWN),
]

_WEIGHTED = [
    row("linear/no_bias", F.linear, *_LINEAR[:2]),
    row("linear/fused_relu", lambda *args: F.linear(*args).relu(), *_LINEAR, at="int8"),
    row("linear/weight_as_input", F.linear, _MATRIX, X(6, 8), refused=claims.WEIGHT_NOT_CONSTANT),
    row("linear/weight_updated", _updated_weight, _MATRIX, State(6, 8), refused=claims.WEIGHT_NOT_CONSTANT),
    row("linear/bias_as_input", F.linear, _MATRIX, W(6, 8), X(6), refused=claims.BIAS_NOT_CONSTANT),
    row("linear/weight_shared", lambda x, w: F.linear(F.linear(x, w), w), _MATRIX, W(8, 8)),
    row("linear/static_weight_shared", lambda x, w: F.linear(F.linear(x, w), w), _MATRIX, W(8, 8), at="int8"),
    row("linear/dynamic_weight_shared", lambda x, w: F.linear(F.linear(x, w), w), _MATRIX, W(8, 8), at="int8-dynamic"),
    row("linear/static_bias_shared", _twice, _MATRIX, W(8, 8), W(8), at="int8", refused=claims.SHARED_BIAS),
    row("linear/dynamic_bias_shared", _twice, _MATRIX, W(8, 8), W(8), at="int8-dynamic"),
    row(
        "convolution/input_shared_with_the_cpu",
        _shared_with_the_cpu,
        _IMAGE,
        _KERNEL,
        W(5, 6),
        X(5),
        at="int8-dynamic",
        refused=claims.SHARED_WITH_THE_CPU,
    ),
    row("addmm/forced", torch.addmm, X(6), _MATRIX, X(8, 6), force_fp32_dynamic_linear=True),
    row("prelu/one_slope", F.prelu, _IMAGE, W(1)),
    row("linear/input_shared", _two_readers, *_LINEAR[:2], W(5, 8), at="int8-dynamic"),
    _variant("linear/static_per_tensor", at=Scheme(weight_axis=None)),
    _variant("linear/dynamic_per_tensor", at=Scheme("dynamic", None, None), refused=claims.PER_TENSOR_DYNAMIC),
    _variant("linear/float_input", at=Scheme(inputs=None), refused=claims.INPUT_NOT_QUANTIZED),
    _variant("linear/float_output", at=Scheme(output=None), refused=claims.OUTPUT_NOT_QUANTIZED),
    *(
        row(f"{op}/linear", F.linear, X(4, 64), W(8, 64), at=_TORCHAO)
        for op in ["choose_qparams_affine", "quantize_affine", "dequantize_affine"]
    ),
    row("addmm/alpha", lambda x, w, b: torch.addmm(b, x, w, alpha=2), _MATRIX, W(8, 6), W(6), refused=c.UNIT_ALPHA),
    row("addmm/beta", lambda x, w, b: torch.addmm(b, x, w, beta=3), _MATRIX, W(8, 6), W(6), refused=c.UNIT_BETA),
    row("addmm/matrix_bias", torch.addmm, W(4, 6), _MATRIX, W(8, 6), refused=c.BIAS_IS_A_ROW),
    row("addmm/weight_as_input", torch.addmm, W(6), _MATRIX, X(8, 6), refused=claims.WEIGHT_NOT_CONSTANT),
    row("addmm/transposed_weight", _addmm, *_LINEAR),
    row("addmm/static", _addmm, *_LINEAR, at=_OWN),
    row("addmm/dynamic", _addmm, *_LINEAR, at=_DYNAMIC),
    row("mm/weight_as_input", torch.mm, _MATRIX, X(8, 6), refused=claims.WEIGHT_NOT_CONSTANT),
    row("mm/transposed_weight", _mm, *_LINEAR[:2]),
    row("mm/static", _mm, *_LINEAR[:2], at=_OWN),
    row("mm/dynamic", _mm, *_LINEAR[:2], at=_DYNAMIC),
    row("convolution/1d", F.conv1d, X(_N, 4, 8), W(6, 4, 3)),
    row("convolution/1d_two_dynamic_sizes", F.conv1d, X(_N, 4, _M), W(6, 4, 3), refused=c.ONE_DYNAMIC_SIZE),
    row("convolution/3d", F.conv3d, X(1, 2, 4, 4, 4), W(3, 2, 2, 2, 2), refused=c.CONV_1D_OR_2D),
    row("convolution/weight_as_input", F.conv2d, _IMAGE, _KERNEL.as_input(), refused=claims.WEIGHT_NOT_CONSTANT),
    row("convolution/fused_hardtanh", lambda x, w: F.hardtanh(F.conv2d(x, w)), _IMAGE, _KERNEL, at="int8"),
    row("convolution/same_padding", lambda x, w: F.conv2d(x, w, padding="same"), _IMAGE, W(6, 4, 2, 2), at="int8"),
    row("convolution/transposed", F.conv_transpose2d, _IMAGE, W(4, 6, 3, 3)),
    row("convolution/transposed_static", F.conv_transpose2d, _IMAGE, W(4, 6, 3, 3), at=Scheme(weight_axis=1)),
    row(
        "convolution/transposed_by_input_channel",
        F.conv_transpose2d,
        _IMAGE,
        W(4, 6, 3, 3),
        at=_OWN,
        refused=claims.TRANSPOSED_BY_CHANNEL,
    ),
    row("convolution/dynamic_1d", F.conv1d, X(2, 4, 8), W(6, 4, 3), at=_DYNAMIC, refused=claims.DYNAMIC_CONVOLUTION),
    row(
        "convolution/dynamic_depthwise",
        lambda x, w: F.conv2d(x, w, groups=4),
        _IMAGE,
        W(4, 1, 3, 3),
        at=_DYNAMIC,
        refused=claims.DYNAMIC_CONVOLUTION,
    ),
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
    row("abs/only_fp32", torch.abs, _MATRIX, precisions=["fp32"]),
    row("abs/fp32_or_static", torch.abs, _MATRIX, precisions=["fp32", "static"]),
    row("abs/only_static", _linear_then_abs, *_LINEAR, at="int8", precisions=["static"], refused=claims.NOT_ENABLED),
    row(
        "abs/only_dynamic",
        _linear_then_abs,
        *_LINEAR,
        at="int8-dynamic",
        precisions=["dynamic"],
        refused=claims.NOT_ENABLED,
    ),
    _variant("linear/only_static", at="int8", precisions=["static"]),
    _variant("linear/only_dynamic", at="int8-dynamic", precisions=["dynamic"]),
    _variant("linear/static_as_fp32", at="int8", precisions=["fp32"]),
    _variant("linear/dynamic_as_fp32", at="int8-dynamic", precisions=["fp32"]),
    _variant(
        "linear/dynamic_unasked", at="int8-dynamic", precisions=["fp32", "static"], refused=claims.OTHER_PRECISION
    ),
    _variant("add/static_as_fp32", at="int8", precisions=["fp32"]),
    _variant("linear/forced", force_fp32_dynamic_linear=True),
    row("linear/forced_weight_as_input", F.linear, _MATRIX, X(6, 8), X(6), force_fp32_dynamic_linear=True),
    row("mm/forced_weight_as_input", torch.mm, _MATRIX, X(8, 6), force_fp32_dynamic_linear=True),
    row("linear/two_layers", _two_layers, *_LAYERS, partitions=1),
    row("linear/per_op", _two_layers, *_LAYERS, per_op=True, partitions=3),
    row("linear/per_op_dynamic", _two_layers, *_LAYERS, at="int8-dynamic", per_op=True, partitions=4),
    row("abs/side_by_side", lambda x, y: (x.abs(), y.sin()), _MATRIX, _MATRIX, partitions=1),
    row("abs/around_the_cpu", lambda x: (y := x.abs()) + y.cumsum(0), _MATRIX, partitions=2),
    row("abs/three_stages", lambda x: x.abs().cumsum(0).sin().cumsum(1) + x.cos(), _MATRIX, partitions=3),
    row("abs/crossed", _crossed, _MATRIX, _MATRIX, partitions=2),
]

# Of operators that only some releases have a rule for.
_NEWER = [
    row("elu/plain", F.elu, _MATRIX),
    row("elu/alpha", F.elu, _MATRIX, 0.5),
    row("elu/float16", F.elu, _MATRIX, 0.5, at="fp16"),
    row("elu/static", F.elu, _MATRIX, 0.5, at=_OWN),
    row("elu/zero_alpha", F.elu, _MATRIX, 0.0, refused=c.NORMAL_ALPHA),
    row("elu/negative_alpha", F.elu, _MATRIX, -1.0, refused=c.NORMAL_ALPHA),
    row("elu/alpha_beyond_float16", F.elu, _MATRIX.uniform(-0.1, 1), 1e5, at="fp16", refused=c.NORMAL_ALPHA),
    row("elu/scaled", torch.ops.aten.elu, _MATRIX, 1.0, 2.0, refused=c.UNSCALED_ELU),
    row("elu/input_scaled", torch.ops.aten.elu, _MATRIX, 1.0, 1, 2.0, refused=c.UNSCALED_ELU),
    row("silu/float16", F.silu, _MATRIX, at="fp16"),
    row("silu/float32", F.silu, _MATRIX, refused=c.FLOAT16),
]

ROWS = [
    *_every_operator(),
    *_ONE_NODE,
    *(each for each in _NEWER if each.case.subject in RULES),
    *_WEIGHTED,
    *_WHOLE_GRAPHS,
]
