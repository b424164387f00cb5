"""Chooses the calls to add: a smaller one, a larger one and one with other values, where the given ones lack them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from edge_cts.conformance.case import Model
from edge_cts.conformance.models.other_inputs.kinds import Kind, kind_of
from edge_cts.conformance.models.other_inputs.rehearsal import Call, Rehearsal, Take
from edge_cts.conformance.models.other_inputs.sizes import Dimensions, Sizes, input_nodes
from edge_cts.conformance.models.other_inputs.values import Way, resized, varied

_CLEAR_CHANGE = 0.1  # relative: beyond what any precision loses
_ROUNDING = 16  # in units of the output's epsilon: a change that summing in another order may make
_ADVICE = "so a program that ignores its inputs would pass; give others in later_inputs() of a model file"


def other_calls(
    model: Model, program: ExportedProgram, rounded: Callable[[Tensor], Tensor], calibrated: bool, seed: int
) -> tuple[list[Call], str]:
    """The calls to make after the model's own, and why they prove too little, if they do."""
    given = [tree_leaves(call) for call in model.inputs]
    tensors = [at for at, value in enumerate(given[0]) if isinstance(value, Tensor) and value.numel()]
    unvaried = [at for at in tensors if all(_same(call[at], given[0][at]) for call in given)]
    dimensions = Dimensions(model.origin or program)
    if not (unvaried or dimensions.symbols):
        return [], ""
    search = _Search(model, program, tensors, rounded, calibrated, seed)
    for larger in (False, True):
        search.add_other_sizes(dimensions, larger)
    has_sizes = bool(search.added)
    # Latency is measured at the sizes of the first call or, if the model has state, of the last. So these come last.
    change = search.add_other_values(unvaried)
    if search.rehearsal.stateful and search.added:
        search.add_last_given()  # It also shows what the calls before it did to the state.
    if change or has_sizes or unvaried != tensors or not tensors:
        return search.added, ""
    if change is None:
        like = " and within the ranges that the example calibrates" if calibrated else ""
        return search.added, f"no other input was found that is valid for the model{like}, {_ADVICE}"
    return search.added, f"no other input was found that changes the outputs, {_ADVICE}"


class _Search:
    def __init__(
        self,
        model: Model,
        program: ExportedProgram,
        tensors: Sequence[int],
        rounded: Callable[[Tensor], Tensor],
        calibrated: bool,
        seed: int,
    ) -> None:
        self.added: list[Call] = []
        self.rehearsal = Rehearsal(model.module, program, model.inputs, calibrated, seed)
        self._given, self._rounded, self._seed = model.inputs, rounded, seed
        example, nodes = tree_leaves(model.inputs[0]), input_nodes(program)
        self._kinds = {at: kind_of(example[at], nodes[at]) for at in tensors}

    def add_other_sizes(self, dimensions: Dimensions, larger: bool) -> None:
        """Every dimension that can, and that no given call does, goes the same way in one call."""
        example, *later = (dimensions.sizes_in(tree_leaves(call)) for call in self._given)
        sizes, best = example, None
        for symbol, size in example.items():
            seen = [each[symbol] for each in later if each]
            if any(other > size if larger else other < size for other in seen):
                continue
            for other in dimensions.others(symbol, size, larger):
                tried = {**sizes, symbol: other}
                if take := next(filter(None, map(self.rehearsal.attempt, self._resized(dimensions, tried))), None):
                    sizes, best = tried, take
                    break
        self._add(best)

    def add_other_values(self, positions: Sequence[int]) -> float | None:
        """Gives how clearly the call changes the results, from 0 to 1, or None if no call is valid."""
        if not positions:
            return None
        repeated = self.rehearsal.attempt(self._given[-1]) if self.rehearsal.stateful else self.rehearsal.latest
        best, most = None, None
        for way in Way:
            if (take := self._with_other_values(positions, way)) is None:
                continue
            change = _change(take, repeated or self.rehearsal.latest)
            if most is None or change > most:
                best, most = take, change
            if most == 1:
                break
        self._add(best)
        return most

    def add_last_given(self) -> None:
        self._add(self.rehearsal.attempt(self._given[-1]))

    def _with_other_values(self, positions: Sequence[int], way: Way) -> Take | None:
        """All of those inputs at once or, failing that, as many as the model takes."""
        last = tree_leaves(self._given[-1])
        others = {
            at: self._rounded(varied(last[at], self._kinds[at], way, (self._seed, way.value))) for at in positions
        }
        others = {at: other for at, other in others.items() if not _same(other, last[at])}
        best = self.rehearsal.attempt(_replaced(self._given[-1], others)) if others else None
        if best or len(others) < 2:
            return best
        kept: dict[int, Tensor] = {}
        for at, other in others.items():
            if take := self.rehearsal.attempt(_replaced(self._given[-1], {**kept, at: other})):
                best, kept[at] = take, other
        return best

    def _resized(self, dimensions: Dimensions, sizes: Sizes) -> Iterator[Call]:
        example = tree_leaves(self._given[0])
        shapes = {at: shape for at, shape in dimensions.shapes(example, sizes).items() if at in self._kinds}
        others = {at: resized(example[at], self._kinds[at], shape) for at, shape in shapes.items()}
        yield _replaced(self._given[0], others)
        # An index may point into an axis that has shrunk.
        pairs = (pair for at, shape in shapes.items() for pair in zip(shape, example[at].shape, strict=True))
        if shrunk := [new for new, old in pairs if 0 < new < old]:
            indices = (at for at, kind in self._kinds.items() if kind is Kind.DISCRETE)
            if wrapped := {at: others.get(at, example[at]) % min(shrunk) for at in indices}:
                yield _replaced(self._given[0], others | wrapped)

    def _add(self, take: Take | None) -> None:
        if take:
            self.rehearsal.keep(take)
            self.added.append(take.call)


def _replaced(call: Call, others: Mapping[int, Tensor]) -> Call:
    leaves, structure = tree_flatten(call)
    return tuple(tree_unflatten([others.get(at, leaf) for at, leaf in enumerate(leaves)], structure))


def _same(one: Any, other: Tensor) -> bool:
    alike = isinstance(one, Tensor) and one.shape == other.shape
    return alike and bool(((one == other) | (one.isnan() & other.isnan())).all())


def _change(take: Take, repeated: Take) -> float:
    pairs = list(zip([*take.results, *take.state], [*repeated.results, *repeated.state], strict=False))
    return sum(min(_distance(*pair) / _CLEAR_CHANGE, 1) for pair in pairs) / max(len(pairs), 1)


def _distance(one: Tensor, other: Tensor) -> float:
    """Relative to each element, so that large values beside it hide nothing. Those that stay do not count."""
    if one.shape != other.shape or not one.is_floating_point():
        return float(not _same(one, other))
    moved = ((one.double() - other).abs() / torch.maximum(one.abs(), other.abs())).nan_to_num(0)
    moved = moved[moved > _ROUNDING * torch.finfo(one.dtype).eps]
    return float(moved.mean()) if moved.numel() else 0.0
