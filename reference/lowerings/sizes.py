"""Sizes that vary from call to call.

A rule computes with one as with a number. Where it needs the number itself, to index or as an op's parameter, the node
is refused. A size is known by its values at many settings of the program's symbols, the ends of their ranges among
them, so two ways to write the same size are equal without any algebra.
"""

import operator
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partialmethod
from typing import Any, NoReturn

import torch

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Shape

_SETTINGS = 32
_REACH = 4096  # how far above its lower end a range without an upper one is tried


@dataclass(frozen=True, repr=False)
class Varying:
    values: tuple[int, ...]

    def __repr__(self) -> str:
        return "dynamic"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Refused("a size that it must know is dynamic")

    def _with(self, function: Callable[[int, int], Any], other: Any) -> list[Any]:
        if not isinstance(other, int | Varying):
            self._refuse()
        others = other.values if isinstance(other, Varying) else [other] * _SETTINGS
        return list(map(function, self.values, others))

    def _compute(self, function: Callable[[int, int], int], other: Any) -> Any:
        return _size(self._with(function, other))

    def _compare(self, function: Callable[[int, int], bool], other: Any) -> bool:
        first, *others = set(self._with(function, other))
        return self._refuse() if others else bool(first)

    __index__ = __int__ = __float__ = __array__ = __rfloordiv__ = __truediv__ = __rtruediv__ = _refuse
    __add__ = __radd__ = partialmethod(_compute, operator.add)
    __mul__ = __rmul__ = partialmethod(_compute, operator.mul)
    __sub__, __rsub__ = partialmethod(_compute, operator.sub), partialmethod(_compute, lambda own, other: other - own)
    __floordiv__, __mod__ = partialmethod(_compute, operator.floordiv), partialmethod(_compute, operator.mod)
    __lt__, __le__ = partialmethod(_compare, operator.lt), partialmethod(_compare, operator.le)
    __gt__, __ge__ = partialmethod(_compare, operator.gt), partialmethod(_compare, operator.ge)


def size_of(size: Any) -> Any:
    """An int or a Varying, for a size as torch has traced it."""
    if isinstance(size, int):
        return size
    if not isinstance(size, torch.SymInt) or size.node.hint is None:
        raise Refused("it depends on a number that is known only from the data")
    expression, ranges = size.node.expr, size.node.shape_env.var_to_range
    return _tried(expression, tuple((each, ranges[each].lower, ranges[each].upper) for each in expression.free_symbols))


def varies(size: Any) -> bool:
    return isinstance(size, Varying)


def broadcast(shapes: Iterable[Shape]) -> Shape:
    shapes = list(shapes)
    rank = max(map(len, shapes))
    axes = [set(sizes) - {1} for sizes in zip(*((1,) * (rank - len(each)) + each for each in shapes), strict=True)]
    if any(len(sizes) > 1 for sizes in axes):
        raise Refused(f"the shapes {' and '.join(str(list(each)) for each in shapes)} do not broadcast")
    return tuple(sizes.pop() if sizes else 1 for sizes in axes)


@lru_cache(maxsize=1024)
def _tried(expression: Any, ranges: tuple[tuple[Any, Any, Any], ...]) -> Any:
    values = {}
    for symbol, lower, upper in ranges:
        low, draw = max(int(lower), 1), random.Random(str(symbol))
        high = int(upper) if upper.is_Integer else low + _REACH
        values[symbol] = [low, high, *(draw.randint(low, high) for _ in range(_SETTINGS - 2))]
    return _size(int(expression.subs({symbol: own[at] for symbol, own in values.items()})) for at in range(_SETTINGS))


def _size(values: Iterable[int]) -> Any:
    values = tuple(values)
    return values[0] if len(set(values)) == 1 else Varying(values)
