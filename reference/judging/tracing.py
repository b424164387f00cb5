"""Gives each output its limits: those of the last inexact operator, carried through the exact ones after it.

So an exact operator after a result, or other values beside it, change nothing of how it is judged.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.judging import operators, quantized, structure
from edge_cts.reference.judging.ensemble import NodeRun
from edge_cts.reference.judging.expected import Candidates, Origin
from edge_cts.reference.judging.limits import Limits, carried, choices, moved_choices
from edge_cts.reference.judging.members import Environment, Values, rerun_with, spread
from edge_cts.reference.judging.single_op import rounding_unit, ulp_bound, ulps_of
from edge_cts.reference.programs.queries import arguments_of, is_dequantize, is_getitem, name_of

GRAPH_FACTOR = 2.5  # the RMS limit, in spreads of the ensemble
_CHOICE_FACTOR = 2  # how far a value may move when an index is chosen, in RMS limits

Known = Limits | Candidates | None  # None: exact, or an integer that the members alone can speak for


class Tracer:
    """Watches the ensemble through one call."""

    def __init__(self, module: GraphModule, updated: list[Node], arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.numbers = {node: number for number, node in enumerate(module.graph.nodes)}
        self._tail = _tail([*module.graph.output_node().all_input_nodes, *updated])
        self._known: dict[Node, list[tuple[Known, int]]] = {}

    def known(self, node: Node, values: Values, position: int = 0) -> Known:
        runs = values.leaves(position)
        if node in self._known:
            known, version = self._known[node][position]
            if version == _version(runs[0]):  # Or else it has been updated since, through a view.
                return known
        return self._estimated(node, values, position)

    def __call__(self, node: Node, values: Environment) -> Callable[[NodeRun], None] | None:
        if node not in self._tail:
            return None
        # Before it runs, since it may update an operand.
        after_exact = self._after_exact(node, values) if structure.passes_limits_on(node) else None
        return partial(self._record, after_exact, values)

    def _record(self, known: list[Known] | None, values: Environment, ran: NodeRun) -> None:
        leaves = tree_leaves(ran.result.exact)
        if known is None:
            known = [self._of_inexact(ran, values, position) for position in range(len(leaves))]
        self._known[ran.node] = [(each, _version(leaf)) for each, leaf in zip(known, leaves, strict=True)]

    def _after_exact(self, node: Node, values: Environment) -> list[Known] | None:
        """None if the operands' limits do not say enough."""
        if is_getitem(node):
            source, position = node.args
            assert isinstance(source, Node) and isinstance(position, int)
            flat = all(isinstance(each, Tensor) for each in values[source].exact)
            return [self.known(source, values[source], position)] if flat else None
        uncertain = [each for each in node.all_input_nodes if values[each].random or not values[each].is_certain]
        tensors = [each for each in node.all_input_nodes if isinstance(values[each].exact, Tensor)]
        known = {each: self.known(each, values[each]) for each in tensors}
        limits = {each: found for each, found in known.items() if isinstance(found, Limits)}
        indices = {each: found for each, found in known.items() if isinstance(found, Candidates)}
        exact = {each: values[each].exact for each in limits}
        results = tree_leaves(node.meta.get("val"))
        rerun = [partial(rerun_with, node, values, position) for position in range(len(results))]
        if (
            structure.chooses_index(node)
            and set(uncertain) <= set(limits)
            and not any(v.random for v in map(values.get, limits) if v)
        ):
            source = node.all_input_nodes[0]
            if not limits and structure.first_tie_wins(node) and not values[source].exact.isnan().any():
                return [None] * len(results)
            radii = _CHOICE_FACTOR * limits[source].scale if limits else torch.zeros(values[source].exact.shape)
            chosen = _chosen(node, values[source].exact, radii, rerun[-1]({}))
            ranked = (
                carried(rerun[0], rerun[0]({}), exact, limits, moves=False) if limits and len(results) > 1 else None
            )
            return [*[ranked] * (len(results) - 1), chosen]
        if len(indices) == 1 and not limits and set(uncertain) <= set(indices) and _moves_integers(node, indices):
            return [moved_choices(each, *next(iter(indices.items()))) for each in rerun]
        followed = limits and set(uncertain) <= set(limits) and all(map(_is_real, [*results, *exact.values()]))
        if not (followed and results) or (structure.jumps(node) and len(limits) > 1):
            return None
        found = [carried(each, each({}), exact, limits, structure.only_moves(node)) for each in rerun]
        if structure.scales_exactly(node):
            tiny = self.arithmetic.underflow(self.arithmetic.storage(results[0].dtype))
            found = [replace(e, bound=_at_least(e.bound, tiny), scale=_at_least(e.scale, tiny)) for e in found]
        return list(found)

    def _of_inexact(self, ran: NodeRun, values: Environment, position: int) -> Known:
        node, number, value = ran.node, self.numbers[ran.node], ran.result.leaves(position)[0]
        if ran.result.random or not (_is_real(value) and value.numel()):
            return self._estimated(node, ran.result, position)
        if ran.activation and (source := structure.quantized_source(node)):
            before = self._known.get(source, [(None, 0)])[0][0]
            if isinstance(before, Limits) and ran.activation.was_on_grid(value):
                return before
            if ran.activation.is_lone:
                return ran.activation.limits(number, value, values[source].spread, self.arithmetic)
        if ran.certain_operands and ran.arguments and ran.rounding.has_own_rule and not quantized.weight_error(node):
            if total := ran.rounding.sum(ran.arguments, value):
                return total.limits(number)
            bound = ulp_bound(str(node.target), ran.arguments, value, ran.rounding.storage)
            origin = Origin(f"{ulps_of(name_of(node), ran.rounding.storage)} ULP", tuple(value.shape))
            return Limits.of(number, origin, bound.clamp(min=self.arithmetic.underflow(ran.rounding.storage)))
        return self._estimated(node, ran.result, position, ran.own_error if position == 0 else None)

    def _estimated(self, node: Node, values: Values, position: int, at_least: Tensor | None = None) -> Known:
        runs, number = values.leaves(position), self.numbers[node]
        if isinstance(runs[0], float):
            runs = [torch.tensor(each, dtype=torch.float64) for each in runs]
        if not isinstance(runs[0], Tensor):
            return None
        exact = torch.view_as_real(runs[0].resolve_conj()) if runs[0].is_complex() else runs[0]
        if values.random:
            return Limits.of_random(number, exact)
        if not exact.is_floating_point() or len(runs) == 1:
            return None
        stray = spread(runs) if at_least is None else torch.maximum(spread(runs), at_least)
        if not stray.any():
            return None
        storage = self.arithmetic.storage(values.storage)
        scale = _at_least(GRAPH_FACTOR * stray, self.arithmetic.underflow(storage))
        in_steps = any(map(is_dequantize, structure.ancestors([node])))
        slope = None if runs[0].is_complex() else _slope_limit(runs, scale) + 4 * rounding_unit(storage)
        if in_steps and slope is not None:
            slope = max(slope, quantized.SLOPE)
        scale = scale[..., None].expand(exact.shape) if runs[0].is_complex() else scale
        origin = Origin("quantized graph" if in_steps else "graph", exact.shape, slope, None, in_steps, estimated=True)
        return Limits.of(number, origin, element_factor(exact.numel()) * scale, scale)


def element_factor(count: int) -> float:
    """One element's limit, in RMS limits. A spread from 8 members has the tail of Student's t, which falls as t⁻⁸."""
    return float(3 * count ** (1 / 8))


def _slope_limit(runs: list[Tensor], scale: Tensor) -> float:
    """The members' own slopes hold what noise does to a fit: one against a rounded reference comes out low."""
    usable = (scale > 0) & scale.isfinite() & runs[0].isfinite()
    values = torch.where(usable, runs[0] / scale, 0.0)
    if not (energy := float(values.square().sum())):
        return torch.inf
    weights = torch.where(usable, values / scale, 0.0).flatten() / energy
    slopes = torch.stack([(member - runs[0]).nan_to_num_(0, 0, 0).flatten() @ weights for member in runs[1:]])
    return max(GRAPH_FACTOR * float(slopes.square().mean().sqrt()), (float(usable.sum()) / energy) ** 0.5 / 4)


def _tail(outputs: list[Node]) -> set[Node]:
    """The nodes whose limits an output needs."""
    tail: set[Node] = set()
    while outputs:
        found = [node for node in structure.ancestors(outputs, structure.passes_limits_on) if node not in tail]
        tail.update(found)
        requantized = filter(None, map(structure.quantized_source, found))
        outputs = [each for each in requantized if _follows_dequantize(each)]
    return tail


def _follows_dequantize(node: Node) -> bool:
    nearest = structure.ancestors([node], structure.passes_limits_on)
    return any(map(is_dequantize, nearest)) and not any(map(structure.computes, nearest))


def _chosen(node: Node, source: Tensor, radii: Tensor, indices: Tensor) -> Candidates | None:
    if not indices.numel():
        return None
    planes = operators.POOLS_WITH_INDICES.get(name_of(node))
    return choices(source, radii, indices, arguments_of(node).get("dim"), planes)


def _moves_integers(node: Node, indices: dict[Node, Candidates]) -> bool:
    """As its data, and not as the positions to read or write."""
    given = arguments_of(node) if name_of(node) else {}
    data = tree_leaves([given.get(name) for name in ("self", "tensors", "src", "other", "values", "source")])
    wide = all(getattr(each, "dtype", None) in (torch.int32, torch.int64) for each in tree_leaves(node.meta.get("val")))
    return structure.only_moves(node) and wide and all(each in data for each in indices)


def _is_real(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _at_least(limit: Tensor, floor: float) -> Tensor:
    return torch.where(limit > 0, limit.clamp(min=floor), 0.0)


def _version(value: object) -> int:
    return value._version if isinstance(value, Tensor) else 0
