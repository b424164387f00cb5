"""Finds what an operator gives by running it on meta tensors, which have a dtype and a shape but no data.

Constant arguments are passed as they are. What is unknown gets stand-ins, and a result is believed only as far as
the choice of stand-in cannot have mattered:

- A dtype does not depend on sizes, so sizes are tried until the operator accepts some.
- It can depend on whether a tensor has no dimensions, and on a flag. Every case is tried, and all must agree.
- It does depend on dtype arguments and strings. If one of those is unknown, so is the result.
"""

import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from edge_cts.reference.dtype_propagation import facts
from edge_cts.reference.dtype_propagation.facts import Alike, Fact, Items, Known, Number, Tensor
from edge_cts.reference.torchscript import Argument, api

_MOST_CASES = 256
_SIZES = (1, 2, 8)
_RANKS = (1, 2, 3, 4)  # for a tensor of which it is only assumed that it has dimensions
_SOME_DIMENSIONS = frozenset(_RANKS)


class _Unknowable(Exception):
    pass


def probe(schema_text: str, arguments: tuple[Fact, ...]) -> list[Fact] | None:
    """A fact for each result, or None."""
    schema = api.parse_schema(schema_text)
    if api.operator_of(schema) is None or len(arguments) != len(schema.arguments):
        return None
    tensors = [tensor for fact in arguments for tensor in facts.tensors_in(fact)]
    uniform = len({t.dtype for t in tensors}) == 1 and all(t.dtype and t.number is None for t in tensors)
    try:
        choices = [_cases(fact, formal) for fact, formal in zip(arguments, schema.arguments, strict=True)]
    except _Unknowable:
        return None
    cases = list(itertools.islice(itertools.product(*choices), _MOST_CASES + 1))
    if len(cases) > _MOST_CASES:
        return None

    ranks_hold = all(tensor.ranks is not None for tensor in tensors) and not any(
        map(_may_change_rank, arguments, schema.arguments)
    )
    sizes_hold = all(map(_is_exact, arguments))
    outcomes = [_run(schema_text, case, torch.get_default_dtype()) for case in cases]
    # Where all dtypes agree, ranks cannot change the dtype, so ranks that the operator refuses can be passed over.
    has_flags = any(fact == Number(bool) for fact in arguments)
    if None in outcomes and (has_flags or not uniform):
        return None
    results = facts.element(Items(tuple(filter(None, outcomes))))
    if not isinstance(results, Items):
        return None
    return [_weaken(fact, ranks_hold and None not in outcomes, sizes_hold) for fact in results.items]


def _cases(fact: Fact, formal: Argument) -> list[Fact]:
    match fact:
        case Tensor(dtype=None) if fact.alternatives:
            each = [
                replace(fact, dtype=dtype, alternatives=frozenset()) for dtype in sorted(fact.alternatives, key=str)
            ]
            return [case for tensor in each for case in _cases(tensor, formal)]
        case Tensor(dtype=None) | None | facts.Unreached():
            raise _Unknowable
        case Tensor(ranks=None):
            return [replace(fact, ranks=frozenset({0})), replace(fact, ranks=_SOME_DIMENSIONS)]
        case Tensor(ranks=frozenset() as ranks):
            return [replace(fact, ranks=frozenset({rank})) for rank in sorted(ranks)]
        case Number() if "dtype" in formal.name or "ScalarType" in str(formal.real_type):
            raise _Unknowable
        case Number() if fact.type is bool:
            return [facts.of_value(False), facts.of_value(True)]
        case facts.OneOf():
            return [facts.of_value(value) for value in sorted(fact.values)]
        case Items():
            combinations = itertools.product(*(_cases(item, formal) for item in fact.items))
            return [Items(items) for items in itertools.islice(combinations, _MOST_CASES + 1)]
        case Alike(item=Number() as item):
            return [Items((case,)) for case in _cases(item, formal)]
        case Alike():
            raise _Unknowable
    return [fact]


def _may_change_rank(fact: Fact, formal: Argument) -> bool:
    """An unknown size cannot, but an unknown dimension or length of a list can."""
    if isinstance(fact, Alike):
        return True
    return fact == Number(int) and formal.real_type.kind() not in ("SymIntType", "NumberType")


def _is_exact(fact: Fact) -> bool:
    if isinstance(fact, Items):
        return all(map(_is_exact, fact.items))
    return isinstance(fact, Known) or (isinstance(fact, Tensor) and fact.sizes is not None)


@functools.lru_cache(maxsize=16384)
def _run(schema_text: str, case: tuple[Fact, ...], default_dtype: torch.dtype) -> Items | None:
    """`default_dtype` is torch's, and is here to be part of the cache's key."""
    schema = api.parse_schema(schema_text)
    for values in _stand_ins(case):
        args, kwargs = [], {}
        for formal, value in zip(schema.arguments, values, strict=True):
            value = torch.device("meta") if "Device" in str(formal.type) else value
            if formal.kwarg_only:
                kwargs[formal.name] = value
            else:
                args.append(value)
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad(), torch.device("meta"):
                results = api.operator_of(schema)(*args, **kwargs)
        except Exception:  # meta kernels refuse with every type of exception
            continue
        found = facts.of_value([results] if len(schema.returns) == 1 else results or [])
        return found if isinstance(found, Items) else None
    return None


def _stand_ins(case: Sequence[Fact]) -> Iterator[list[Any]]:
    def build(fact: Fact, size: int, rank: int, number: int) -> Any:
        match fact:
            case Tensor(number=None):
                sizes = fact.sizes if fact.sizes is not None else [size] * (rank if fact.rank is None else fact.rank)
                return torch.empty(sizes, dtype=fact.dtype, device="meta")
            case Tensor():
                return fact.number
            case Items():
                return [build(item, size, rank, number) for item in fact.items]
            case Number():
                return fact.type(number)
            case Known():
                return fact.value

    tensors = [tensor for fact in case for tensor in facts.tensors_in(fact)]
    ranks = _RANKS if any(tensor.rank is None for tensor in tensors) else [0]
    sizes = _SIZES if any(tensor.sizes is None for tensor in tensors) else [1]
    for rank, size in itertools.product(ranks, sizes):
        for number in (size, 0) if Number(int) in case else (size,):
            yield [build(fact, size, rank, number) for fact in case]


def _weaken(fact: Fact, ranks_hold: bool, sizes_hold: bool) -> Fact:
    """Keep of a stand-in's result only what must hold of the real one."""
    match fact:
        case Tensor():
            return replace(fact, ranks=fact.ranks if ranks_hold else None, sizes=fact.sizes if sizes_hold else None)
        case Items():
            weakened = Items(tuple(_weaken(item, ranks_hold, sizes_hold) for item in fact.items))
            if sizes_hold:
                return weakened
            # The length may depend on sizes.
            return Alike(facts.element(weakened)) if fact.items else None
        case Alike():
            return Alike(_weaken(fact.item, ranks_hold, sizes_hold))
    return None
