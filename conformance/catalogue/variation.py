"""Makes a family of cases from the ways in which a call can vary."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from edge_cts.conformance.case import Case, Level
from edge_cts.conformance.operands import Operand, case

Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
Makers = Mapping[str, Callable[..., Call | None]]  # by the name of the operator
Axis = Sequence[Any] | Mapping[str, Any]  # the first value is the usual one
Choice = dict[str, str]  # for each axis that departs from its usual value, the label of the other

OMITTED: Any = type("Omitted", (), {"__repr__": lambda self: "omitted"})()
_MOST_DEPARTURES = 4  # with more, one value that a backend refuses would hide the rest


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Call | None:
    """None if an operand could not be made. Keyword arguments that are OMITTED are left out."""
    if any(argument is NotImplemented for argument in (*args, *kwargs.values())):
        return None
    return function, args, {name: value for name, value in kwargs.items() if value is not OMITTED}


def family(name: str, make: Callable[..., Call | None], /, pairs: bool = True, **axes: Axis) -> Iterator[Case]:
    """The usual call, each departure from it alone and then, with `pairs`, every two departures together.

    `make` gets one value of each axis, and gives None for a combination that is not legal.
    """
    values = {
        axis: dict(v) if isinstance(v, Mapping) else {label(each): each for each in v} for axis, v in axes.items()
    }
    usual = {axis: next(iter(labelled.values())) for axis, labelled in values.items()}
    departures = [(axis, each) for axis, labelled in values.items() for each in list(labelled)[1:]]

    def made(choice: Choice) -> Call | None:
        return make(**usual | {axis: values[axis][each] for axis, each in choice.items()})

    choices: list[Choice] = [{}, *({axis: each} for axis, each in departures)]
    choices += _cover_pairs(departures, lambda choice: made(choice) is not None) if pairs else []
    for choice in choices:
        if (chosen := made(choice)) is not None:
            variant = "-".join(f"{axis}_{choice[axis]}" for axis in axes if axis in choice) or "plain"
            yield case(f"{name}/{variant}", chosen[0], *chosen[1], **chosen[2])


def grid(name: str, make: Callable[..., Call | None], /, **axes: Sequence[Any]) -> Iterator[Case]:
    """Every combination, for the few arguments that together decide an operator's geometry."""
    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        if (made := make(**chosen)) is not None:
            variant = "-".join(f"{axis}_{label(value)}" for axis, value in chosen.items())
            yield case(f"{name}/grid-{variant}", made[0], *made[1], **made[2])


def across(makers: Makers, variant: str, /, *args: Any, standard: str | None = None, **options: Any) -> Iterator[Case]:
    """One variation of several operators. Those that `standard` does not name are siblings, for the full level."""
    chosen = set(makers if standard is None else standard.split())
    if unknown := chosen - set(makers):
        raise ValueError(f"{variant} is not made for {', '.join(sorted(unknown))}")
    for name, make in makers.items():
        if (made := make(*args, **options)) is not None:
            level: Level = "standard" if name in chosen else "full"
            yield case(f"{name}/{variant}", made[0], *made[1], level=level, **made[2])


def only(makers: Makers, names: str) -> Makers:
    return {name: makers[name] for name in names.split()}


def _cover_pairs(departures: Sequence[tuple[str, str]], legal: Callable[[Choice], bool]) -> Iterator[Choice]:
    """Greedy and without randomness, so that ids do not change from one machine or release to the next."""
    pairs = [(a, b) for a, b in itertools.combinations(departures, 2) if a[0] != b[0] and legal(dict((a, b)))]
    uncovered = {frozenset(pair) for pair in pairs}
    for pair in pairs:
        if frozenset(pair) not in uncovered:
            continue
        choice = dict(pair)
        while len(choice) < _MOST_DEPARTURES:
            gains = {
                d: sum(frozenset((d, c)) in uncovered for c in choice.items()) for d in departures if d[0] not in choice
            }
            ranked = sorted((d for d in gains if gains[d]), key=lambda d: -gains[d])
            if (best := next((d for d in ranked if legal(choice | dict([d]))), None)) is None:
                break
            choice[best[0]] = best[1]
        uncovered -= set(map(frozenset, itertools.combinations(choice.items(), 2)))
        yield choice


def label(value: Any) -> str:
    """`2x3` for (2, 3), `list2` for [2], `m1` for -1."""
    match value:
        case list():
            return "list" + label(tuple(value)).replace("rank0", "")
        case tuple():
            return "x".join(map(label, value)) or "rank0"
        case torch.dtype():
            return str(value).removeprefix("torch.")
        case Operand():
            raise TypeError("an axis of operands must be a dict that labels them")
    return str(value).lower().replace("-", "m").replace("+", "")
