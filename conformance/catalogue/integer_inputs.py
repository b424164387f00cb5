"""Integers that a call gives, as Python's own or inside a tensor: as a size, a position, a slice's end or a value."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import Dynamic, Integer, State, W, X, case


def _read(number: Tensor, low: int, high: int) -> Any:
    value = number.item()
    torch._check(value >= low)
    torch._check(value <= high)
    return value


def _cached(x: Tensor, position: Tensor, cache: Tensor, w: Tensor) -> Tensor:
    at = _read(position, 0, 5)
    cache.narrow(0, at, 1).copy_(F.linear(x, w))
    return F.linear(cache[: at + 1], w)


def _window(x: Tensor, start: Tensor, w: Tensor) -> Tensor:
    return F.linear(x, w).narrow(0, _read(start, 0, 5), 3).relu()


def cases() -> Iterator[Case]:
    # Export takes a first value of 0 or 1 for a constant.
    length, position = Integer(3, 8, 1, 5), X().in_turn(2, 5, 0, 3)
    rows, some_rows, matrix = X(9, 4), X(Dynamic("rows", (3, 2, 6, 4)), 9), W(4, 4)
    uses: dict[str, tuple[Any, ...]] = {
        "slice_end": ("sum", lambda x, n: x[:n].sum(0), rows, length),
        "slice_start": ("linear", lambda x, n, w: F.linear(x[n:], w), rows, Integer(2, 5, 0), matrix),
        "two_ends": ("sigmoid", lambda n, x, m: x.sigmoid()[:, n:m], Integer(2, 0, 3), some_rows, Integer(5, 8, 6)),
        "size": ("sigmoid", lambda x, n: (x.sigmoid().expand(n, 4).clone(), 2 * n + 1), X(1, 4), length),
        "factor": ("sigmoid", lambda x, n: x.sigmoid() * n + (n // 2 - n % 3), rows, Integer(3, 1000, 0, 7)),
        "beyond_32_bits": ("add", torch.add, X(5).integers(-9, 10), Integer(3, 2**24 + 1, 2**33 + 1)),
        "constant_and_unused": ("sigmoid", lambda n, x, m: x[:n].sigmoid(), Integer(3), rows, Integer(7)),
        "item-slice_end": ("sigmoid", lambda x, n: x[: _read(n, 1, 8)].sigmoid(), rows, X().in_turn(*length.values)),
        "item-window": ("linear", _window, rows, position, matrix),
        "item-cache_position": ("linear", _cached, X(1, 4), position, State(8, 4), matrix),
    }
    for name, (subject, function, *operands) in uses.items():
        made = case(f"integer/{name}", function, *operands, subject=subject, tags=["alone", "unquantized"])
        yield dataclasses.replace(made, core=name == "item-window")
