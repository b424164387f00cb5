"""Graphs that strain a memory plan: many tensors alive at once, of unequal sizes, and for long."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import Dynamic, W, X, case

_WIDTHS = 8, 19, 5, 33, 12, 7, 26, 3, 17


def _skips(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """As in a U-Net, the first result is the last to be read."""
    kept = []
    for weight in weights:
        kept.append(x)
        x = F.linear(x, weight)
    for weight in reversed(weights):
        x = x @ weight + kept.pop()
    return x


def _partitions(x: Tensor) -> Tensor:
    """Delegates seldom take a flip, so each step is one of its own, and reads a result from three before."""
    results = [x, x, x]
    for _ in range(18):
        results.append((results[-1] - results[-3]).flip(-1))
    return results[-1]


def _all_alive(x: Tensor, y: Tensor) -> Tensor:
    results = [x]
    for _ in range(20):
        results.append(results[-1] + y)
    return functools.reduce(torch.add, reversed(results))


def _views(x: Tensor) -> Any:
    """Only a view keeps each result alive while later ones are made."""
    views = []
    for step in range(8):
        x = x.sigmoid().cumsum(-1) if step % 2 else x.abs() - x.flip(0)
        views.append(x.view(-1, 2 + step % 3))
    return torch.cat([view.sum(1) for view in views]), views[0], views[3]


def _mixed_sizes(x: Tensor) -> Any:
    """Tensors of odd lengths, with elements of one, four and eight bytes."""
    masks, counts = [], []
    for step in range(5):
        masks.append(x[step:] > 0)
        counts.append(masks[-1].cumsum(0))
        x = -x.flip(0)
    return (
        *(torch.where(mask, x[step:], count) for step, (mask, count) in enumerate(zip(masks, counts, strict=True))),
    )


def _chain(x: Tensor, y: Tensor) -> Tensor:
    """More operators and tensors than a byte can number."""
    first = x = x + y
    for _ in range(130):
        x = (x - y).abs()
    return x + first


def cases() -> Iterator[Case]:
    weights = [W(after, before) for before, after in itertools.pairwise(_WIDTHS)]
    rows = X(3, 8)
    graphs: dict[str, tuple[Any, ...]] = {
        "skips": ("linear", _skips, rows, weights),
        "skips-dynamic": ("linear", _skips, X(Dynamic("rows", (3, 30, 2)), 8), weights[:5]),
        "partitions": ("sub", _partitions, rows),
        "all_alive": ("add", _all_alive, rows, rows),
        "views": ("sigmoid", _views, X(3, 4)),
        "mixed_sizes": ("neg", _mixed_sizes, X(13)),
        "262_operators": ("sub", _chain, rows, rows),
    }
    for name, (subject, function, *operands) in graphs.items():
        made = case(f"long/{name}", function, *operands, subject=subject, tags=["alone", "unquantized"])
        yield dataclasses.replace(made, core=False)
