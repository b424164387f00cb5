"""What can be known of a value without running the graph. Each fact holds on every run; None is no knowledge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from edge_cts.reference.torchscript import Type

_MOST_RANKS = 8  # a longer set counts as unknown, so that a loop that adds dimensions reaches a fixed point


@dataclass(frozen=True)
class Tensor:
    dtype: torch.dtype | None = None
    ranks: frozenset[int] | None = None  # it has one of these
    sizes: tuple[int, ...] | None = None
    identity: int | None = None  # values with the same identity are the same tensor object
    number: Any = None  # a Python number that tracing wrapped, which promotes as a number does
    alternatives: frozenset[torch.dtype] = frozenset()  # if `dtype` is None because paths differ, it has one of these

    @property
    def dtypes(self) -> frozenset[torch.dtype]:
        """Empty if it could have any."""
        return self.alternatives if self.dtype is None else frozenset({self.dtype})

    @property
    def rank(self) -> int | None:
        return next(iter(self.ranks)) if self.ranks is not None and len(self.ranks) == 1 else None


@dataclass(frozen=True)
class Known:
    """A value that is no tensor."""

    value: Any = field(compare=False)
    text: str  # compared in its place, since 1 == 1.0 == True and nan != nan


@dataclass(frozen=True)
class Number:
    """A number of which only the type is known."""

    type: type


@dataclass(frozen=True)
class OneOf:
    """An integer out of a few, such as the dtype of a tensor whose paths differ."""

    values: frozenset[int]


@dataclass(frozen=True)
class Items:
    """A list or tuple of known length."""

    items: tuple[Fact, ...]


@dataclass(frozen=True)
class Alike:
    """A list of any length, whose elements all fit one fact."""

    item: Fact


@dataclass(frozen=True)
class Unreached:
    """No run gets here with a value, as after a raise."""


Fact = Tensor | Known | Number | OneOf | Items | Alike | Unreached | None

_NUMBERS = {"IntType": int, "SymIntType": int, "FloatType": float, "BoolType": bool, "ComplexType": complex}


def of_value(value: Any) -> Fact:
    if isinstance(value, torch.Tensor):
        return Tensor(value.dtype, frozenset({value.dim()}), tuple(value.shape))
    if isinstance(value, list | tuple):
        return Items(tuple(map(of_value, value)))
    return Known(value, repr(value))


def of_type(declared: Type, *, with_shape: bool = True) -> Fact:
    match declared.kind():
        case "TensorType":
            if not with_shape or declared.dim() is None:
                return Tensor(declared.dtype())
            sizes = declared.sizes()
            return Tensor(declared.dtype(), frozenset({declared.dim()}), None if sizes is None else tuple(sizes))
        case "TupleType":
            return Items(tuple(of_type(part, with_shape=with_shape) for part in declared.containedTypes()))
        case "ListType":
            return Alike(of_type(declared.getElementType(), with_shape=with_shape))
        case "NoneType":
            return of_value(None)
    return Number(_NUMBERS[declared.kind()]) if declared.kind() in _NUMBERS else None


def element(container: Fact) -> Fact:
    """What holds of whichever element is taken."""
    if isinstance(container, Items):
        result: Fact = Unreached()
        for item in container.items:
            result = join(result, item)
        return result
    return container.item if isinstance(container, Alike) else None


def join(one: Fact, other: Fact) -> Fact:
    """What holds if either of the two does."""
    if one == other or isinstance(other, Unreached):
        return one
    if isinstance(one, Unreached):
        return other
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        if one.number is not None or other.number is not None:
            return Tensor()
        ranks = None if one.ranks is None or other.ranks is None else one.ranks | other.ranks
        dtypes = one.dtypes | other.dtypes if one.dtypes and other.dtypes else frozenset()
        return Tensor(
            one.dtype if one.dtype == other.dtype else None,
            ranks if ranks is not None and len(ranks) <= _MOST_RANKS else None,
            one.sizes if one.sizes == other.sizes else None,
            one.identity if one.identity == other.identity else None,
            alternatives=dtypes if len(dtypes) > 1 else frozenset(),
        )
    if isinstance(one, Items) and isinstance(other, Items) and len(one.items) == len(other.items):
        return Items(tuple(map(join, one.items, other.items)))
    if isinstance(one, Items | Alike) and isinstance(other, Items | Alike):
        return Alike(join(element(one), element(other)))
    types = {type(f.value) if isinstance(f, Known) else f.type if isinstance(f, Number) else None for f in (one, other)}
    return Number(only) if len(types) == 1 and (only := types.pop()) in _NUMBERS.values() and only else None


def tensors_in(fact: Fact) -> list[Tensor]:
    if isinstance(fact, Items):
        return [tensor for item in fact.items for tensor in tensors_in(item)]
    if isinstance(fact, Alike):
        return tensors_in(fact.item)
    return [fact] if isinstance(fact, Tensor) else []


def map_tensors(fact: Fact, change: Callable[[Tensor], Tensor]) -> Fact:
    if isinstance(fact, Items):
        return Items(tuple(map_tensors(item, change) for item in fact.items))
    if isinstance(fact, Alike):
        return Alike(map_tensors(fact.item, change))
    return change(fact) if isinstance(fact, Tensor) else fact


def anonymous(fact: Fact) -> Fact:
    return map_tensors(fact, lambda tensor: replace(tensor, identity=None))
