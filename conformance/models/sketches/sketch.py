"""A model as plain data, which can be cut up, run in eager PyTorch and written out as Python."""

import builtins
import importlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.conformance.models.prequantized import LIBRARIES
from edge_cts.reference.programs.queries import is_bookkeeping

Role = Literal["input", "parameter", "buffer", "constant"]
Ranges = Mapping[int, tuple[int, int | None]]  # for each dynamic axis, its least and greatest size
# The names by which a written model reaches what it calls.
NAMESPACES = {"aten": torch.ops.aten, "torch": torch, "operator": operator, "math": math, "builtins": builtins}


@dataclass(frozen=True)
class Ref:
    """The value of a source or a step."""

    name: str


@dataclass(frozen=True, eq=False)
class Source:
    """A tensor that the model is given or holds."""

    name: str
    role: Role
    values: tuple[torch.Tensor, ...]  # an input has one for each call
    dynamic: Ranges = field(default_factory=dict)
    spread: tuple[float, float] | None = None  # set once any numbers from this range are known to do as well


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    target: str  # a Python expression, such as aten.add.Tensor or operator.getitem
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    gives: Literal["tensor", "tensors", "number", "nothing"]
    dynamic: Ranges = field(default_factory=dict)
    module: str = ""  # the submodule of the original that it belonged to

    @cached_property
    def reads(self) -> list[str]:
        return names_in((self.args, self.kwargs))

    @property
    def namespace(self) -> str:
        """Of an operator outside ATen."""
        return self.target.split(".")[2] if self.target.startswith("torch.ops.") else ""

    @property
    def function(self) -> Any:
        if library := LIBRARIES.get(self.namespace):  # The sketch may have come from another process.
            importlib.import_module(library)
        space, _, path = self.target.partition(".")
        return operator.attrgetter(path)(NAMESPACES[space])

    @property
    def is_operator(self) -> bool:
        """The other steps pick from tuples, compute sizes and assert."""
        op = self.target.removeprefix("torch.ops.")
        return self.target.startswith(("aten.", "torch.ops.")) and not is_bookkeeping(op)

    @property
    def mutates(self) -> bool:
        return isinstance(self.function, torch._ops.OpOverload) and bool(self.function._schema.is_mutable)

    def rewired(self, replacement: Callable[[Ref], Any]) -> "Step":
        args, kwargs = tree_map_only(Ref, replacement, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A function that is an argument, such as a branch of torch.cond. It is kept or dropped whole."""

    name: str
    parameters: tuple[str, ...]
    steps: tuple[Step, ...]
    outputs: Any

    def __call__(self, *arguments: Any) -> Any:
        values = dict(zip(self.parameters, arguments, strict=True))
        for step in self.steps:
            values[step.name] = _apply(step, values)
        return _looked_up(self.outputs, values)


@dataclass(frozen=True, eq=False)
class Sketch:
    sources: tuple[Source, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Any, ...]
    calls: int
    settings: tuple[str, ...] = ()  # of export, which the written model states
    other_inputs: bool = False  # whether `check` is to add calls of its own
    imports: tuple[str, ...] = ()  # what defines its custom operators

    @cached_property
    def operators(self) -> list[Step]:
        return [step for step in self.steps if step.is_operator]

    @cached_property
    def step(self) -> dict[str, Step]:
        return {step.name: step for step in self.steps}

    @property
    def inputs(self) -> list[Source]:
        return [source for source in self.sources if source.role == "input"]

    @property
    def stateful(self) -> bool:
        """It may be: what a step writes to is not traced."""
        return any(step.mutates for step in self.steps) and len(self.inputs) < len(self.sources)

    @property
    def elements(self) -> int:
        return sum(source.values[0].numel() for source in self.sources)

    @property
    def size(self) -> tuple[int, ...]:
        """Every edit that is kept makes this smaller, so the search ends."""
        dynamic = sum(len(source.dynamic) for source in self.sources)
        spelled_out = sum(source.spread is None for source in self.sources)
        counts = len(self.operators), len(self.outputs), len(self.steps), len(self.sources)
        return *counts, dynamic, self.calls, spelled_out, self.elements

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """These values, and all that they are computed from."""
        found = set(names)
        for step in reversed(self.steps):
            if step.name in found:
                found.update(step.reads)
        return found

    def descendants(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for step in self.steps:
            if found.intersection(step.reads):
                found.add(step.name)
        return found

    def results_of(self, step: Step) -> list[str]:
        """The step itself or, if it gives several tensors, the steps that pick from them."""
        if step.gives != "tensors":
            return [step.name]
        return [each.name for each in self.steps if each.target == "operator.getitem" and each.reads == [step.name]]

    def trace(self) -> Iterator[tuple[int, str, Any]]:
        """Run it in eager PyTorch: the call, name and value of everything. A later step may overwrite a value."""
        state = {source.name: source.values[0].clone() for source in self.sources if source.role != "input"}
        for call in range(self.calls):
            values = state | {source.name: source.values[call].clone() for source in self.inputs}
            yield from ((call, name, value) for name, value in values.items())
            for step in self.steps:
                values[step.name] = _apply(step, values)
                yield call, step.name, values[step.name]

    @cached_property
    def shapes(self) -> dict[str, tuple[torch.Size, torch.dtype]] | None:
        """The shape and dtype of each tensor in the first call. None if PyTorch refuses any call."""
        try:
            return {
                name: (value.shape, value.dtype)
                for call, name, value in self.trace()
                if call == 0 and isinstance(value, torch.Tensor)
            }
        except Exception:
            return None


def names_in(arguments: Any) -> list[str]:
    return list(dict.fromkeys(leaf.name for leaf in tree_leaves(arguments) if isinstance(leaf, Ref)))


def subgraphs_in(steps: Sequence[Step]) -> list[Subgraph]:
    return [leaf for step in steps for leaf in tree_leaves((step.args, step.kwargs)) if isinstance(leaf, Subgraph)]


def layout_of(tensor: torch.Tensor) -> torch.memory_format:
    """Told by the strides, since a size of 1 can make a channels-last tensor count as contiguous too."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim(), torch.contiguous_format)
    plain, other = (
        torch.empty(tensor.shape, device="meta", memory_format=each).stride()
        for each in (torch.contiguous_format, layout)
    )
    return layout if tensor.stride() == other != plain else torch.contiguous_format


def laid_out(tensor: torch.Tensor, layout: torch.memory_format) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, memory_format=layout).copy_(tensor)


def _apply(step: Step, values: Mapping[str, Any]) -> Any:
    args, kwargs = _looked_up((step.args, step.kwargs), values)
    return step.function(*args, **kwargs)


def _looked_up(arguments: Any, values: Mapping[str, Any]) -> Any:
    return tree_map_only(Ref, lambda ref: values[ref.name], arguments)
