"""How far each element of a node's result may be off, and what an exact operator makes of that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.fx import Node

from edge_cts.reference.judging.expected import NO_PLACE, NO_POSITION, PLACE_BITS, Candidates, Origin
from edge_cts.reference.programs.queries import declared_dtype

# Runs one operator with some of its operands replaced, and gives one of its results.
Rerun = Callable[[Mapping[Node, Tensor]], Tensor]


@dataclass(frozen=True)
class Limits:
    bound: Tensor  # on each element's error
    scale: Tensor  # on the RMS of the errors, as in `Expected`
    origins: dict[int, Origin]
    places: Tensor | None = None

    @classmethod
    def of(cls, number: int, origin: Origin, bound: Tensor, scale: Tensor | None = None) -> "Limits":
        return cls(bound, torch.zeros_like(bound) if scale is None else scale, {number: origin})

    @classmethod
    def of_random(cls, number: int, value: Tensor) -> "Limits":
        origin = Origin("range of a random operator", tuple(value.shape), random=True)
        return cls.of(number, origin, torch.full(value.shape, torch.inf, dtype=torch.float64))

    def all_places(self) -> Tensor:
        if self.places is not None:
            return self.places
        return (next(iter(self.origins)) << PLACE_BITS) + torch.arange(self.bound.numel()).view(self.bound.shape)


def reach(rerun: Rerun, result: Tensor, values: Mapping[Node, Tensor], radii: Mapping[Node, Tensor]) -> list[Tensor]:
    """How the result changes when its operands are at the upper ends of their ranges, and at the lower.

    That is as far as it can move: an exact operator is monotonic on either side of a value.
    """

    def change(sign: int) -> Tensor:
        moved = rerun({node: values[node] + sign * radius for node, radius in radii.items()})
        return torch.where(result.isfinite(), moved - result, 0.0).nan_to_num(torch.inf, torch.inf, -torch.inf)

    return [change(1), change(-1)]


def carried(
    rerun: Rerun, result: Tensor, values: Mapping[Node, Tensor], operands: Mapping[Node, Limits], moves: bool
) -> Limits:
    """The limits after an exact operator. `moves` says that it only copies elements."""
    up, down = reach(rerun, result, values, {node: limits.bound for node, limits in operands.items()})
    bound = torch.maximum(up.abs(), down.abs())
    up, down = reach(rerun, result, values, {node: limits.scale for node, limits in operands.items()})
    # What is clamped on one side has lost part of its error, so it says nothing of the RMS.
    scale = torch.where((up != 0) & (down != 0), torch.maximum(up.abs(), down.abs()), 0.0)
    origins = {number: origin for limits in operands.values() for number, origin in limits.origins.items()}
    first, *others = operands.values()
    if moves:
        places = _followed(rerun, {node: limits.all_places().double() for node, limits in operands.items()})
        return Limits(bound, scale, origins, places)
    if not others and first.bound.shape == result.shape:
        return Limits(bound, scale, origins, first.places)
    # A maximum over several elements comes from any of them. It is put down to one that claims the least.
    number = max(origins, key=lambda number: (origins[number].random, origins[number].estimated))
    places = torch.full(result.shape, (number << PLACE_BITS) + NO_POSITION)
    return Limits(bound, scale, {number: replace(origins[number], slope=None, offset=None)}, places)


def choices(values: Tensor, radii: Tensor, indices: Tensor, axis: int | None, planes: int | None) -> Candidates:
    """`indices` point into `values` along `axis`, or into each plane of its last dimensions, or into all of it."""
    if planes:
        axis, distinct = -1, False
        values, radii = (each.flatten(-planes) for each in (values, radii))
    elif axis is None or values.dim() == 0:
        axis, distinct, values, radii = 0, False, values.flatten(), radii.flatten()
    else:
        distinct = True
    shape = list(values.shape)
    length, shape[axis] = shape[axis], 1
    rows = torch.arange(values.numel() // length).view(shape)
    shape[axis] = indices.numel() // rows.numel()
    table, reaches = (each.movedim(axis, -1).reshape(-1, length).clone().numpy() for each in (values, radii))
    return Candidates(table, reaches, rows.expand(shape).reshape(indices.shape).numpy(), distinct)


def moved_choices(rerun: Rerun, operand: Node, candidates: Candidates) -> Candidates:
    rows = _followed(rerun, {operand: torch.tensor(candidates.rows, dtype=declared_dtype(operand))})
    return replace(candidates, rows=rows.numpy())


def _followed(rerun: Rerun, labels: Mapping[Node, Tensor]) -> Tensor:
    """Where an operator that moves data puts each label. What it takes from elsewhere stays the same in two runs."""
    runs: Sequence[Tensor] = [rerun({node: label + shift for node, label in labels.items()}) for shift in (0, 1)]
    return torch.where(runs[1] - runs[0] == 1, runs[0], NO_PLACE).long()
