"""Sizes beyond the tiles and counters of kernels, and data in which a fault at such a size shows."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from edge_cts.conformance.operands import Operand, X

# Each is a little more than a power of two, and leaves a remainder in every tile. LONG is beyond float16's largest too.
BYTE, KILO, WIDE, LONG = 263, 1031, 4103, 70_007
PLANE = (259, BYTE)  # of more than 2^16 elements
HALF_MAX = 6e4  # still finite in float16 after it is rounded to bfloat16
# Where an index leaves int8, uint8, float16's whole numbers, int16, uint16 and float32's whole numbers.
_INDEX_BITS = (7, 8, 11, 15, 16, 24)


def peaked(x: Operand, dim: int | tuple[int, ...] | None = -1, height: float = 8) -> Operand:
    """Of every three lines along `dim`, one ends in its maximum and one in its minimum, with the other shortly before.

    The third is left as it was drawn.
    """
    axes = range(len(x.shape)) if dim is None else np.atleast_1d(dim).tolist()
    ends = range(-len(axes), 0)

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        moved = np.moveaxis(np.reshape(x.draw(rng, shape), shape), axes, ends)
        length = math.prod(moved.shape[-len(axes) :])
        lines = moved.astype(float).reshape(-1, length)
        for chosen, peak in ((lines[0::3], height), (lines[1::3], -height)):
            chosen[:, -1] = peak
            chosen[range(len(chosen)), -2 - rng.integers(length // 32 + 1, size=len(chosen))] = -peak
        return np.moveaxis(lines.reshape(moved.shape), ends, axes)

    return dataclasses.replace(x, draw=draw)


def positions(length: int, count: int = 16, negative: bool = False) -> Operand:
    """Distinct indices: the last, the first, one just beyond each narrower type, and others."""
    marks = [length - 1, 0, *(2**bits + 1 for bits in _INDEX_BITS if 2**bits + 1 < length)]

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        distinct = list(dict.fromkeys([*marks, *rng.choice(length, count, replace=False)]))
        return rng.permutation(distinct[:count]) - length * negative

    return dataclasses.replace(X(count), draw=draw, dtype=torch.int64)


def magnitudes(x: Operand, low: float, high: float, signed: bool = True) -> Operand:
    """Every binade from low to high equally often."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        # Unlike exp, ldexp gives the same numbers on every instruction set.
        exponents = rng.integers(math.floor(math.log2(low)), math.ceil(math.log2(high)), shape)
        sizes = np.ldexp(rng.uniform(1, 2, shape), exponents).clip(low, high)
        return sizes * rng.choice((-1, 1), shape) if signed else sizes

    return dataclasses.replace(x, draw=draw)


def integers_up_to(x: Operand, top: int, dtype: torch.dtype) -> Operand:
    """Half are anywhere in the range, and half are neighbours at its ends, which no float can tell apart."""
    bottom = -top if dtype.is_signed else 0

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        ends = rng.choice([bottom, bottom + 1, bottom + 2, top - 2, top - 1, top], shape)
        return np.where(rng.integers(2, size=shape), ends, rng.integers(bottom, top, shape))

    return dataclasses.replace(x, draw=draw, dtype=dtype)


def mapped(x: Operand, change: Any) -> Operand:
    """`change` is given the array that was drawn."""
    return dataclasses.replace(x, draw=lambda rng, shape: change(np.asarray(x.draw(rng, shape))))
