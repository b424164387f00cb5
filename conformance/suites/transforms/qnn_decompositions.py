"""QNN's passes that put some operators in the place of others.

Many run on ATen operators before quantization and on edge operators later, with code for each. int8 reaches the first.
A reference's cases are ordinary arguments, and those on which the textbook identity fails.
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from edge_cts.conformance.operands import Operand, W, X, case
from edge_cts.conformance.suites.transforms.progress import fewer_where
from edge_cts.conformance.suites.transforms.rows import Noted, Pass, Reference, Table
from edge_cts.conformance.suites.transforms.shared import IMAGE, SMALL
from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.decompositions import RULES, decompose
from edge_cts.reference.transforms.nodes import arguments, calls, first_result_only, traced
from edge_cts.reference.transforms.pool_padding import is_padded_pool, pad_before_max_pool
from edge_cts.reference.transforms.real_stft import stft_in_reals
from edge_cts.reference.transforms.scalars import lift_scalars, numbers_of


def _decomposes(family: str, flow: str = "usual") -> Reference:
    work_left = fewer_where(lambda node: node.target in RULES[family] and _needs_decomposing(node))
    return Reference(f"decompose_{family}", partial(decompose, families=[family]), work_left, flow, as_operator=True)


def _needs_decomposing(node: Node) -> bool:
    if calls(node, "add sub"):
        return bool(arguments(node)["alpha"] != 1)
    if calls(node, "argmax argmin"):
        return arguments(node)["dim"] is None
    if calls(node, "arange"):
        return traced(node).is_floating_point() and not any(isinstance(bound, float) for bound in node.args)
    return not (calls(node, "max min") and first_result_only(node))


def _values(*values: float, dtype: torch.dtype = torch.float32) -> Operand:
    return X(len(values)).exactly(values).of(dtype)


def _hyperbolic(x: Tensor) -> list[Tensor]:
    return [torch.sinh(x), torch.cosh(x), torch.asinh(x), torch.acosh(x)]


def _under_autocast(x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return x.sin() * x


def _in_autocast(x: Tensor, enabled: bool) -> Tensor:
    with torch.autocast("cpu", enabled=enabled):
        y = x @ x.t()
    return y.float() + 1


def _without_gradients(x: Tensor) -> Tensor:
    with torch.no_grad():
        return x.sin() * x


def _takes_a_number(node: Node) -> bool:
    return bool(numbers_of(node))


def _with_numbers(x: Tensor, i: Tensor) -> list[Tensor]:
    floats = [2 - x, 2**x, x**3, x.masked_fill(x != 0.5, -math.inf)]
    return [*floats, i / 4, i.div(3, rounding_mode="floor"), i ^ 5]


def _is_complex(node: Node) -> bool:
    return is_tensor(node) and traced(node).is_complex()


def _spectrum(x: Tensor, window: Tensor) -> Tensor:
    return torch.stft(x, 8, 4, window=window, center=False, return_complex=True)


BOTH = "fp16 int8"
ANY, EVEN_IMAGE, VOLUME = X(4, 6), X(2, 4, 4, 6), X(2, 2, 4, 5, 6)
UNIT, POSITIVE, TINY = ANY.uniform(-0.95, 0.95), ANY.uniform(0.1, 9), ANY.normal(0, 1e-4)
DIVISOR, SPARSE = ANY.among(-2.5, -0.75, 0.5, 3), ANY.among(0, 0, 0, 0, 1).of(torch.bool)
BELOW_ONE, ABOVE_ONE, WIDE = SMALL.uniform(-0.9, 0.9), SMALL.uniform(1.1, 4), SMALL.normal(0, 5)
INTEGERS, DIVISORS = SMALL.integers(-20, 20, torch.int32), _values(1, 3, -2, 2, dtype=torch.int32)
LARGE_INTEGERS = _values(2**24 + 1, -(2**30) - 1, 7, -7, dtype=torch.int32)
ONES, TENTHS = _values(1, 2, -1), _values(0.1, 0.2, -0.1)  # each quotient rounds up to a whole number
HEADS, QKV = X(1, 2, 3, 4), (X(1, 4, 3, 4), X(1, 4, 5, 4), X(1, 4, 5, 4))
_MODES = ("floor", "trunc")
attention, vector_norm, copy = F.scaled_dot_product_attention, torch.linalg.vector_norm, torch.ops.aten.copy

PASSES: Table = {
    Pass("DecomposeAcos", _decomposes("acos")): [
        Noted(case("fires/acos", torch.acos, BELOW_ONE), at=BOTH),
        case("outside/asin", torch.asin, BELOW_ONE),
        case("plain", torch.acos, ANY.uniform(-1, 1)),
    ],
    Pass("DecomposeExpM1", _decomposes("expm1")): [
        Noted(case("fires/expm1", torch.expm1, SMALL), at=BOTH),
        case("outside/exp", torch.exp, SMALL),
        case("large", torch.expm1, ANY.uniform(1, 9)),
        case("near_zero", torch.expm1, TINY),
    ],
    Pass("DecomposeHyperbolicVariants", _decomposes("hyperbolic")): [
        Noted(case("fires/sinh-cosh-asinh-acosh", _hyperbolic, ABOVE_ONE), at=BOTH),
        case("fires/atanh", torch.atanh, BELOW_ONE),
        case("outside/tanh", torch.tanh, ABOVE_ONE),
        Noted(
            case(
                "plain", lambda x, y: (x.sinh(), x.cosh(), x.asinh(), y.acosh(), x.atanh()), UNIT, ANY.uniform(1.1, 9)
            ),
            sites=5,
        ),
        case("asinh_negative", torch.asinh, ANY.uniform(-5000, -50)),
    ],
    Pass("DecomposeLogVariants", _decomposes("logarithms")): [
        Noted(
            case("fires/log2-log10-log1p", lambda x: [torch.log2(x), torch.log10(x), torch.log1p(x)], ABOVE_ONE),
            at=BOTH,
        ),
        case("outside/log", torch.log, ABOVE_ONE),
        Noted(case("plain", lambda x: (x.log2(), x.log10(), x.log1p()), POSITIVE), sites=3),
        case("log1p_near_zero", torch.log1p, TINY),
    ],
    Pass("DecomposeReciprocal", _decomposes("reciprocal")): [
        Noted(case("fires/reciprocal", torch.reciprocal, ABOVE_ONE), at=BOTH),
        case("outside/rsqrt", torch.rsqrt, ABOVE_ONE),
        case("plain", torch.reciprocal, DIVISOR),
    ],
    Pass("DecomposeTan", _decomposes("tan")): [
        Noted(case("fires/tan", torch.tan, BELOW_ONE), at=BOTH),
        case("outside/atan", torch.atan, BELOW_ONE),
        case("plain", torch.tan, ANY),
    ],
    Pass("DecomposeTrunc", _decomposes("trunc")): [
        Noted(case("fires/trunc", torch.trunc, WIDE), at=BOTH),
        case("outside/floor", torch.floor, WIDE),
        case("plain", torch.trunc, ANY.normal(0, 3)),
    ],
    Pass("ConvertSquareToPow", _decomposes("square")): [
        case("fires/square", torch.square, ABOVE_ONE),
        case("outside/sqrt", torch.sqrt, ABOVE_ONE),
        case("integers", torch.square, INTEGERS),
    ],
    Pass("DecomposeAtan2", _decomposes("atan2")): [
        Noted(case("fires/quadrants_and_axes", torch.atan2, X(6, 6).among(-2, 0, 1), X(6, 6).among(-1, 0, 3)), at=BOTH),
        case("outside/atan", lambda y, x: torch.atan(y / x), SMALL, ABOVE_ONE),
        case("quadrants", torch.atan2, ANY, ANY),
        case("axes", torch.atan2, _values(0, 0, 1, -1, 0), _values(1, -1, 0, 0, 0)),
        case("negative_zero", torch.atan2, _values(-0.0, 0, 1), _values(-1, -0.0, -0.0)),
    ],
    Pass("DecomposeBinaryAlpha", _decomposes("binary_alpha")): [
        Noted(case("fires/add_and_sub", lambda x, y: (x.add(y, alpha=2), x.sub(y, alpha=0.5)), SMALL, SMALL), at=BOTH),
        case("outside/alpha_1", torch.add, SMALL, SMALL, alpha=1),
        case("add", torch.add, ANY, X(6), alpha=2.5),
        case("sub_scalar", torch.sub, ANY, 1.5, alpha=-2),
        Noted(case("one", torch.add, ANY, ANY), sites=0),
    ],
    Pass("DecomposeDivMode", _decomposes("div_mode")): [
        Noted(
            case("fires/floor_and_trunc", lambda x, y: [x.div(y, rounding_mode=m) for m in _MODES], WIDE, ABOVE_ONE),
            at=BOTH,
        ),
        case("outside/true", torch.div, WIDE, ABOVE_ONE),
        case("none", torch.ops.aten.div.Tensor_mode, ANY, DIVISOR, rounding_mode=None),
        case("trunc", torch.ops.aten.div.Tensor_mode, ANY, DIVISOR, rounding_mode="trunc"),
        case("floor", torch.ops.aten.div.Tensor_mode, ANY, DIVISOR, rounding_mode="floor"),
        case("rounds_up", torch.div, ONES, TENTHS, rounding_mode="floor"),
        case("large_integers", torch.div, LARGE_INTEGERS, DIVISORS, rounding_mode="trunc"),
    ],
    Pass("DecomposeFloorDivide", _decomposes("floor_divide")): [
        case("fires/integers", torch.floor_divide, INTEGERS, X(3, 4).integers(1, 7, torch.int32), level="smoke"),
        case("outside/floats", torch.floor_divide, WIDE, ABOVE_ONE),
        case("integers", torch.floor_divide, X(4).integers(-99, 99, torch.int32), DIVISORS),
        case("large_integers", torch.floor_divide, LARGE_INTEGERS, DIVISORS),
        case("floats", torch.floor_divide, ONES, TENTHS),
    ],
    Pass("DecomposeRemainder", _decomposes("remainder")): [
        Noted(case("fires/tensor_and_scalar", lambda x, y: (x % y, x % -1.5), WIDE, ABOVE_ONE), at=BOTH),
        case("outside/fmod", torch.fmod, WIDE, ABOVE_ONE),
        case("signs", torch.remainder, ANY.normal(0, 5), DIVISOR),
        case("scalar", torch.remainder, ANY.normal(0, 5), -1.5),
        case("rounds_up", torch.remainder, ONES, TENTHS),
        case("integers", torch.remainder, LARGE_INTEGERS, DIVISORS),
    ],
    Pass("DecomposeThreshold", _decomposes("threshold")): [
        Noted(case("fires/with_ties", F.threshold, X(3, 4).among(-1, 0.5, 2), 0.5, -3.0), at=BOTH),
        case("outside/relu", F.relu, SMALL),
        case("at_the_limit", F.threshold, ANY.among(-1, 0.5, 2), 0.5, -3),
    ],
    Pass("DecomposeSilu", _decomposes("silu"), at="int8"): [
        case("fires/silu", F.silu, SMALL),
        case("outside/mish", F.mish, SMALL),
        case("plain", F.silu, ANY.normal(0, 3)),
    ],
    Pass("DecomposeGlu", _decomposes("glu"), at="int8"): [
        case("fires/both_axes", lambda x: (F.glu(x), F.glu(x, 0)), X(4, 6)),
        case("outside/gelu", F.gelu, SMALL),
        case("rows", F.glu, ANY, 0),
    ],
    Pass("LiftConstantScalarOperands", Reference("scalars", lift_scalars, fewer_where(_takes_a_number))): [
        Noted(
            case("fires/arithmetic", lambda x: torch.where(x > 0.25, x * 0.1, F.leaky_relu(2 - x, 0.2)), SMALL), at=BOTH
        ),
        case("fires/integers_and_a_fraction", lambda x: x >= 0.5, X(3, 4).integers(-1, 2, torch.int32)),
        case("fires/mask_and_integer", lambda x: x * 3, SMALL.mask()),
        case("fires/rsub_with_alpha", torch.rsub, SMALL, 2, alpha=3),
        case("outside/hardtanh", F.hardtanh, SMALL, -0.5, 0.5),
        case("outside/beyond_halves", lambda x: x * 1e5, SMALL.uniform(0.01, 0.1).of(torch.float16)),
        Noted(case("every_form", _with_numbers, SMALL, INTEGERS), sites=8),
    ],
    Pass("DecomposeAddmm", _decomposes("addmm")): [
        Noted(case("fires/scaled", torch.addmm, W(5), SMALL, W(4, 5), beta=0.5, alpha=2), at=BOTH),
        case("outside/linear", F.linear, SMALL, W(5, 4), W(5)),
        case("scaled", torch.addmm, X(3), ANY, X(6, 3), beta=0.5, alpha=-2),
        case("unread_nan", torch.addmm, _values(1, math.nan, 2), ANY, X(6, 3), beta=0),
    ],
    Pass("DecomposeAny", _decomposes("any")): [
        case("fires/along_an_axis", torch.any, X(6, 2).mask(), 1),
        case("fires/everything", torch.any, SMALL.mask()),
        case("outside/sum", torch.sum, SMALL.mask(), 1),
        case("axis", torch.any, SPARSE, 1, keepdim=True),
        case("everything", torch.any, SPARSE),
        case("floats", torch.any, X(3, 2).exactly([0, 0, 0.5, 0, 1, -1]), 1),
    ],
    Pass("DecomposeCDist", _decomposes("cdist")): [
        Noted(case("fires/euclidean", torch.cdist, SMALL, X(5, 4)), at=BOTH),
        case("outside/pdist", F.pdist, SMALL),
        case("batched", torch.cdist, X(2, 3, 4), X(2, 5, 4)),
        case("manhattan", torch.cdist, X(3, 4), X(5, 4), 1),
    ],
    Pass("DecomposePDist", _decomposes("pdist")): [
        Noted(case("fires/euclidean", F.pdist, SMALL), at=BOTH),
        case("outside/cdist", torch.cdist, SMALL, X(5, 4)),
        case("euclidean", F.pdist, ANY),
        case("manhattan", F.pdist, ANY, 1),
    ],
    Pass("ConvertComplexStft", Reference("real_stft", stft_in_reals, fewer_where(_is_complex)), since="1.6"): [
        case("fires/magnitude", lambda x, w: _spectrum(x, w).abs(), X(2, 32), W(8)),
        case("fires/power", lambda x, w: _spectrum(x, w).abs() ** 2, X(2, 32), W(8)),
        case("fires/as_real", lambda x, w: torch.view_as_real(_spectrum(x, w)), X(2, 32), W(8)),
        case("outside/real_part", lambda x, w: _spectrum(x, w).real, X(2, 32), W(8)),
        case("power_and_magnitude", lambda x, w: (y := _spectrum(x, w).abs(), y**2), X(32), W(8)),
    ],
    Pass("DecomposeEinsum", _decomposes("einsum"), at="int8"): [
        case("fires/batched", torch.einsum, "bij,bkj->bik", X(2, 3, 4), X(2, 5, 4)),
        case("outside/matmul", torch.matmul, X(2, 3, 4), X(2, 4, 5)),
        case("batched", torch.einsum, "...ij,jk->...ki", X(2, 3, 4), W(4, 5)),
        case("repeated_index", torch.einsum, "iij,j", X(3, 3, 4), X(4)),
    ],
    Pass("DecomposeLinalgVectorNorm", _decomposes("vector_norm")): [
        Noted(case("fires/order_3", vector_norm, SMALL, 3, 1), at=BOTH),
        case("fires/order_inf", vector_norm, SMALL, float("inf"), 1),
        case("outside/std", torch.std, SMALL, 1),
        case("euclidean", vector_norm, ANY, dim=1),
        case("cubic", vector_norm, ANY, 3),
        case("maximum", vector_norm, ANY, math.inf, 0, keepdim=True),
        case("count", vector_norm, ANY.among(0, 2, -3), 0, 1),
    ],
    Pass("DecomposeVar", _decomposes("var")): [
        Noted(case("fires/corrections", lambda x: (x.var(1), x.var(0, correction=0, keepdim=True)), SMALL), at=BOTH),
        case("outside/mean", torch.mean, SMALL, 1),
        case("axes", torch.var, IMAGE, (1, -1), correction=2, keepdim=True),
        case("large_mean", torch.var, ANY.normal(1000, 1), 1),
    ],
    Pass("DecomposeScaledDotProductAttention", _decomposes("attention")): [
        Noted(case("fires/masked", attention, HEADS, HEADS, HEADS, X(3, 3)), at=BOTH),
        case("fires/causal_and_scaled", attention, HEADS, HEADS, HEADS, is_causal=True, scale=0.3),
        case("outside/written_out", lambda q, k, v: (q @ k.mT).softmax(-1) @ v, HEADS, HEADS, HEADS),
        case("masked", attention, *QKV, X(3, 5), scale=0.25),
        case("causal", attention, *QKV, is_causal=True),
        case("row_masked", attention, *QKV, X(3, 5).exactly([1] * 4 + [0] * 7).of(torch.bool)),
        case("grouped_narrow_values", attention, QKV[0], X(1, 2, 5, 4), X(1, 2, 5, 3), enable_gqa=True),
    ],
    Pass("DecomposeMinMaxDim", _decomposes("min_max_dim")): [
        Noted(case("fires/indices", lambda x: torch.max(x, 1), SMALL), flow="alone"),
        Noted(case("outside/values", lambda x: torch.max(x, 1).values, SMALL), flow="alone"),
        case("both_results", torch.max, ANY, 1),
        case("indices", lambda x: x.min(0, keepdim=True)[1], ANY),
    ],
    Pass("InsertReshapeForReduceOps", _decomposes("arg_extremum")): [
        Noted(case("fires/everything", torch.argmax, SMALL), at=BOTH),
        case("fires/everything_kept", torch.argmax, SMALL, keepdim=True),
        case("outside/along_an_axis", torch.argmax, SMALL, 1),
        case("of_a_transpose", lambda x: x.t().argmin(), ANY),
    ],
    Pass("DecomposeMaxPool3d", _decomposes("max_pool3d")): [
        Noted(case("fires/cube", F.max_pool3d, X(2, 2, 4, 4, 6), 2), at=BOTH),
        case("fires/batch_of_one", F.max_pool3d, X(1, 2, 4, 4, 6), 2),
        case("outside/average", F.avg_pool3d, X(2, 2, 4, 4, 6), 2),
        case("geometry", F.max_pool3d, VOLUME, (2, 3, 2), (1, 2, 2), (1, 0, 1), ceil_mode=True),
        case("batch_of_one", F.max_pool3d, X(1, 2, 4, 4, 4), 2, 2),
        Noted(case("indices", F.max_pool3d, VOLUME, 2, 2, return_indices=True), sites=0),
    ],
    Pass("DecomposeAsStrided", _decomposes("as_strided")): [
        Noted(case("fires/overlapping", torch.as_strided, SMALL, (3, 3), (2, 1), 1), at=BOTH),
        case("outside/view", lambda x: x.view(4, 3), SMALL),
        case("overlapping", torch.as_strided, ANY, (3, 4), (2, 1), 5),
        case("prefix", torch.as_strided, ANY, (2, 3), (3, 1)),
        Noted(case("of_a_transpose", lambda x: x.t().as_strided((3, 4), (2, 1)), ANY), sites=0),
    ],
    Pass("DecomposeColIm", _decomposes("col_im")): [
        case("fires/unfold", F.unfold, EVEN_IMAGE, 2, stride=2),
        case("fires/fold", F.fold, X(2, 8, 6), (4, 6), 2, stride=2),
        case("outside/overlapping", F.unfold, EVEN_IMAGE, 2),
        case("unfold_tiles", F.unfold, X(1, 2, 4, 6), 2, stride=2),
        case("fold_tiles", F.fold, X(1, 8, 6), (4, 6), 2, stride=2),
        case("unfold_overlapping", F.unfold, IMAGE, (2, 3), dilation=(2, 1), padding=(1, 0)),
        case("fold_overlapping", F.fold, X(1, 8, 15), (4, 6), 2),
    ],
    Pass("DecomposeDiagonal", _decomposes("diagonal")): [
        Noted(case("fires/matrix", lambda x: (x.diagonal(1), x.diagonal(-1)), SMALL), at="int8"),
        Noted(case("fires/offsets", lambda x: (x.diagonal(1), x.diagonal(-1, 2, 0)), X(3, 4, 5)), at=BOTH),
        case("outside/diag_embed", torch.diag_embed, SMALL),
        case("above", torch.diagonal, ANY, 1),
        case("axes_reversed", torch.diagonal, IMAGE, -2, -1, 1),
    ],
    Pass("DecomposeEmpty", _decomposes("empty"), since="1.6"): [
        Noted(case("fires/overwritten", lambda x: copy(torch.empty(3, 4), x).abs(), SMALL), at=BOTH),
        case("outside/zeros", lambda x: copy(torch.zeros(3, 4), x).abs(), SMALL),
        case("strided_integers", lambda x: torch.empty_strided((3, 4), (1, 3), dtype=x.dtype).copy_(x), INTEGERS),
    ],
    Pass("DecomposeFill", _decomposes("fill")): [
        Noted(case("fires/scalar", lambda x: x + torch.fill(x, 1.5), SMALL), at=BOTH),
        case("outside/full_like", lambda x: x + torch.full_like(x, 1.5), SMALL),
        case("plain", lambda x: torch.fill(x, 2.5) + x, ANY),
        case("integers", lambda x: torch.fill(x, 2.5) + x, ANY.integers(0, 9, torch.int32)),
    ],
    Pass("DecomposePad", _decomposes("pad")): [
        Noted(case("fires/reflect", F.pad, EVEN_IMAGE, (1, 2, 3, 0), "reflect"), at=BOTH),
        case("outside/constant", F.pad, EVEN_IMAGE, (1, 2, 3, 0)),
        case("reflect", F.pad, IMAGE, (1, 2, 3, 0), "reflect"),
        case("reflect_volume", F.pad, X(1, 2, 3, 4, 5), (1, 2, 3, 0, 0, 2), "reflect"),
        case("replicate", F.pad, IMAGE, (1, 2, 3, 0), "replicate"),
    ],
    Pass("DecomposeRoll", _decomposes("roll")): [
        Noted(case("fires/axes_and_flat", lambda x: (x.roll((1, -2), (0, 1)), x.roll(5)), SMALL), at=BOTH),
        case("outside/flip", torch.flip, SMALL, [1]),
        case("two_axes", torch.roll, ANY, (-1, 8), (0, -1)),
        case("flat", torch.roll, ANY, 5, level="smoke"),
    ],
    Pass("DecomposeSelectScatter", _decomposes("select_scatter")): [
        Noted(case("fires/column", torch.select_scatter, SMALL, X(3), 1, 2), at=BOTH),
        case("fires/last_row", torch.select_scatter, SMALL, X(4), 0, -1),
        case("outside/slice_scatter", torch.slice_scatter, SMALL, X(3, 1), 1, 2, 3),
        case("middle", torch.select_scatter, ANY, X(4), 1, 2),
        case("last", torch.select_scatter, ANY, X(4), -1, -1),
    ],
    Pass("DecomposeTriu", _decomposes("triu")): [
        Noted(case("fires/diagonals", lambda x: (x.triu(), x.triu(1), x.triu(-1)), SMALL), at=BOTH),
        case("outside/tril", torch.tril, SMALL),
        case("above", torch.triu, IMAGE, 1),
        case("infinite", torch.triu, ANY.among(-math.inf, 1), -1),
    ],
    Pass("DecomposeWrapWithAutocast", _decomposes("autocast")): [
        Noted(case("fires/disabled", _under_autocast, SMALL), at=BOTH),
        case("outside/no_grad", _without_gradients, SMALL),
        case("off", _in_autocast, ANY, False),
    ],
    Pass("RecomposePadMaxPool2d", Reference("pool_padding", pad_before_max_pool, fewer_where(is_padded_pool))): [
        Noted(case("fires/padded", F.max_pool2d, EVEN_IMAGE.normal(-3), 3, 2, 1), at=BOTH),
        case("fires/last_window_dropped", F.max_pool2d, X(1, 2, 5, 6), 2, 2, 1, ceil_mode=True),
        case("fires/unbatched", F.max_pool2d, X(2, 4, 6), 3, 2, 1),
        case("outside/unpadded", F.max_pool2d, EVEN_IMAGE, 3, 2, 0),
        case("outside/indices", F.max_pool2d, EVEN_IMAGE, 3, 2, 1, return_indices=True),
        case("geometry", F.max_pool2d, X(1, 2, 6, 7).normal(-3), (3, 2), (2, 1), (1, 0), (1, 2), ceil_mode=True),
    ],
    Pass("ReplaceArangeArgs", _decomposes("arange"), at="int8"): [
        case("fires/end_only", lambda x: x + torch.arange(4, dtype=torch.float32), SMALL),
        case("fires/halves", lambda x: (x.abs(), torch.arange(4, dtype=torch.float16)), SMALL),
        case("outside/with_step", lambda x: x + torch.arange(0, 8, 2, dtype=torch.float32), SMALL),
        case("from_a_start", lambda x: x + torch.arange(2, 6, dtype=torch.float32), SMALL),
    ],
    # Only the pipeline for LPAI has it.
    Pass("DecomposeHardsigmoid", _decomposes("hardsigmoid", flow="exported")): [
        Noted(case("fires/hardsigmoid", F.hardsigmoid, WIDE), flow="exported"),
        Noted(case("outside/hardswish", F.hardswish, WIDE), flow="exported"),
        case("plain", F.hardsigmoid, ANY.normal(0, 3)),
    ],
}
