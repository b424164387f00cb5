"""Values that use the range of their type, and values that leave it on the way to a result that fits."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.draws import (
    BYTE,
    HALF_MAX,
    KILO,
    LONG,
    WIDE,
    integers_up_to,
    magnitudes,
    mapped,
    peaked,
)
from edge_cts.conformance.catalogue.elementwise import COMMON, DOMAINS, RARE, function_named
from edge_cts.conformance.catalogue.makers import ALONG, CHANNEL_NORMS, ROW_NORMS, attention, of_torch
from edge_cts.conformance.catalogue.variation import Call, Makers, across, call, only
from edge_cts.conformance.operands import Operand, W, X, case

_HALF, _SINGLE = (1e-4, HALF_MAX), (1e-30, 1e30)
# The greatest argument in each of the two, where the result would overflow before the argument does.
_GREATEST = {
    **dict.fromkeys(("exp", "expm1", "cosh", "sinh"), (11, 88.5)),
    **dict.fromkeys(("acos", "asin", "atanh"), (0.99, 0.9999)),
    **dict.fromkeys(("sin", "cos"), (HALF_MAX, 2**20)),  # a rotary embedding's angle is its position
    "square": (250, 1e19),
    "selu": (5e4, 1e30),
}
_BEYOND_FLOAT32 = 2**24 + 1


def _spread(shape: int, low: float, high: float, signed: bool = True) -> Operand:
    """No quantizer has a scale for so many binades."""
    x = magnitudes(X(shape), low, high, signed).tagged("unquantized")
    return x.tagged("float32") if high > HALF_MAX else x


def _unary(name: str, single: bool) -> Call | None:
    low, high = _SINGLE if single else _HALF
    x = _spread(
        KILO,
        1 if name == "acosh" else 1e-15 if single and name in _GREATEST else low,
        _GREATEST.get(name, (high, high))[single],
        signed=DOMAINS.get(name, (-1,))[0] < 0 or name == "reciprocal",
    )
    return call(function_named(name), x.tagged("float32") if single else x)


def _elementwise() -> Iterator[Case]:
    unary: Makers = {name: partial(_unary, name) for name in (*COMMON.split(), *RARE.split()) if name != "tan"}
    standard = "cos elu exp gelu hardswish log logsigmoid mish rsqrt sigmoid silu sin softplus sqrt tanh"
    yield from across(unary, "range_float16", False, standard=standard)
    standard = "asinh ceil cos exp floor gelu log reciprocal relu round rsqrt sin sqrt tanh trunc"
    yield from across(unary, "range_float32", True, standard=standard)
    binary = of_torch("add sub mul div maximum minimum atan2")
    half, single = _spread(KILO, 2**-7, 250), _spread(KILO, 1e-18, 1e18)
    yield from across(binary, "range_float16", half, half, standard="mul div")
    yield from across(binary, "range_float32", single, single, standard="add mul div maximum atan2")
    # Quotients beyond 2^24 and 2^31, where x - floor(x / y) y has nothing left of the remainder.
    yield from across(of_torch("remainder fmod"), "range_quotient", _spread(BYTE, 1, 1e12), X(BYTE).among(3, -7, 0.75))
    yield case("pow/range_exponent", torch.pow, X(BYTE).uniform(0.8, 1.2), 37, tags=["unquantized"])
    yield case("pow/range_frequencies", torch.pow, 1e4, X(BYTE).uniform(-1, 1), tags=["unquantized"])
    # The scalar is beyond float16, and the result is not.
    yield case("mul/range_scalar", torch.mul, X(BYTE).uniform(-0.5, 0.5), 1e5)
    yield case("div/range_scalar", torch.div, X(BYTE).normal(0, 1e3), 1e5)
    yield case("add/range_scalar", torch.add, X(BYTE).normal(0, 1e-12), 1e-12, tags=["float32"])
    yield case("clamp/range_bounds", torch.clamp, _spread(BYTE, *_SINGLE), -1e9, 1e20)
    lowest = torch.finfo(torch.float32).min
    yield case("masked_fill/range_lowest", torch.masked_fill, X(4, 9), X(9).mask(), lowest, tags=["float32"])


def _integers() -> Iterator[Case]:
    """What a type's own cases leave out: scalars, casts, and int32 alone, which hardware without int64 can take."""
    near = X(BYTE).integers(_BEYOND_FLOAT32 - 2, _BEYOND_FLOAT32 + 3, torch.int32)
    with_scalar = of_torch("add sub mul eq ge remainder floor_divide clamp full_like")
    yield from across(only(with_scalar, "add sub eq ge clamp full_like"), "range_int32", near, _BEYOND_FLOAT32)
    yield from across(only(with_scalar, "mul remainder floor_divide"), "range_int32", near, 3)
    scalar = 2**53 + 1
    huge = X(BYTE).integers(scalar - 2, scalar + 3)
    standard = "add eq clamp full_like"
    yield from across(only(with_scalar, f"{standard} sub ge remainder"), "range_int64", huge, scalar, standard=standard)
    yield case("pad/range_int32", F.pad, near, (1, 2), value=_BEYOND_FLOAT32)
    yield case("masked_fill/range_int64", torch.masked_fill, huge, X(BYTE).mask(), scalar + 8)
    yield case("pow/range_int64", torch.pow, X(BYTE).integers(-(2**20), 2**20), 3)
    yield case("arange/range_int64", lambda x: x + torch.arange(2**40, 2**40 + 15, 3), X(5).integers(0, 9))
    whole = integers_up_to(X(BYTE), 2**31 - 1, torch.int32)
    casts: dict[str, tuple[Any, ...]] = {
        "int32_to_int64": (whole, torch.int64),
        "int64_to_int32": (whole.of(torch.int64), torch.int32),
        "int32_to_float": (whole.tagged("float32"), torch.float32),
        "uint8_to_float": (X(BYTE).integers(0, 256, torch.uint8), torch.float32),
        "int64_to_bool": (X(BYTE).among(0, 2**8, 2**16, 2**32, -(2**40)).of(torch.int64), torch.bool),
        "float_to_int32": (_spread(BYTE, 0.25, HALF_MAX), torch.int32),
        "float_to_int64": (_spread(BYTE, 0.25, 1e18), torch.int64),
        "float_to_bool": (_spread(BYTE, *_SINGLE), torch.bool),
        "float_to_float16": (_spread(KILO, 1e-8, HALF_MAX).tagged("float32"), torch.float16),
        "float_to_bfloat16": (_spread(KILO, *_SINGLE), torch.bfloat16),
    }
    for name, arguments in casts.items():
        yield case(f"to/range_{name}", torch.Tensor.to, *arguments)
    exact = integers_up_to(X(BYTE), 2**53 - 1, torch.int64)
    yield case("to/range_through_float64", lambda x: x.double().long(), exact, tags=["float32"])


def _sums() -> Iterator[Case]:
    """In float16 the sum or the squares overflow, and the result does not."""
    yield from across(only(ALONG, "mean"), "range_sum", X(3, KILO).uniform(100, 300), -1)
    image = X(1, 3, 14, 14).uniform(1000, 3000)
    yield case("mean/range_plane", torch.mean, image, (2, 3), True)
    yield case("avg_pool2d/range_sum", F.avg_pool2d, image, 7)
    yield case("adaptive_avg_pool2d/range_sum", F.adaptive_avg_pool2d, image, 2)
    yield case("upsample_bilinear/range_sum", F.interpolate, X(1, 2, 4, 5).uniform(-5e4, 5e4), None, 2, "bilinear")
    yield case("var/range_squares", torch.var, X(3, BYTE).normal(0, 150), -1)
    rows, image = X(3, BYTE).normal(200, 400), X(1, 4, 9, 11).normal(200, 400)
    yield from across(only(ALONG, "std vector_norm"), "range_squares", rows, -1)
    yield case("cdist/range_squares", torch.cdist, rows, rows, tags=["float32"])  # which has no float16 kernel
    yield from across(ROW_NORMS, "range_squares", rows)
    yield from across(only(CHANNEL_NORMS, "group_norm instance_norm"), "range_squares", image)
    yield from across(only(CHANNEL_NORMS, "batch_norm"), "range_squares", image, std=170)
    # Products of one sign near the top of their range, which fill an integer accumulator.
    yield case("linear/range_one_sign", F.linear, X(3, KILO).uniform(0.5, 1), W(9, KILO).uniform(0.5, 1))
    yield case("conv2d/range_one_sign", F.conv2d, X(1, 115, 4, 5).uniform(0.5, 1), W(5, 115, 3, 3).uniform(0.5, 1))
    yield case("linear/range_bias", F.linear, X(3, 67), W(35, 67), W(35).normal(0, 3000))


def _epsilons() -> Iterator[Case]:
    """The variance is about as large as eps, so that one which is dropped, raised or misplaced shows."""
    norms = {**only(ROW_NORMS, "layer_norm rms_norm"), **only(CHANNEL_NORMS, "group_norm instance_norm")}
    for variant, eps, tag in (("small_eps", 1e-7, "unquantized"), ("tiny_eps", 1e-12, "float32")):
        x = X(2, 4, 35).normal(0, math.sqrt(eps)).tagged(tag)
        yield from across(norms, f"range_{variant}", x, eps)
        yield from across(only(CHANNEL_NORMS, "batch_norm"), f"range_{variant}", x, eps, math.sqrt(eps))
    # An eps that float16 rounds to zero makes 0 / 0 of these.
    zeros = X(2, 4, 35).exactly(0).tagged("unquantized")
    yield from across(only(norms, "layer_norm rms_norm group_norm"), "range_only_eps", zeros, 1e-12)
    yield case("normalize/range_tiny_eps", F.normalize, X(9, 4).normal(0, 5e-13), tags=["float32"])


def _logits() -> Iterator[Case]:
    exponentials = only(ALONG, "softmax log_softmax logsumexp")
    yield from across(exponentials, "range_late_peak", peaked(X(2, WIDE), height=200).tagged("unquantized"), -1)
    # The exponentials add up to more than float16 holds. PyTorch's own log_softmax overflows there.
    # Terms that were nearly equal would all round the same way, which no limit allows for.
    yield case("softmax/range_flat", torch.softmax, X(1, 2 * LONG).uniform(-1, 0), -1, tags=["unquantized"])
    low = X(3, 35).normal(-2e4, 1).tagged("float32")
    yield from across(exponentials, "range_all_low", low, -1, standard="softmax log_softmax")
    # Whole tiles at the start hold nothing but the mask.
    padded = mapped(X(3, BYTE), lambda drawn: np.where(np.arange(BYTE) < 200, -np.inf, drawn)).tagged("nonfinite")
    yield from across(only(ALONG, "softmax"), "range_masked_start", padded, -1)
    for variant, masked, tag in (("infinite", -np.inf, "nonfinite"), ("lowest", -HALF_MAX, "unquantized")):
        window = X(3, BYTE).exactly(np.where(np.arange(BYTE) < np.c_[[130, 200, 262]], masked, 0)).tagged(tag)
        yield from across({"attention": attention}, f"range_{variant}_mask", keys=BYTE, attn_mask=window)
    # Each product of a query and a key is beyond float16 until it is scaled, and one key wins by far.
    query, key = X(1, 2, 3, 128).uniform(23, 25), X(1, 2, 5, 128).exactly(np.repeat([22, 30, 26, 18, 14, 20, 10], 128))
    yield case(
        "attention/range_products", F.scaled_dot_product_attention, query, key, X(1, 2, 5, 128), tags=["unquantized"]
    )


def _rankings() -> Iterator[Case]:
    tied = X(3, KILO).among(-2, 2, *[0.5] * 126).tagged("unquantized")
    first_wins = of_torch("argmax argmin max min")
    yield from across(first_wins, "range_ties", tied, -1)
    yield from across(first_wins, "range_tied_columns", X(35, 19).among(-1, 0, 1), 0, standard="argmax max")
    for variant, descending in (("ties", False), ("ties_descending", True)):
        yield case(f"sort/range_{variant}", torch.sort, tied, stable=True, descending=descending)
    # A search that starts from a large finite number misses these.
    far = magnitudes(X(1, 3, 4, 6), 1e31, 1e38, signed=False).tagged("float32")
    low = mapped(far, np.negative)
    yield from across(only(ALONG, "amax argmax"), "range_all_low", low, -1)
    yield from across(only(ALONG, "amin"), "range_all_high", far, -1)
    yield case("max_pool2d/range_all_low", F.max_pool2d, low, 3, 2, 1)
    # They differ in bits that float16 lacks.
    close = X(3, BYTE).uniform(1, 1.0004).tagged("float32")
    yield from across(only(ALONG, "argmax topk"), "range_close", close, -1)


def cases() -> Iterator[Case]:
    for family in (_elementwise, _integers, _sums, _epsilons, _logits, _rankings):
        yield from family()
