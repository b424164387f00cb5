"""What makes the members of the ensemble differ from the exact run, one node at a time."""

import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.reference.judging import quantized, structure
from edge_cts.reference.judging.limits import reach
from edge_cts.reference.judging.members import MEMBERS, Environment, Values, is_float, rerun_with, spread
from edge_cts.reference.judging.rounding import Rounding
from edge_cts.reference.judging.single_op import Arguments
from edge_cts.reference.programs.queries import is_mutating, is_quantization, name_of

# A step, a comparison or a kink is tried this many times as far out, on both sides, so that no near tie is missed.
_PUSH = 4
_STARTS = 2**15
_ENDS = np.array([(_STARTS, 2)] * MEMBERS)
_SMALL = 2**12  # Up to so many elements, it is the number of steps that takes the time.


class Noise:
    """Seeded by a node's results, so that it is the same whatever else is in the graph."""

    def __init__(self, node: Node, results: Sequence[Tensor]) -> None:
        self.node, self.results = node, results

    @cached_property
    def generator(self) -> np.random.Generator:
        node, results = self.node, self.results
        sample = [float(each.flatten()[:: each.numel() // 16 + 1].abs().nan_to_num(0, 0).sum()) for each in results]
        key = [name_of(node), *(each.shape for each in results), *(f"{each:.3g}" for each in sample)]
        return np.random.default_rng(zlib.crc32(str(key).encode()))

    def like(self, tensor: Tensor) -> Tensor:
        """A stretch of one long sequence, which costs nothing to draw. It may not be changed."""
        return _stretch(int(self.generator.integers(_STARTS)), tensor)

    def starts_and_signs(self) -> tuple[list[int], list[int]]:
        """For each member, where its stretch starts, and which way it leans."""
        starts, sides = self.generator.integers(_ENDS).T.tolist()
        return starts, [2 * side - 1 for side in sides]


def _stretch(start: int, tensor: Tensor) -> Tensor:
    return _sequence_for(tensor)[start : start + tensor.numel()].view(tensor.shape)


def _sequence_for(tensor: Tensor) -> Tensor:
    return _sequence((tensor.numel() + _STARTS).bit_length())


@lru_cache(maxsize=8)
def _sequence(bits: int) -> Tensor:
    """Uniform, with a variance of 1. numpy's generators give the same numbers on every instruction set."""
    return torch.from_numpy(np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, 2**bits))


def pushed_operands(node: Node, values: Environment) -> dict[Node, list[Tensor]]:
    """For a step, a comparison or an index: its float operands, further out, and in pairs on opposite sides."""
    decides = any(not is_float(leaf) for leaf in tree_leaves(node.meta.get("val")) if isinstance(leaf, Tensor))
    if not (_is_plain(node) and (decides or structure.jumps(node))) or is_mutating(node):
        return {}

    def pushed(exact: Tensor, *members: Tensor) -> list[Tensor]:
        deviations = [(member - exact).nan_to_num(0, 0, 0) for member in members[::2]]
        return [exact, *(exact + factor * each for each in deviations for factor in (_PUSH, -_PUSH))]

    return {source: pushed(*values[source].runs) for source in _uncertain_floats(node, values)}


def shaken_operands(node: Node, values: Environment, number: int, share: float, noise: Noise) -> dict[Node, Tensor]:
    fixed = structure.updated_by(node)
    return {
        source: value * (share * noise.like(value)).add_(1)
        for source in node.all_input_nodes
        if source not in fixed and is_float(value := values[source].of(number))
    }


def slopes_of_kink(node: Node, values: Environment) -> list[Tensor] | None:
    """How a selection, such as relu, moves up and down with its operands."""
    sources = _uncertain_floats(node, values)
    if structure.only_moves(node) or not (_is_plain(node) and sources and is_float(node.meta.get("val"))):
        return None
    exact = {source: values[source].exact for source in sources}
    if any(each.is_complex() for each in exact.values()):
        return None
    radii = {source: _PUSH * spread(values[source].runs).nan_to_num(0, 0) for source in sources}
    rerun = partial(rerun_with, node, values, 0)
    return [change / _PUSH for change in reach(rerun, rerun({}), exact, radii)]


def keep_near_kink(runs: list[Tensor], slopes: list[Tensor], noise: Noise) -> None:
    """Just outside relu's range, every member may be clamped by chance where a backend is not."""
    missed = spread(runs) < torch.maximum(*map(torch.abs, slopes)) / 4
    above, below = (runs[0][missed] + change[missed] for change in slopes)
    for member in runs[1:] if len(above) else ():
        member.masked_scatter_(missed, torch.where(noise.like(above) > 0, above, below))


def add_rounding(result: Values, rounding: Rounding, arguments: Arguments, noise: Noise) -> Tensor:
    """Gives the size of the error of the first float result."""
    sizes = []
    for position, exact in enumerate(tree_leaves(result.exact)):
        if not (is_float(exact) and exact.numel()):
            continue
        size, common = rounding.of_result(arguments, exact)
        if (unit := quantized.truncation(rounding.node, arguments, exact)) is not None:
            size = result.least_spread = torch.maximum(size, unit / 12**0.5)
        sizes.append(size)
        if (spared := rounding.spares(exact)) is not None:
            size = size.masked_fill(spared, 0.0)
        # A kernel that truncates, or whose polynomial is a little low, errs the same way everywhere.
        bias = size * exact.sgn().nan_to_num_(0)
        if unit is not None:  # On average half a unit is lost, whatever the sign, so later sums do not cancel it.
            bias += unit / 2 / common
        size = size * (1 + 1j) if exact.is_complex() else size
        members, in_place = result.leaves(position)[1:], is_mutating(rounding.node)
        all_moved = _moved(members, size, bias, common, noise)
        for number, (member, moved) in enumerate(zip(members, all_moved, strict=True), 1):
            if in_place:
                member.copy_(moved)
            else:  # It may be the exact run's own tensor, or an operand that a composite operator has handed back.
                result.runs[number] = _with_leaf(result.runs[number], member, moved)
    return sizes[0]


def _moved(members: list[Tensor], size: Tensor, bias: Tensor, common: float, noise: Noise) -> Iterable[Tensor]:
    first, (starts, signs) = members[0], noise.starts_and_signs()
    if first.numel() > _SMALL or first.is_complex() or not first.is_contiguous():
        return (
            torch.addcmul(member, size, _stretch(start, first)).add_(bias, alpha=common * sign)
            for member, start, sign in zip(members, starts, signs, strict=True)
        )
    stretches = _sequence_for(first).unfold(0, first.numel(), 1)[starts].view(MEMBERS, *first.shape)
    leanings = torch.tensor(signs, dtype=torch.float64).view(MEMBERS, *[1] * first.dim())
    stacked = torch.stack(members).addcmul_(size, stretches).addcmul_(bias, leanings, value=common)
    return list(torch.ops.aten.unbind_copy.int(stacked))


def add_steps(
    result: Values, activation: quantized.Activation, size: Tensor, unrounded: Values | None, noise: Noise
) -> None:
    unsaturated = [MEMBERS, *noise.generator.choice(range(1, MEMBERS), MEMBERS // 2 - 1, replace=False)]
    for number, member in enumerate(result.runs[1:], 1):
        member.addcmul_(size, noise.like(member))
        if not activation.range:
            continue
        member.clamp_(*activation.range)
        # A backend that fuses across this node, or runs both sides in float, does not saturate here.
        if unrounded and number in unsaturated:
            before = unrounded.of(number)
            member.add_((before - before.clamp(*activation.range)).nan_to_num(0, 0, 0))


def _is_plain(node: Node) -> bool:
    return bool(name_of(node)) and not is_quantization(node)


def _uncertain_floats(node: Node, values: Environment) -> list[Node]:
    return [each for each in node.all_input_nodes if len(values[each].runs) > 1 and is_float(values[each].exact)]


def _with_leaf(tree: Any, old: Tensor, new: Tensor) -> Any:
    return new if tree is old else tree_map_only(Tensor, lambda leaf: new if leaf is old else leaf, tree)
