"""How the cases of builders are written down."""

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from packaging.version import Version

from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import X

IMAGE, MATRIX = X(2, 4, 7, 6), X(3, 5)
POSITIVE = MATRIX.uniform(0.5, 3)


@dataclass(frozen=True)
class At:
    case: Case
    precisions: Mapping[str, str]  # by backend
    since: str = "0"  # the first version of ExecuTorch that has its builder


# By the operators whose builders they are about. A plain case has the backends and precisions of its table.
Table = Mapping[str, Sequence[Case | At]]


def at(case: Case, since: str = "0", **precisions: str) -> At:
    return At(case, precisions, since)


def each(*names: str) -> Callable[..., tuple[torch.Tensor, ...]]:
    """Several functions of the same inputs share a program, since each lowering takes long."""
    return lambda *inputs: tuple(getattr(torch, name)(*inputs) for name in names)


def has_executorch(since: str) -> bool:
    return Version(since).release <= Version(importlib.metadata.version("executorch")).release
