"""Writes a case in one line: `case("conv2d/padded", F.conv2d, X(1, 3, 8, 8), W(4, 3, 3, 3), padding=1)`."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from edge_cts.conformance.case import Case, Level, Model, Usage

__all__ = ["Dynamic", "Integer", "Operand", "State", "Usage", "W", "X", "case"]

Draw = Callable[[np.random.Generator, tuple[int, ...]], ArrayLike]
CALLS = 3
_UNPACKABLE = {"stateful", "random", "distribution", "alone"}
_ORDINARY = Usage()


@dataclass(frozen=True)
class Dynamic:
    """A dimension that takes its sizes in turn, one in each call. Equal ones are one dimension."""

    name: str
    sizes: tuple[int, ...]

    def at(self, call: int) -> int:
        return self.sizes[call % len(self.sizes)]


class Integer:
    """An input that is a Python int, and takes its values in turn. If they differ, it is exported as dynamic."""

    def __init__(self, first: int, *later: int) -> None:
        self.values = first, *later

    def at(self, call: int) -> int:
        return self.values[call % len(self.values)]


@dataclass(frozen=True)
class Operand:
    """A tensor that is yet to be drawn. Each method gives a changed copy."""

    shape: tuple[int | Dynamic, ...]
    role: Literal["input", "parameter", "buffer", "statistic"]
    draw: Draw
    dtype: torch.dtype = torch.float32
    layout: torch.memory_format = torch.contiguous_format
    tags: frozenset[str] = frozenset()  # that a case gets for having this operand
    turns: tuple[int, ...] = ()  # if there are any, what it is filled with in each call

    def normal(self, mean: float = 0, std: float = 1) -> "Operand":
        return replace(self, draw=lambda rng, shape: rng.normal(mean, std, shape))

    def uniform(self, low: float, high: float) -> "Operand":
        return replace(self, draw=lambda rng, shape: rng.uniform(low, high, shape))

    def integers(self, low: int, high: int, dtype: torch.dtype = torch.int64) -> "Operand":
        """From low up to, but not including, high."""
        return replace(self, draw=lambda rng, shape: rng.integers(low, high, shape), dtype=dtype)

    def among(self, *values: float) -> "Operand":
        """Each of the values about equally often, in a random order."""
        return replace(self, draw=lambda rng, shape: rng.permutation(np.resize(values, math.prod(shape))))

    def exactly(self, values: ArrayLike) -> "Operand":
        return replace(self, draw=lambda rng, shape: np.resize(values, shape))

    def in_turn(self, *values: int) -> "Operand":
        """Filled with one integer in each call, such as a position or the choice of a branch."""
        return replace(self, turns=values, dtype=torch.int64)

    def of(self, dtype: torch.dtype) -> "Operand":
        return replace(self, dtype=dtype)

    def mask(self) -> "Operand":
        return self.among(1, 0).of(torch.bool)

    def channels_last(self) -> "Operand":
        return replace(self, layout=torch.channels_last_3d if len(self.shape) == 5 else torch.channels_last)

    def tagged(self, tag: str) -> "Operand":
        return replace(self, tags=self.tags | {tag})

    def as_input(self) -> "Operand":
        return replace(self, role="input")

    def as_constant(self) -> "Operand":
        return replace(self, role="parameter")

    def sizes(self, call: int = 0) -> tuple[int, ...]:
        return tuple(size.at(call) if isinstance(size, Dynamic) else size for size in self.shape)

    def tensor(self, rng: np.random.Generator, call: int = 0) -> torch.Tensor:
        shape = self.sizes(call)
        drawn = np.full(shape, self.turns[call % len(self.turns)]) if self.turns else self.draw(rng, shape)
        values = torch.from_numpy(np.array(drawn).reshape(shape))
        return torch.empty(shape, dtype=self.dtype, memory_format=self.layout).copy_(values)


def X(*shape: int | Dynamic) -> Operand:
    """An input, drawn anew for each call from a standard normal distribution."""
    return Operand(shape, "input", lambda rng, shape: rng.standard_normal(shape))


def W(*shape: int) -> Operand:
    """A weight, scaled so that a layer keeps its input's magnitude."""
    return Operand(shape, "parameter", lambda rng, shape: rng.normal(0, max(math.prod(shape[1:]), 1) ** -0.5, shape))


def State(*shape: int) -> Operand:
    """A buffer, which the case may update in place."""
    return replace(X(*shape), role="buffer")


def case(
    id: str,
    function: Callable[..., Any],
    /,
    *args: Any,
    subject: str = "",
    tags: Iterable[str] = (),
    level: Level = "standard",
    calls: int = CALLS,
    usage: Usage = _ORDINARY,
    **kwargs: Any,
) -> Case:
    """A case that calls `function(*args, **kwargs)`. `subject` is operator names, with spaces between.

    There are more than `calls` calls if something has more values to take in turn.
    """
    leaves = tree_leaves((args, kwargs))
    operands = [leaf for leaf in leaves if isinstance(leaf, Operand)]
    integers = [leaf.values for leaf in leaves if isinstance(leaf, Integer)]
    dimensions = [size.sizes for operand in operands for size in operand.shape if isinstance(size, Dynamic)]
    calls = max(calls, 5) if usage.neighbours else calls  # It takes so many for one to come and go.
    calls = max([calls, *map(len, integers + dimensions), *(len(operand.turns) for operand in operands)])
    build = functools.partial(_build, function, args, kwargs, calls, usage)
    found = {
        "alone": bool(integers) or calls != CALLS or usage != _ORDINARY,
        "dynamic": bool(dimensions),
        "stateful": any(operand.role == "buffer" for operand in operands),
        "channels_last": any(operand.layout != torch.contiguous_format for operand in operands),
        "unquantized": not any(x.role == "input" and x.dtype == torch.float32 for x in operands),
    }
    all_tags = frozenset(tags).union(*(operand.tags for operand in operands))
    all_tags |= {tag for tag, present in found.items() if present}
    if usage.relaid and (calls < 2 or all_tags & {"stateful", "dynamic"}):
        raise ValueError(f"{id}: a case that is relaid needs two calls or more, and no state or dynamic dimension")
    return Case(id, build, tuple(subject.split()), all_tags, level, packable=not all_tags & _UNPACKABLE)


def _build(
    function: Callable[..., Any], args: Any, kwargs: Any, count: int, usage: Usage, rng: np.random.Generator
) -> Model:
    leaves, structure = tree_flatten((args, kwargs), is_leaf=lambda leaf: isinstance(leaf, Operand | torch.Size))
    inputs = list(filter(_is_input, leaves))
    module = with_arity(_Function, len(inputs))(function, leaves, structure, rng)
    calls = [tuple(x.at(n) if isinstance(x, Integer) else x.tensor(rng, n) for x in inputs) for n in range(count)]
    if usage.relaid:
        calls[-1] = tuple(map(_relaid, calls[-1]))
    return Model(module.eval(), calls, dynamic_shapes(inputs), usage=usage)


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, Integer) or (isinstance(leaf, Operand) and leaf.role == "input")


def _relaid(value: Any) -> Any:
    """Contiguous if it was not. Otherwise its second axis comes last in memory, or the first of a matrix."""
    if not isinstance(value, torch.Tensor) or value.dim() < 2:
        return value
    axis = min(1, value.dim() - 2)
    return value.movedim(axis, -1).contiguous().movedim(-1, axis) if value.is_contiguous() else value.contiguous()


def dynamic_shapes(inputs: Sequence[Operand | Integer]) -> Any:
    """As torch.export takes them."""
    dynamic = {size for x in inputs if isinstance(x, Operand) for size in x.shape if isinstance(size, Dynamic)}
    dims = {size: torch.export.Dim(size.name, min=min(size.sizes), max=max(size.sizes)) for size in dynamic}

    def of(x: Operand | Integer) -> Any:
        if isinstance(x, Operand):
            return {axis: dims[size] for axis, size in enumerate(x.shape) if isinstance(size, Dynamic)}
        low, high = min(x.values), max(x.values)
        return torch.export.Dim.DYNAMIC(min=low, max=high) if low < high else None

    shapes = tuple(map(of, inputs))
    return shapes if any(shapes) else None


class _Function(torch.nn.Module):
    def __init__(
        self, function: Callable[..., Any], leaves: list[Any], structure: TreeSpec, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.function, self.leaves, self.structure = function, leaves, structure
        for position, leaf in enumerate(leaves):
            if not isinstance(leaf, Operand) or leaf.role == "input":
                continue
            if leaf.role == "parameter" and leaf.dtype.is_floating_point:
                self.register_parameter(f"w{position}", torch.nn.Parameter(leaf.tensor(rng), requires_grad=False))
            else:
                self.register_buffer(f"w{position}", leaf.tensor(rng))

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = iter(inputs)
        values = [
            next(given) if _is_input(leaf) else getattr(self, f"w{at}") if isinstance(leaf, Operand) else leaf
            for at, leaf in enumerate(self.leaves)
        ]
        args, kwargs = tree_unflatten(values, self.structure)
        result = self.function(*args, **kwargs)
        # The named tuples of max and sort cannot be serialized, which is not what a case of max is about.
        return tuple(result) if isinstance(result, tuple) else result


@functools.cache
def with_arity(module_class: Any, arity: int, hints: tuple[str, ...] = ()) -> Any:
    """A subclass whose `forward(*inputs)` shows named arguments, which is what `dynamic_shapes` is matched against.

    `hints` are what the inputs were called, and become part of those names.
    """

    def forward(self: torch.nn.Module, *inputs: Any) -> Any:
        return module_class.forward(self, *inputs)

    endings = [re.sub(r"\W", "_", f"_{hint}", flags=re.ASCII) for hint in hints] or [""] * arity
    names = ["self", *(f"x{position}{ending}" for position, ending in enumerate(endings))]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    forward.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])  # type: ignore[attr-defined]
    return type(module_class.__name__, (module_class,), {"forward": forward})
