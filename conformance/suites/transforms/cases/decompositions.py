"""Cases for the Decompose family: ordinary arguments, and those on which the textbook identity fails."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from edge_cts.conformance.operands import Operand, W, X
from edge_cts.conformance.suites.transforms.cases.writing import IMAGE, TransformCase, writer

ANY = X(4, 6)
UNIT, POSITIVE, TINY = ANY.uniform(-0.95, 0.95), ANY.uniform(0.1, 9), ANY.normal(0, 1e-4)
DIVISOR = ANY.among(-2.5, -0.75, 0.5, 3)


def _of(id: str, /, *args: Any, **kwargs: Any) -> TransformCase:
    family, name = id.split("/")
    return writer(f"decompose_{family}")(name, *args, **kwargs)


def _values(*values: float, dtype: torch.dtype = torch.float32) -> Operand:
    return X(len(values)).exactly(values).of(dtype)


def cases() -> Iterator[TransformCase]:
    for group in (_elementwise, _division, _movement, _reductions):
        yield from group()


def _in_autocast(x: Tensor, enabled: bool) -> Tensor:
    with torch.autocast("cpu", enabled=enabled):
        y = x @ x.t()
    return y.float() + 1


def _elementwise() -> Iterator[TransformCase]:
    yield _of("acos/plain", torch.acos, ANY.uniform(-1, 1))
    yield _of("atan2/quadrants", torch.atan2, ANY, ANY)
    yield _of("atan2/axes", torch.atan2, _values(0, 0, 1, -1, 0), _values(1, -1, 0, 0, 0))
    yield _of("atan2/negative_zero", torch.atan2, _values(-0.0, 0, 1), _values(-1, -0.0, -0.0))
    yield _of("autocast/off", _in_autocast, ANY, False)
    yield _of("binary_alpha/add", torch.add, ANY, X(6), alpha=2.5)
    yield _of("binary_alpha/sub_scalar", torch.sub, ANY, 1.5, alpha=-2)
    yield _of("binary_alpha/one", torch.add, ANY, ANY, sites=0)
    yield _of("expm1/large", torch.expm1, ANY.uniform(1, 9))
    yield _of("expm1/near_zero", torch.expm1, TINY)
    yield _of("glu/rows", F.glu, ANY, 0)
    yield _of("hardsigmoid/plain", F.hardsigmoid, ANY.normal(0, 3))
    yield _of(
        "hyperbolic/plain",
        lambda x, y: (x.sinh(), x.cosh(), x.asinh(), y.acosh(), x.atanh()),
        UNIT,
        ANY.uniform(1.1, 9),
        sites=5,
    )
    yield _of("hyperbolic/asinh_negative", torch.asinh, ANY.uniform(-5000, -50))
    yield _of("logarithms/plain", lambda x: (x.log2(), x.log10(), x.log1p()), POSITIVE, sites=3)
    yield _of("logarithms/log1p_near_zero", torch.log1p, TINY)
    yield _of("reciprocal/plain", torch.reciprocal, DIVISOR)
    yield _of("silu/plain", F.silu, ANY.normal(0, 3))
    yield _of("tan/plain", torch.tan, ANY)
    yield _of("threshold/at_the_limit", F.threshold, ANY.among(-1, 0.5, 2), 0.5, -3)
    yield _of("trunc/plain", torch.trunc, ANY.normal(0, 3))


def _division() -> Iterator[TransformCase]:
    large, small = _values(2**24 + 1, -(2**30) - 1, 7, -7, dtype=torch.int32), _values(1, 3, -2, 2, dtype=torch.int32)
    ones, tenths = _values(1, 2, -1), _values(0.1, 0.2, -0.1)  # each quotient rounds up to a whole number
    for mode in (None, "trunc", "floor"):
        yield _of(f"div_mode/{str(mode).lower()}", torch.ops.aten.div.Tensor_mode, ANY, DIVISOR, rounding_mode=mode)
    yield _of("div_mode/rounds_up", torch.div, ones, tenths, rounding_mode="floor")
    yield _of("div_mode/large_integers", torch.div, large, small, rounding_mode="trunc")
    yield _of("floor_divide/integers", torch.floor_divide, X(4).integers(-99, 99, torch.int32), small)
    yield _of("floor_divide/large_integers", torch.floor_divide, large, small)
    yield _of("floor_divide/floats", torch.floor_divide, ones, tenths)
    yield _of("remainder/signs", torch.remainder, ANY.normal(0, 5), DIVISOR)
    yield _of("remainder/scalar", torch.remainder, ANY.normal(0, 5), -1.5)
    yield _of("remainder/rounds_up", torch.remainder, ones, tenths)
    yield _of("remainder/integers", torch.remainder, large, small)


def _movement() -> Iterator[TransformCase]:
    yield _of("as_strided/overlapping", torch.as_strided, ANY, (3, 4), (2, 1), 5)
    yield _of("as_strided/prefix", torch.as_strided, ANY, (2, 3), (3, 1))
    yield _of("as_strided/of_a_transpose", lambda x: x.t().as_strided((3, 4), (2, 1)), ANY, sites=0)
    yield _of("col_im/unfold_tiles", F.unfold, X(1, 2, 4, 6), 2, stride=2)
    yield _of("col_im/fold_tiles", F.fold, X(1, 8, 6), (4, 6), 2, stride=2)
    yield _of("col_im/unfold_overlapping", F.unfold, IMAGE, (2, 3), dilation=(2, 1), padding=(1, 0))
    yield _of("col_im/fold_overlapping", F.fold, X(1, 8, 15), (4, 6), 2)
    yield _of("diagonal/above", torch.diagonal, ANY, 1)
    yield _of("diagonal/axes_reversed", torch.diagonal, IMAGE, -2, -1, 1)
    yield _of("fill/plain", lambda x: torch.fill(x, 2.5) + x, ANY)
    yield _of("fill/integers", lambda x: torch.fill(x, 2.5) + x, ANY.integers(0, 9, torch.int32))
    yield _of("pad/reflect", F.pad, IMAGE, (1, 2, 3, 0), "reflect")
    yield _of("pad/reflect_volume", F.pad, X(1, 2, 3, 4, 5), (1, 2, 3, 0, 0, 2), "reflect")
    yield _of("pad/replicate", F.pad, IMAGE, (1, 2, 3, 0), "replicate")
    yield _of("roll/two_axes", torch.roll, ANY, (-1, 8), (0, -1))
    yield _of("roll/flat", torch.roll, ANY, 5)
    yield _of("select_scatter/middle", torch.select_scatter, ANY, X(4), 1, 2)
    yield _of("select_scatter/last", torch.select_scatter, ANY, X(4), -1, -1)
    yield _of("triu/above", torch.triu, IMAGE, 1)
    yield _of("triu/infinite", torch.triu, ANY.among(-math.inf, 1), -1)


def _reductions() -> Iterator[TransformCase]:
    mask, volume, norm = ANY.among(0, 0, 0, 0, 1).of(torch.bool), X(2, 2, 4, 5, 6), torch.linalg.vector_norm
    attention, qkv = F.scaled_dot_product_attention, (X(1, 4, 3, 4), X(1, 4, 5, 4), X(1, 4, 5, 4))
    yield _of("addmm/scaled", torch.addmm, X(3), ANY, X(6, 3), beta=0.5, alpha=-2)
    yield _of("addmm/unread_nan", torch.addmm, _values(1, math.nan, 2), ANY, X(6, 3), beta=0)
    yield _of("any/axis", torch.any, mask, 1, keepdim=True)
    yield _of("any/everything", torch.any, mask)
    yield _of("any/floats", torch.any, X(3, 2).exactly([0, 0, 0.5, 0, 1, -1]), 1)
    yield _of("attention/masked", attention, *qkv, X(3, 5), scale=0.25)
    yield _of("attention/causal", attention, *qkv, is_causal=True)
    yield _of("attention/row_masked", attention, *qkv, X(3, 5).exactly([1] * 4 + [0] * 7).of(torch.bool))
    yield _of("attention/grouped_narrow_values", attention, qkv[0], X(1, 2, 5, 4), X(1, 2, 5, 3), enable_gqa=True)
    yield _of("cdist/batched", torch.cdist, X(2, 3, 4), X(2, 5, 4))
    yield _of("cdist/manhattan", torch.cdist, X(3, 4), X(5, 4), 1)
    yield _of("einsum/batched", torch.einsum, "...ij,jk->...ki", X(2, 3, 4), W(4, 5))
    yield _of("einsum/repeated_index", torch.einsum, "iij,j", X(3, 3, 4), X(4))
    yield _of("max_pool3d/geometry", F.max_pool3d, volume, (2, 3, 2), (1, 2, 2), (1, 0, 1), ceil_mode=True)
    yield _of("max_pool3d/batch_of_one", F.max_pool3d, X(1, 2, 4, 4, 4), 2, 2)
    yield _of("max_pool3d/indices", F.max_pool3d, volume, 2, 2, return_indices=True, sites=0)
    yield _of("min_max_dim/both_results", torch.max, ANY, 1)
    yield _of("min_max_dim/indices", lambda x: x.min(0, keepdim=True)[1], ANY)
    yield _of("pdist/euclidean", F.pdist, ANY)
    yield _of("pdist/manhattan", F.pdist, ANY, 1)
    yield _of("var/axes", torch.var, IMAGE, (1, -1), correction=2, keepdim=True)
    yield _of("var/large_mean", torch.var, ANY.normal(1000, 1), 1)
    yield _of("vector_norm/euclidean", norm, ANY, dim=1)
    yield _of("vector_norm/cubic", norm, ANY, 3)
    yield _of("vector_norm/maximum", norm, ANY, math.inf, 0, keepdim=True)
    yield _of("vector_norm/count", norm, ANY.among(0, 2, -3), 0, 1)
