"""Elementwise functions. Where the textbook identity cancels or overflows, another one takes over."""

import math
from typing import Any

import torch
from torch import Tensor

from edge_cts.reference.transforms.decompositions.conditions import in_floats, require

_HUGE = 1e9  # From here on x² ± 1 is x², even in float64.


def add(x: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    return torch.add(x, _times(alpha, other, x))


def sub(x: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    return torch.sub(x, _times(alpha, other, x))


def _times(alpha: Any, other: Any, x: Tensor) -> Any:
    require(isinstance(alpha, int | float) and alpha != 1)
    dtype = torch.result_type(x, other)
    require(dtype != torch.bool)
    return (other.to(dtype) if isinstance(other, Tensor) else other) * alpha


@in_floats
def reciprocal(x: Tensor) -> Tensor:
    return torch.div(torch.full_like(x, 1), x)


def square(x: Tensor) -> Tensor:
    return x.pow(2)


def trunc(x: Tensor) -> Tensor:
    return torch.where(x < 0, x.ceil(), x.floor())


def threshold(x: Tensor, limit: float, value: float) -> Tensor:
    require(x.is_floating_point() or isinstance(limit, int))
    return torch.where(x <= limit, torch.full_like(x, value), x)


@in_floats
def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


@in_floats
def hardsigmoid(x: Tensor) -> Tensor:
    return (x + 3).clamp(0, 6) / 6


@in_floats
def glu(x: Tensor, dim: int = -1) -> Tensor:
    half = x.shape[dim] // 2
    return x.narrow(dim, 0, half) * x.narrow(dim, half, half).sigmoid()


@in_floats
def tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


@in_floats
def acos(x: Tensor) -> Tensor:
    return torch.where(x > 0.5, ((1 - x) / 2).sqrt().asin() * 2, math.pi / 2 - x.asin())


@in_floats
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle in the first quadrant, mirrored by the signs. A zero has a sign too."""
    slope = torch.where(y.abs() == x.abs(), y.abs().sign(), y.abs() / x.abs())  # 0/0 is 0, and inf/inf is 1
    angle = torch.where(_has_minus_sign(x), math.pi - slope.atan(), slope.atan())
    return torch.where(_has_minus_sign(y), -angle, angle)


def _has_minus_sign(x: Tensor) -> Tensor:
    return (x < 0) | (reciprocal(x) < 0)


@in_floats
def expm1(x: Tensor) -> Tensor:
    t = (x / 2).tanh()
    return torch.where(x.abs() < 1, t * 2 / (1 - t), x.exp() - 1)


@in_floats
def log1p(x: Tensor) -> Tensor:
    """log(u) / (u - 1) hardly changes with u, so the rounding of u = 1 + x does it no harm."""
    u = x + 1
    return torch.where(x > 1, u.log(), torch.where(u == 1, x, u.log() * (x / (u - 1))))


@in_floats
def log2(x: Tensor) -> Tensor:
    return x.log() / math.log(2)


@in_floats
def log10(x: Tensor) -> Tensor:
    return x.log() / math.log(10)


def _half_exp(x: Tensor) -> Tensor:
    """exp(x) / 2, which is finite for some x where exp(x) is not."""
    root = (x / 2).exp()
    return root / 2 * root


@in_floats
def sinh(x: Tensor) -> Tensor:
    t = (x / 2).tanh()
    return torch.where(x.abs() < 1, t * 2 / (1 - t * t), _half_exp(x) - _half_exp(-x))


@in_floats
def cosh(x: Tensor) -> Tensor:
    return _half_exp(x) + _half_exp(-x)


@in_floats
def asinh(x: Tensor) -> Tensor:
    """It is odd, and is taken at |x|: for a negative x, x + sqrt(x² + 1) cancels."""
    a = x.abs()
    return x.sign() * torch.where(a > _HUGE, a.log() + math.log(2), log1p(a + a * a / ((a * a + 1).sqrt() + 1)))


@in_floats
def acosh(x: Tensor) -> Tensor:
    return torch.where(x > _HUGE, x.log() + math.log(2), log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt()))


@in_floats
def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) / 2
