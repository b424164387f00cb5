"""The ways in which any operator's input can vary. One that does not fit an operand gives NotImplemented."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch

from edge_cts.conformance.operands import Dynamic, Operand

Change = Callable[[Operand], Any]

# Ranks 0 to 7, size-1 and empty dimensions, and lengths on both sides of the vector widths.
RANKS = [(), (5,), (3, 5), (2, 3, 5), (2, 3, 4, 5), (2, 1, 3, 2, 3), (2, 1, 2, 3, 1, 2), (2, 1, 2, 1, 3, 1, 2)]
USUAL = (2, 3, 4, 5)
SHAPES = [USUAL, *(shape for shape in RANKS if shape != USUAL), (1, 1, 1, 1), (2, 0, 3), (15,), (33,), (259,)]
INTEGER_DTYPES = [torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]


def same(x: Operand) -> Operand:
    return x


def channels_last(x: Operand) -> Any:
    return x.channels_last() if x is not NotImplemented and len(x.shape) == 4 else NotImplemented


def dynamic(*axes: int) -> Change:
    def change(x: Operand) -> Any:
        if x is NotImplemented or len(x.shape) < len(axes) or 0 in x.shape:
            return NotImplemented
        shape = list(x.shape)
        for axis in axes:
            size = shape[axis]
            if not isinstance(size, int) or size < 2:
                return NotImplemented
            # Neither the smallest nor the largest comes first, so that buffers must both grow and shrink.
            shape[axis] = Dynamic(f"dim{axis % len(shape)}", (size + 1, size + 3, size))
        return dataclasses.replace(x, shape=tuple(shape))

    return change


def cast(x: Operand, dtype: torch.dtype) -> Operand:
    if dtype == torch.bool:
        return x.mask()
    if dtype.is_floating_point:
        return x if dtype == x.dtype else x.of(dtype).tagged("float32")
    return x.integers(-9 if dtype.is_signed else 0, 10, dtype)


def running(x: Operand) -> Operand:
    """A batch norm's statistic, in a buffer as real models hold it. The role "buffer" would make the case stateful."""
    return dataclasses.replace(x, role="statistic")


def nonfinite(x: Operand) -> Operand:
    return x.among(math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.5, 0.25, 2.0, -3.0).tagged("nonfinite")


def infinite(x: Operand) -> Operand:
    """Without NaN, which many kernels treat in a way of their own."""
    return x.among(math.inf, -math.inf, 0.0, 1.0, -1.5, 0.25, 2.0, -3.0).tagged("nonfinite")


LAYOUTS: dict[str, Change] = {"contiguous": same, "channels_last": channels_last}
BATCH_FORMS: dict[str, Change] = {**LAYOUTS, "dynamic1": dynamic(0)}
FORMS: dict[str, Change] = {**BATCH_FORMS, "dynamic2": dynamic(0, -1)}
ROLES: dict[str, Change] = {"constant": Operand.as_constant, "input": Operand.as_input}
INPUT_FIRST = dict(reversed(ROLES.items()))
VALUES: dict[str, Change] = {
    "normal": same,
    "zeros": lambda x: x.among(0.0).tagged("unquantized"),
    "negative": lambda x: x.uniform(-4, -0.5),
    "ties": lambda x: x.among(-1.0, 0.0, 0.5, 2.0),
    "offset": lambda x: x.normal(1000, 1).tagged("float32"),
    "large": lambda x: x.normal(0, 1e4).tagged("float32"),
    "infinite": infinite,
    "nan": nonfinite,
}


def values(*names: str) -> dict[str, Change]:
    return {name: VALUES[name] for name in ("normal", *names)}


def each(value: Any, count: int) -> tuple[Any, ...]:
    """An int or one-element list as torch reads it: the same for every axis."""
    given = tuple(value) if isinstance(value, tuple | list) else (value,)
    return given * count if len(given) == 1 else given


def fits(dims: Any, shape: tuple[int, ...]) -> bool:
    """Whether these name distinct axes of the shape. Anything but a number, list or tuple does."""
    named = dims if isinstance(dims, tuple | list) else [dims] if isinstance(dims, int) else []
    rank = max(len(shape), 1)
    return all(-rank <= dim < rank for dim in named) and len({dim % rank for dim in named}) == len(named)
