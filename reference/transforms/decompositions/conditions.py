"""How a rule says when it applies, and in which dtype it computes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Inapplicable(Exception):
    """The rule does not hold for these arguments."""


def require(condition: bool) -> None:
    if not condition:
        raise Inapplicable


def require_static(*sizes: Any) -> None:
    require(all(isinstance(size, int) for size in sizes))


def in_floats(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compute in float32 at least, as PyTorch does, so that halves are rounded once and integers are promoted."""

    def promoted(x: Any) -> Any:
        return x.to(torch.promote_types(x.dtype, torch.float32)) if isinstance(x, Tensor) else x

    @functools.wraps(rule)
    def run(*args: Any, **kwargs: Any) -> Tensor:
        return rule(*map(promoted, args), **kwargs)

    return run
