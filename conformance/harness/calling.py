"""Calls a program as its case's `Usage` says, on the host or on a target."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend, Program, Runnable
from edge_cts.conformance.case import Usage
from edge_cts.reference.judging.expected import Results, Value
from edge_cts.reference.programs.running import cloned

Calls = Sequence[Sequence[Any]]  # the flat inputs of each
Load = Callable[[Program], Runnable]


@dataclass(frozen=True)
class Neighbour:
    """A program that is in use beside the one that is judged."""

    program: Program
    calls: Calls


@torch.no_grad()
def call_program(runnable: Runnable, calls: Calls) -> Results:
    return [[Value.of(value) for value in (*tree_leaves(runnable(*inputs)), *inputs)] for inputs in map(cloned, calls)]


def call_as_used(
    load: Load, program: Program, calls: Calls, usage: Usage, neighbour: Neighbour | None, refusal: type[Exception]
) -> Results:
    """`refusal` is what a program raises when it does not take an input."""
    runnable = _BesideNeighbour(load, program, neighbour) if neighbour else load(program)
    if not usage.relaid:
        return call_program(runnable, calls)
    results = call_program(runnable, calls[:-1])
    with contextlib.suppress(refusal):
        return results + call_program(runnable, calls[-1:])
    # A program need not be usable after an error, so a new one is given those values as the first call had them.
    as_exported = [_laid_like(first, last) for first, last in zip(calls[0], calls[-1], strict=True)]
    return results + call_program(load(program), [as_exported])


@contextlib.contextmanager
def on_threads(backend: Backend, count: int) -> Iterator[None]:
    if count == 1:
        yield
        return
    backend.set_threads(count)
    try:
        yield
    finally:
        backend.set_threads(1)


class _BesideNeighbour:
    """The neighbour is loaded before the program, gone for its third call, back for the fourth, and gone for the fifth.

    While it is there, it runs between each of the program's calls and the reading of its outputs.
    """

    def __init__(self, load: Load, program: Program, neighbour: Neighbour) -> None:
        self._load, self._neighbour, self._made = load, neighbour, 0
        self._other: Runnable | None = None
        for _ in range(3):  # It has also come and gone once before.
            self._come_or_go()
        self._own = load(program)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        self._made += 1
        if self._made >= 3:
            self._come_or_go()
        outputs = self._own(*inputs)
        self._call_other()
        return outputs

    def _come_or_go(self) -> None:
        self._other = self._load(self._neighbour.program) if self._other is None else None
        gc.collect()
        self._call_other()

    def _call_other(self) -> None:
        if self._other is not None:
            calls = self._neighbour.calls
            call_program(self._other, [calls[self._made % len(calls)]])


def _laid_like(model: Any, value: Any) -> Any:
    return torch.empty_like(model).copy_(value) if isinstance(value, torch.Tensor) else value
