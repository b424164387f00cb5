"""Operators that work element by element."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import (
    FORMS,
    INPUT_FIRST,
    INTEGER_DTYPES,
    LAYOUTS,
    ROLES,
    SHAPES,
    USUAL,
    VALUES,
    Change,
    cast,
    channels_last,
    infinite,
    nonfinite,
    same,
)
from edge_cts.conformance.catalogue.variation import OMITTED, Call, call, family, label
from edge_cts.conformance.operands import Operand, W, X, case

aten = torch.ops.aten
Domain = tuple[float, float]

# What edge delegates take, so it gets every shape.
COMMON = "abs ceil cos elu exp floor gelu hardswish leaky_relu log neg relu rsqrt sigmoid sin sqrt tanh"
RARE = """
    acos acosh asin asinh atan atanh cosh erf expm1 hardsigmoid log10 log1p log2 logsigmoid mish reciprocal relu6 round
    selu sign silu sinh softplus square tan trunc
"""
DOMAINS: dict[str, Domain] = {
    **dict.fromkeys(("log", "log10", "log2", "log1p", "rsqrt", "sqrt", "reciprocal"), (0.05, 9)),
    **dict.fromkeys(("acos", "asin", "atanh"), (-0.95, 0.95)),
    **dict.fromkeys(("exp", "expm1", "cosh", "sinh"), (-3, 3)),
    "acosh": (1.1, 9),
    "tan": (-1.3, 1.3),
}
_STEPS = ("ceil", "floor", "round", "sign", "trunc")
_TAKE_INTEGERS = {"abs", "neg", "relu", "sign", "ceil", "floor", "sqrt", "exp", "sigmoid", "square"}
_BROADCASTS = [
    (USUAL, USUAL),
    *(
        (USUAL, other)
        for other in [(), (1,), (5,), (4, 1), (3, 1, 1), (1, 3, 1, 1), (2, 1, 4, 1), (3, 4, 5), (1, 1, 1, 1)]
    ),
    ((5,), USUAL),
    ((), USUAL),
    ((2, 1, 4, 1), (1, 3, 1, 5)),
    ((3, 3, 3, 3), (3,)),
    ((), ()),
    ((259,), (259,)),
    ((2, 0, 3), (3,)),
    ((2, 1, 2, 3, 1, 2), (3, 2, 1)),
    ((2, 1, 2, 1, 3, 1, 2), (2,)),
]


def function_named(name: str) -> Any:
    return getattr(F, name, None) or getattr(torch, name)


def in_domain(name: str, x: Operand) -> Operand:
    """A step function gets its tag here, since no quantized graph stays near it."""
    drawn = x.uniform(*DOMAINS.get(name, (-6, 6)))
    return drawn.tagged("unquantized") if name in _STEPS else drawn


def _unary(name: str, shape: Any, form: Change, values: Change | None, dtype: torch.dtype) -> Call | None:
    function, x = function_named(name), in_domain(name, X(*shape))
    if not dtype.is_floating_point:
        return call(function, x.integers(int(name == "sqrt") * 9 - 9, 10, dtype)) if name in _TAKE_INTEGERS else None
    return call(function, form(cast(values(x) if values else x, dtype)))


def _unary_values(name: str) -> dict[str, Change | None]:
    low, high = DOMAINS.get(name, (-math.inf, math.inf))
    special: dict[str, Change | None] = {"usual": None, "infinite": infinite, "nan": nonfinite}
    if low < 0:
        special["halves"] = lambda x: x.among(
            *(v for v in (0, 0.5, -0.5, 1.5, -1.5, 2.5, 3, -3, 6) if low <= v <= high)
        )
        special["tiny"] = lambda x: x.normal(0, 1e-5).tagged("float32")
    elif low < 1:
        special["tiny"] = lambda x: x.uniform(low * 1e-20, high * 1e-20).tagged("float32")
    if name not in ("acos", "asin", "atanh", "tan"):
        reach = 80 if (low, high) == (-3, 3) else 1e4
        special["large"] = lambda x: x.uniform(low if low > 0 else -reach, reach).tagged("float32")
    return special


def _binary(function: Any, shapes: Any, first: Change, second: Change, form: Change, divides: bool) -> Call | None:
    if first is second is ROLES["constant"] or (form is not same and first is ROLES["constant"]):
        return None
    left, right = X(*shapes[0]), second(away_from_zero(X(*shapes[1])) if divides else X(*shapes[1]))
    if form in (FORMS["dynamic1"], FORMS["dynamic2"]):
        if shapes[0] == shapes[1] and second is ROLES["input"]:
            return call(function, form(left), form(right))
        tied = (len(shapes[1]) >= len(shapes[0]) and shapes[1][:1] != (1,)) or (
            form is FORMS["dynamic2"] and shapes[1][-1:] not in ((), (1,))
        )
        return None if tied else call(function, form(left), right)
    return call(function, form(first(left)), right)


def away_from_zero(x: Operand) -> Operand:
    return dataclasses.replace(x, draw=lambda rng, shape: rng.uniform(0.5, 3, shape) * rng.choice((-1, 1), shape))


def _arithmetic() -> Iterator[Case]:
    broadcasts = {f"{label(a)}_with_{label(b)}": (a, b) for a, b in _BROADCASTS}
    for name in ("add", "sub", "mul", "div", "maximum", "minimum"):
        function = getattr(torch, name)
        make = functools.partial(_binary, function, divides=name == "div")
        roles: dict[str, Any] = {"first": INPUT_FIRST, "second": INPUT_FIRST}
        yield from family(name, make, pairs=name in ("add", "div"), shapes=broadcasts, **roles, form=FORMS)
        divisor = away_from_zero(X(*USUAL))
        yield case(f"{name}/both_channels_last", function, channels_last(X(*USUAL)), channels_last(divisor))
        yield case(f"{name}/second_channels_last", function, X(*USUAL), channels_last(divisor))
        yield case(
            f"{name}/same_operand",
            lambda x, f=function: f(x, x),
            divisor,
            tags=["unquantized"] * (name in ("sub", "div")),
        )
        yield case(f"{name}/values_infinite", function, infinite(X(259)), infinite(X(259)))
        yield case(f"{name}/values_nan", function, nonfinite(X(259)), nonfinite(X(259)))
        yield case(f"{name}/values_large", function, VALUES["large"](X(67)), VALUES["offset"](X(67)))
        yield case(f"{name}/mixed_ranges", function, X(67).uniform(0, 100), X(67).uniform(0.5, 1))
        for dtype in (torch.int64, torch.int32, torch.int8, torch.float64, torch.float16, torch.bfloat16):
            matrix, row = (X(*shape).among(1, 2, -3, 7).of(dtype) for shape in ((3, 5), (5,)))
            yield case(f"{name}/dtype_{label(dtype)}", function, cast(X(3, 5), dtype), matrix)
            yield case(f"{name}/float_with_{label(dtype)}", function, X(3, 5), row, tags=["float32"])
    for name in ("add", "sub", "rsub", "mul", "div"):
        for scalar in (2, -0.3, 1):
            yield case(f"{name}/scalar_{label(scalar)}", getattr(torch, name), X(*USUAL), scalar)
        yield case(f"{name}/scalar_overload", getattr(aten, name).Scalar, X(3, 5), 1.7)
        yield case(f"{name}/integers_with_scalar", getattr(torch, name), cast(X(3, 5), torch.int32), 2.5)
    for name in ("add", "sub", "rsub"):
        for alpha in (2, -0.5, 0):
            yield case(f"{name}/alpha_{label(alpha)}", getattr(torch, name), X(3, 5), X(3, 5), alpha=alpha)
        yield case(f"{name}/scalar_with_alpha", getattr(aten, name).Scalar, X(3, 5), 1.5, 3)


def _divisions() -> Iterator[Case]:
    quarters, divisors = X(6, 7).among(*(n / 4 for n in range(-21, 21))), X(6, 7).among(-3, -2, -0.5, 0.5, 2, 3, 1)
    whole, whole_divisors = cast(X(6, 7), torch.int64), X(6, 7).among(-3, -2, 2, 3, 5).of(torch.int64)
    functions: dict[str, Any] = {"remainder": torch.remainder, "fmod": torch.fmod, "floor_divide": torch.floor_divide}
    functions |= {f"div_{mode}": functools.partial(torch.div, rounding_mode=mode) for mode in ("floor", "trunc")}
    for name, function in functions.items():
        # A step function of its input: no quantized graph stays near the float one.
        yield case(f"{name}/plain", function, quarters, divisors, tags=["unquantized"])
        yield case(f"{name}/integers", function, whole, whole_divisors)
        for scalar in (2, -3):
            yield case(f"{name}/scalar_{label(scalar)}", function, quarters, scalar, tags=["unquantized"])
            yield case(f"{name}/integers-scalar_{label(scalar)}", function, whole, scalar)
    yield case(
        "div_floor/scalar_overload", aten.div.Scalar_mode, quarters, 2, rounding_mode="floor", tags=["unquantized"]
    )
    for exponent in (2, 2.0, 3, 1, 0, 0.5, -1, -0.5, 1.7):
        yield case(f"pow/exponent_{label(exponent)}", torch.pow, X(*USUAL).uniform(0.3, 3), exponent)
    yield case("pow/negative_base", torch.pow, X(3, 11), 3)
    yield case("pow/square_nan", torch.pow, nonfinite(X(33)), 2)
    yield case("pow/square_channels_last", torch.pow, channels_last(X(*USUAL)), 2)
    yield case("pow/tensor_exponent", torch.pow, X(3, 5).uniform(0.3, 3), X(5).uniform(-2, 2))
    yield case("pow/scalar_base", torch.pow, 1.5, X(3, 5))
    yield case("pow/integers", torch.pow, cast(X(3, 5), torch.int32), 2)
    yield case("atan2/plain", torch.atan2, X(4, 9), X(4, 9), tags=["unquantized"])
    yield case(
        "atan2/axes",
        torch.atan2,
        X(27).exactly([0, 1, -1]),
        X(27).exactly([1] * 3 + [-1] * 3 + [0] * 3),
        tags=["unquantized"],
    )
    yield case("lerp/plain", torch.lerp, X(3, 5), X(3, 5), 0.3)
    yield case("addcmul/plain", torch.addcmul, X(3, 5), X(3, 5), X(5), value=0.5)


def _predicates() -> Iterator[Case]:
    tied = VALUES["ties"](X(*USUAL)).tagged("unquantized")
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        function = getattr(torch, name)
        yield case(f"{name}/plain", function, tied, VALUES["ties"](X(4, 5)))
        yield case(f"{name}/scalar", function, tied, 0.5)
        yield case(f"{name}/integers_with_fraction", function, cast(X(33), torch.int32), 1.5)
        yield case(f"{name}/values_nan", function, nonfinite(X(67)), nonfinite(X(67)))
    for name in ("and", "or", "xor"):
        yield case(f"logical_{name}/plain", getattr(torch, f"logical_{name}"), X(4, 5).mask(), X(5).mask())
        yield case(f"logical_{name}/floats", getattr(torch, f"logical_{name}"), tied, tied)
        yield case(f"bitwise_{name}/scalar", getattr(torch, f"bitwise_{name}"), cast(X(4, 5), torch.int32), 6)
        for dtype in INTEGER_DTYPES:
            operands = cast(X(4, 5), dtype), cast(X(5), dtype)
            yield case(f"bitwise_{name}/dtype_{label(dtype)}", getattr(torch, f"bitwise_{name}"), *operands)
    for dtype in INTEGER_DTYPES:
        yield case(f"bitwise_not/dtype_{label(dtype)}", torch.bitwise_not, cast(X(4, 5), dtype))
    yield case("logical_not/plain", torch.logical_not, X(4, 5).mask())
    yield case("logical_not/floats", torch.logical_not, tied)
    for name in ("isnan", "isinf", "nan_to_num"):
        yield case(f"{name}/plain", getattr(torch, name), nonfinite(X(33)), tags=["float32"])
    yield case("where/plain", torch.where, X(*USUAL).mask(), X(*USUAL), X(*USUAL))
    yield case("where/broadcast", torch.where, X(4, 1).mask(), X(3, 1, 5), W(5))
    yield case("where/scalar", torch.where, X(4, 5).mask(), X(4, 5), -2.0)
    yield case("where/values_nan", torch.where, X(67).mask(), nonfinite(X(67)), X(67))
    yield case("masked_fill/plain", torch.masked_fill, X(*USUAL), X(4, 5).mask(), 1.5)
    yield case("masked_fill/infinity", torch.masked_fill, X(4, 5), X(5).mask(), -math.inf, tags=["nonfinite"])


def _activations() -> Iterator[Case]:
    wide = X(*USUAL).uniform(-6, 6)
    yield from family(
        "clamp",
        lambda low, high, form, values: (
            None if low is high is OMITTED else call(torch.clamp, form(values(wide)), min=low, max=high)
        ),
        low=[-1.5, OMITTED, 0, 2, -math.inf],
        high=[2.5, OMITTED, 0, -3],
        form=LAYOUTS,
        values={"usual": same, "nan": nonfinite},
    )
    yield case("clamp/tensors", torch.clamp, wide, X(5).uniform(-3, 0), X(4, 1).uniform(0, 3))
    yield case("clamp/equal_bounds", torch.clamp, wide, 1.0, 1.0)
    yield case("clamp/integers", torch.clamp, cast(X(33), torch.int32), -2, 3)
    yield case("clamp/tiny_bound", torch.clamp, X(33).normal(0, 1e-7), min=1e-8, tags=["float32"])
    yield case("clamp/precise_bound", torch.clamp, wide, -0.123456789, 3.14159265)
    for bounds in ((), (0.0, 6.0), (-0.3, 2.0), (1.0, 3.0), (-4.0, -1.0), (0.0, 0.0), (0, 1), (-1, 0.5)):
        yield case(f"hardtanh/{'bounds_' + label(bounds) if bounds else 'plain'}", F.hardtanh, wide, *bounds)
    yield case("hardtanh/values_nan", F.hardtanh, nonfinite(X(33)))
    for slope in (0.2, 0, -0.5, 3, 1e-7, 0.123456789):
        yield case(f"leaky_relu/slope_{label(slope)}", F.leaky_relu, wide, slope)
    for options in ((0.5,), (2,), (-1.0,), (0.0,), (0.123456789,), (1.0, 2.0), (1.0, 1.0, 0.5), (1.5, 2.0, 0.5)):
        yield case(f"elu/arguments_{label(options)}", aten.elu.default, wide, *options)
    yield case("celu/plain", F.celu, wide, 0.7)
    yield case("gelu/approximate_tanh", F.gelu, wide, approximate="tanh")
    yield case("softplus/beta_threshold", F.softplus, wide, 2.0, 3.0, tags=["unquantized"])
    yield case("threshold/plain", F.threshold, wide, 0.5, -2.0, tags=["unquantized"])
    yield case("round/decimals", torch.round, X(33).among(0.123, 1.987, -2.341), decimals=1, tags=["float32"])
    yield case("glu/plain", F.glu, X(2, 3, 8))
    yield case("glu/dim_1", F.glu, X(2, 4, 5), 1)
    yield case("dropout/evaluation", lambda x: F.dropout(x, 0.5, False).relu(), wide)
    yield from family(
        "prelu",
        lambda shape, shared, weight, form: (
            None
            if len(shape) < 2 and not shared
            else call(F.prelu, form(X(*shape)), weight(X(1 if shared else shape[1])))
        ),
        shape=[USUAL, (3, 3, 3, 3), (), (5,), (4, 3), (2, 3, 5), (2, 3, 2, 3, 4), (2, 1, 4, 5)],
        shared=[False, True],
        weight=ROLES,
        form={name: FORMS[name] for name in ("contiguous", "channels_last", "dynamic1")},
    )


def _behind_a_clamp() -> Iterator[Case]:
    """Alone, these have results as wide as their operand, so a quantized kernel that never rescales is right."""
    functions: dict[str, Any] = {"neg": torch.neg, "abs": torch.abs, "leaky_relu": F.leaky_relu}
    functions |= {"add": lambda x: x + 1.5, "rsub": lambda x: 1.5 - x}
    for name, function in functions.items():
        yield case(f"{name}/after_clamp", lambda x, f=function: f(x.clamp(-1, 2)), X(3, 67), subject=name)


def cases() -> Iterator[Case]:
    for name in (*COMMON.split(), *RARE.split()):
        common = name in COMMON.split()
        yield from family(
            name,
            functools.partial(_unary, name),
            pairs=False,
            shape=SHAPES if common else [USUAL, (259,)],
            form=FORMS if common else LAYOUTS,
            values=_unary_values(name),
            dtype=[torch.float32, torch.int32, *([torch.float64, torch.float16, torch.bfloat16] if common else [])],
        )
    yield from _activations()
    yield from _arithmetic()
    yield from _divisions()
    yield from _predicates()
    yield from _behind_a_clamp()
