"""Division with a whole quotient, from true division.

floor(a / b) is not it: 1 / 0.1 rounds up to 10, though 0.1 goes into 1 nine times, and a float holds few integers.
So the quotient is corrected by the exact remainder. For floats that holds while the quotient is below 2²³ and the
divisor below 1e34 (in float32).
"""

import math
from typing import Any

import torch
from torch import Tensor

from edge_cts.reference.transforms.decompositions.conditions import require
from edge_cts.reference.transforms.decompositions.elementwise import trunc

_BITS_A_ROUND = 20


def div(a: Any, b: Any, *, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return torch.div(a, b)
    if rounding_mode == "floor":
        return floor_divide(a, b)
    a, b = _tensors(a, b)
    return trunc(a / b) if a.is_floating_point() else _divide_integers(a, b)[0]


def floor_divide(a: Any, b: Any) -> Tensor:
    return _divide(*_tensors(a, b))[0]


def remainder(a: Any, b: Any) -> Tensor:
    return _divide(*_tensors(a, b))[1]


def _tensors(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    require(all(isinstance(x, Tensor | int | float) for x in (a, b)))
    dtype = torch.result_type(a, b)
    working = torch.promote_types(dtype, torch.float32 if dtype.is_floating_point else torch.int32)
    first, second = ((x.to(dtype) if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype)) for x in (a, b))
    return first.to(working), second.to(working)


def _divide(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient rounded down, and the remainder, which has the sign of b."""
    quotient, rest = _divide_floats(a, b) if a.is_floating_point() else _divide_integers(a, b)
    too_high = (rest != 0) & ((rest < 0) != (b < 0)) & (rest == rest)
    return torch.where(too_high, quotient - 1, quotient), torch.where(too_high, rest + b, rest)


def _divide_floats(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A quotient that is right or one too high, and exactly what it leaves."""
    ratio = a / b
    quotient = trunc(ratio)
    product, lost = _exact_product(quotient, b)
    rest = torch.where(quotient == 0, a, a - product - lost)
    # The quotient of an infinite dividend is NaN, unless the divisor is zero.
    return torch.where(b == 0, ratio, quotient + (a - a)), rest


def _exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Dekker's: the rounded product, and what rounding lost. Halves of the digits multiply without rounding."""
    digits = 1 - math.log2(torch.finfo(a.dtype).eps)

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        spread = x * (2 ** math.ceil(digits / 2) + 1)
        high = spread - (spread - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _divide_integers(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Long division towards zero. Each step is estimated in float32, a little short so that it never overshoots."""
    quotient, rest = torch.full_like(a, 0), a
    for _ in range(math.ceil(torch.iinfo(a.dtype).bits / _BITS_A_ROUND)):
        step = (rest.float() / b.float() * (1 - 2.0 ** -(_BITS_A_ROUND + 1))).to(a.dtype)
        quotient, rest = quotient + step, rest - step * b
    # Negated, since the least integer has no absolute value.
    step = (-rest.abs() <= -b.abs()).to(a.dtype) * rest.sign() * b.sign()
    return quotient + step, rest - step * b
