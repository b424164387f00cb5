"""Cases for QNN's passes that put some operators in the place of others.

Many run on ATen operators before quantization and on edge operators later, with code for each. int8 reaches the first.
"""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.operands import W, X
from edge_cts.conformance.suites.pipelines.spec import Pass, PassCase

_pass = partial(Pass, "qnn", at="fp16")
_BOTH = "fp16 int8"
_X, _UNIT, _POSITIVE, _WIDE = X(3, 4), X(3, 4).uniform(-0.9, 0.9), X(3, 4).uniform(1.1, 4), X(3, 4).normal(0, 5)
_IMAGE, _INTEGERS = X(2, 4, 4, 6), X(3, 4).integers(-20, 20, torch.int32)
_HADAMARD = [[(-1) ** (row & column).bit_count() for column in range(4)] for row in range(4)]


def _under_autocast(x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return x.sin() * x


def _without_gradients(x: Tensor) -> Tensor:
    with torch.no_grad():
        return x.sin() * x


def _rms_norm(x: Tensor, weight: Tensor, dim: int) -> Tensor:
    return weight * (x * torch.rsqrt((x * x).mean(dim, keepdim=True) + 1e-3))


def _spectrum(x: Tensor, window: Tensor) -> Tensor:
    return torch.stft(x, 8, 4, window=window, center=False, return_complex=True)


def _unshuffle(x: Tensor, order: tuple[int, ...]) -> Tensor:
    return x.view(1, 2, 3, 2, 3, 2).permute(order).reshape(1, 8, 3, 3)


def _elementwise() -> Iterator[PassCase]:
    for name, at, inside, outside, operand in (
        ("DecomposeAcos", _BOTH, "acos", "asin", _UNIT),
        ("DecomposeExpM1", _BOTH, "expm1", "exp", _X),
        ("DecomposeHyperbolicVariants", _BOTH, "sinh cosh asinh acosh", "tanh", _POSITIVE),
        ("DecomposeLogVariants", _BOTH, "log2 log10 log1p", "log", _POSITIVE),
        ("DecomposeReciprocal", _BOTH, "reciprocal", "rsqrt", _POSITIVE),
        ("DecomposeTan", _BOTH, "tan", "atan", _UNIT),
        ("DecomposeTrunc", _BOTH, "trunc", "floor", _WIDE),
        ("ConvertSquareToPow", "fp16", "square", "sqrt", _POSITIVE),
    ):
        functions = [getattr(torch, each) for each in inside.split()]
        yield _pass(name).fires(inside.replace(" ", "-"), lambda x, fs: [f(x) for f in fs], operand, functions, at=at)
        yield _pass(name).outside(outside, getattr(torch, outside), operand)
    yield _pass("DecomposeHyperbolicVariants").fires("atanh", torch.atanh, _UNIT)

    p = _pass("DecomposeAtan2")
    yield p.fires("quadrants_and_axes", torch.atan2, X(6, 6).among(-2, 0, 1), X(6, 6).among(-1, 0, 3), at=_BOTH)
    yield p.outside("atan", lambda y, x: torch.atan(y / x), _X, _POSITIVE)

    p = _pass("DecomposeBinaryAlpha")
    yield p.fires("add_and_sub", lambda x, y: (x.add(y, alpha=2), x.sub(y, alpha=0.5)), _X, _X, at=_BOTH)
    yield p.outside("alpha_1", torch.add, _X, _X, alpha=1)

    p = _pass("DecomposeDivMode")
    modes = ("floor", "trunc")
    yield p.fires(
        "floor_and_trunc", lambda x, y: [x.div(y, rounding_mode=m) for m in modes], _WIDE, _POSITIVE, at=_BOTH
    )
    yield p.outside("true", torch.div, _WIDE, _POSITIVE)

    p = _pass("DecomposeFloorDivide")
    yield p.fires("integers", torch.floor_divide, _INTEGERS, X(3, 4).integers(1, 7, torch.int32))
    yield p.outside("floats", torch.floor_divide, _WIDE, _POSITIVE)

    p = _pass("DecomposeRemainder")
    yield p.fires("tensor_and_scalar", lambda x, y: (x % y, x % -1.5), _WIDE, _POSITIVE, at=_BOTH)
    yield p.outside("fmod", torch.fmod, _WIDE, _POSITIVE)

    p = _pass("DecomposeThreshold")
    yield p.fires("with_ties", F.threshold, X(3, 4).among(-1, 0.5, 2), 0.5, -3.0, at=_BOTH)
    yield p.outside("relu", F.relu, _X)

    p = _pass("DecomposeSilu", at="int8")
    yield p.fires("silu", F.silu, _X)
    yield p.outside("mish", F.mish, _X)

    p = _pass("DecomposeGlu", at="int8")
    yield p.fires("both_axes", lambda x: (F.glu(x), F.glu(x, 0)), X(4, 6))
    yield p.outside("gelu", F.gelu, _X)

    p = _pass("LiftConstantScalarOperands")
    yield p.fires("arithmetic", lambda x: torch.where(x > 0.25, x * 0.1, F.leaky_relu(2 - x, 0.2)), _X, at=_BOTH)
    yield p.fires("integers_and_a_fraction", lambda x: x >= 0.5, X(3, 4).integers(-1, 2, torch.int32))
    yield p.outside("hardtanh", F.hardtanh, _X, -0.5, 0.5)


def _sums() -> Iterator[PassCase]:
    p = _pass("DecomposeAddmm")
    yield p.fires("scaled", torch.addmm, W(5), _X, W(4, 5), beta=0.5, alpha=2, at=_BOTH)
    yield p.outside("linear", F.linear, _X, W(5, 4), W(5))

    p = _pass("DecomposeAny")
    yield p.fires("along_an_axis", torch.any, X(6, 2).mask(), 1)
    yield p.fires("everything", torch.any, _X.mask())
    yield p.outside("sum", torch.sum, _X.mask(), 1)

    p = _pass("DecomposeCDist")
    yield p.fires("euclidean", torch.cdist, _X, X(5, 4), at=_BOTH)
    yield p.outside("pdist", F.pdist, _X)

    p = _pass("DecomposePDist")
    yield p.fires("euclidean", F.pdist, _X, at=_BOTH)
    yield p.outside("cdist", torch.cdist, _X, X(5, 4))

    p = _pass("ConvertComplexStft", since="1.6")
    yield p.fires("magnitude", lambda x, w: _spectrum(x, w).abs(), X(2, 32), W(8))
    yield p.fires("power", lambda x, w: _spectrum(x, w).abs() ** 2, X(2, 32), W(8))
    yield p.fires("as_real", lambda x, w: torch.view_as_real(_spectrum(x, w)), X(2, 32), W(8))
    yield p.outside("real_part", lambda x, w: _spectrum(x, w).real, X(2, 32), W(8))

    p = _pass("DecomposeEinsum", at="int8")
    yield p.fires("batched", torch.einsum, "bij,bkj->bik", X(2, 3, 4), X(2, 5, 4))
    yield p.outside("matmul", torch.matmul, X(2, 3, 4), X(2, 4, 5))

    p = _pass("DecomposeLinalgVectorNorm")
    yield p.fires("order_3", torch.linalg.vector_norm, _X, 3, 1, at=_BOTH)
    yield p.fires("order_inf", torch.linalg.vector_norm, _X, float("inf"), 1)
    yield p.outside("std", torch.std, _X, 1)

    p = _pass("DecomposeVar")
    yield p.fires("corrections", lambda x: (x.var(1), x.var(0, correction=0, keepdim=True)), _X, at=_BOTH)
    yield p.outside("mean", torch.mean, _X, 1)

    p = _pass("DecomposeScaledDotProductAttention")
    heads = X(1, 2, 3, 4)
    yield p.fires("masked", F.scaled_dot_product_attention, heads, heads, heads, X(3, 3), at=_BOTH)
    yield p.fires("causal_and_scaled", F.scaled_dot_product_attention, heads, heads, heads, is_causal=True, scale=0.3)
    yield p.outside("written_out", lambda q, k, v: (q @ k.mT).softmax(-1) @ v, heads, heads, heads)

    p = _pass("DecomposeMinMaxDim")
    yield p.fires("indices", lambda x: torch.max(x, 1), _X, flow="alone")
    yield p.outside("values", lambda x: torch.max(x, 1).values, _X, flow="alone")

    p = _pass("InsertReshapeForReduceOps")
    yield p.fires("everything", torch.argmax, _X, at=_BOTH)
    yield p.fires("everything_kept", torch.argmax, _X, keepdim=True)
    yield p.outside("along_an_axis", torch.argmax, _X, 1)

    p = _pass("DecomposeMaxPool3d")
    yield p.fires("cube", F.max_pool3d, X(2, 2, 4, 4, 6), 2, at=_BOTH)
    yield p.fires("batch_of_one", F.max_pool3d, X(1, 2, 4, 4, 6), 2)
    yield p.outside("average", F.avg_pool3d, X(2, 2, 4, 4, 6), 2)

    p = _pass("RecomposeRmsNorm")
    yield p.fires("last_axis", _rms_norm, X(4, 4), W(4), -1, at="int8")
    yield p.outside("first_axis", _rms_norm, X(4, 4), W(4), 0, at="int8")

    p = _pass("RecomposeHadamard", at="int8")
    yield p.fires("linear", F.linear, _X, W(4, 4).exactly(_HADAMARD))
    yield p.outside("with_bias", F.linear, _X, W(4, 4).exactly(_HADAMARD), W(4))


def _movement() -> Iterator[PassCase]:
    p = _pass("DecomposeAsStrided")
    yield p.fires("overlapping", torch.as_strided, _X, (3, 3), (2, 1), 1, at=_BOTH)
    yield p.outside("view", lambda x: x.view(4, 3), _X)

    p = _pass("DecomposeColIm")
    yield p.fires("unfold", F.unfold, _IMAGE, 2, stride=2)
    yield p.fires("fold", F.fold, X(2, 8, 6), (4, 6), 2, stride=2)
    yield p.outside("overlapping", F.unfold, _IMAGE, 2)

    p = _pass("DecomposeDiagonal")
    yield p.fires("matrix", lambda x: (x.diagonal(1), x.diagonal(-1)), _X, at="int8")
    yield p.fires("offsets", lambda x: (x.diagonal(1), x.diagonal(-1, 2, 0)), X(3, 4, 5), at=_BOTH)
    yield p.outside("diag_embed", torch.diag_embed, _X)

    p = _pass("DecomposeEmpty", since="1.6")
    yield p.fires("overwritten", lambda x: torch.empty(3, 4).copy_(x).abs(), _X, at=_BOTH)
    yield p.outside("zeros", lambda x: torch.zeros(3, 4).copy_(x).abs(), _X)

    p = _pass("DecomposeFill")
    yield p.fires("scalar", lambda x: x + torch.fill(x, 1.5), _X, at=_BOTH)
    yield p.outside("full_like", lambda x: x + torch.full_like(x, 1.5), _X)

    p = _pass("DecomposePad")
    yield p.fires("reflect", F.pad, _IMAGE, (1, 2, 3, 0), "reflect", at=_BOTH)
    yield p.outside("constant", F.pad, _IMAGE, (1, 2, 3, 0))

    p = _pass("DecomposeRoll")
    yield p.fires("axes_and_flat", lambda x: (x.roll((1, -2), (0, 1)), x.roll(5)), _X, at=_BOTH)
    yield p.outside("flip", torch.flip, _X, [1])

    p = _pass("DecomposeSelectScatter")
    yield p.fires("column", torch.select_scatter, _X, X(3), 1, 2, at=_BOTH)
    yield p.fires("last_row", torch.select_scatter, _X, X(4), 0, -1)
    yield p.outside("slice_scatter", torch.slice_scatter, _X, X(3, 1), 1, 2, 3)

    p = _pass("DecomposeTriu")
    yield p.fires("diagonals", lambda x: (x.triu(), x.triu(1), x.triu(-1)), _X, at=_BOTH)
    yield p.outside("tril", torch.tril, _X)

    p = _pass("DecomposeWrapWithAutocast")
    yield p.fires("disabled", _under_autocast, _X, at=_BOTH)
    yield p.outside("no_grad", _without_gradients, _X)

    p = _pass("RecomposePadMaxPool2d")
    yield p.fires("padded", F.max_pool2d, _IMAGE.normal(-3), 3, 2, 1, at=_BOTH)
    yield p.outside("unpadded", F.max_pool2d, _IMAGE, 3, 2, 0)

    p = _pass("RecomposePixelUnshuffle", at="int8")
    yield p.fires("written_out", _unshuffle, X(1, 2, 6, 6), (0, 1, 3, 5, 2, 4))
    yield p.outside("other_order", _unshuffle, X(1, 2, 6, 6), (0, 3, 5, 1, 2, 4))

    p = _pass("ReplaceArangeArgs", at="int8")
    yield p.fires("end_only", lambda x: x + torch.arange(4, dtype=torch.float32), _X)
    yield p.outside("with_step", lambda x: x + torch.arange(0, 8, 2, dtype=torch.float32), _X)


def cases() -> Iterator[PassCase]:
    for group in (_elementwise, _sums, _movement):
        yield from group()
