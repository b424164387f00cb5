"""Runs a graph exactly and, in step with that, several times with rounding errors of the size that is allowed.

How far the members stray at an element is what can really move it.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.reference.graphs import is_mutating, is_quantize_or_dequantize
from edge_cts.reference.judging import quantized, structure
from edge_cts.reference.judging.expected import OracleDisagrees
from edge_cts.reference.judging.limits import reach
from edge_cts.reference.judging.rounding import Rounding
from edge_cts.reference.judging.single_op import Arguments
from edge_cts.reference.oracle import as_function, evaluate, widened
from edge_cts.reference.precision import Arithmetic, unit_roundoff

MEMBERS = 8
# A step or a comparison is tried this many times as far out, on both sides, so that no near tie is missed.
_PUSH = 4
_STARTS = 2**15


@dataclass
class Values:
    """One node's result: the exact one, then that of each member. There are no others if all share one object."""

    runs: list[Any]
    storage: torch.dtype = torch.float32  # the coarsest format on the way to it
    varies: bool = False  # it depends on the inputs or on state
    random: bool = False

    @property
    def exact(self) -> Any:
        return self.runs[0]

    def of(self, run: int) -> Any:
        return self.runs[run if len(self.runs) > 1 else 0]

    @property
    def is_certain(self) -> bool:
        exact = tree_leaves(self.exact)
        return all(all(map(_same, exact, tree_leaves(member))) for member in self.runs[1:])

    def leaves(self, position: int = 0) -> list[Any]:
        return [tree_leaves(run)[position] for run in self.runs]


@dataclass
class Step:
    """What a watcher is told of a node that has run."""

    node: Node
    result: Values
    rounding: Rounding
    arguments: Arguments = field(default_factory=dict)  # the exact ones, as they were before it ran
    certain_operands: bool = True
    own_error: Tensor | None = None  # the size of the noise that was added to its first result
    activation: quantized.Activation | None = None


Environment = Mapping[Node, Values]
Watcher = Callable[[Node, Environment], Callable[[Step], None] | None]  # called before a node runs, and gives the after


def spread(runs: Sequence[Tensor]) -> Tensor:
    """Each element's RMS distance from the exact run. It is infinite where a member alone is not finite."""
    exact, *members = runs
    total = torch.zeros(exact.shape, dtype=torch.float64)
    for member in members:
        total += (member - exact).abs().square_() if exact.is_complex() else (member - exact).square_()
    total = total.div_(max(len(members), 1)).sqrt_().nan_to_num_(torch.inf, torch.inf)
    return total.masked_fill_(~exact.isfinite(), 0.0)


def is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


class Ensemble:
    """Keeps state from call to call. `held` has the value of each placeholder that is no input, by its name."""

    def __init__(self, module: GraphModule, held: Mapping[str, Any], arithmetic: Arithmetic) -> None:
        self.module, self.held, self.arithmetic = module, held, arithmetic
        self.written = structure.written(module)
        self._generator = np.random.default_rng(0)
        self._state: dict[int, list[Any]] = {}
        self._updated_at_random = False

    def __call__(self, inputs: Sequence[Any], watcher: Watcher) -> tuple[list[tuple[Node | None, Values]], Environment]:
        """Each output with its node, and the inputs as the call has left them. Call it inside `in_float64`."""
        given, starts = iter(inputs), {}
        for node in self.module.graph.find_nodes(op="placeholder"):
            if node.name in self.held:
                starts[node] = self._kept(node, self.held[node.name])
            else:
                starts[node] = self._started(node, next(given), varies=True)
        return self._run(self.module, starts, watcher), {n: v for n, v in starts.items() if n.name not in self.held}

    @cached_property
    def _written_tensors(self) -> set[int]:
        """Two nodes may name one buffer."""
        return {id(self._held_by(node)) for node in self.written if node.op == "get_attr" or node.name in self.held}

    def _held_by(self, node: Node) -> Any:
        if node.op == "get_attr":
            return structure.attribute_of(node)
        return self.held[node.name]

    def _kept(self, node: Node, value: Any) -> Values:
        if isinstance(value, GraphModule):
            return Values([as_function(value)])
        is_state = id(value) in self._written_tensors
        if id(value) not in self._state:
            count = MEMBERS + 1 if is_state else 1
            self._state[id(value)] = [tree_map_only(Tensor, widened, value) for _ in range(count)]
        return Values(self._state[id(value)], _format_of(value), is_state)

    def _started(self, node: Node, value: Any, varies: bool) -> Values:
        count = MEMBERS + 1 if node in self.written else 1
        return Values([tree_map_only(Tensor, widened, value) for _ in range(count)], _format_of(value), varies)

    def _run(self, module: GraphModule, starts: Environment, watcher: Watcher) -> list[tuple[Node | None, Values]]:
        values = dict(starts)
        last_reader = {source: node for node in module.graph.nodes for source in _needed_by(node)}
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = self._kept(node, self._held_by(node))
            elif node.op.startswith("call_"):
                after = watcher(node, values)
                step = self._step(node, values)
                values[node] = step.result
                if after:
                    after(step)
            if node.op != "output":
                for source in _needed_by(node):
                    if last_reader[source] is node:
                        values.pop(source, None)
        returned = tree_leaves(module.graph.output_node().args[0])
        return [(each, values[each]) if isinstance(each, Node) else (None, Values([each])) for each in returned]

    def _step(self, node: Node, values: Environment) -> Step:
        operands = [values[source] for source in node.all_input_nodes]
        formats = [each.storage for each in operands] + [_format_of(node.meta.get("val"))]
        result = Values([], max(formats, key=unit_roundoff), any(each.varies for each in operands))
        result.random = any(each.random for each in operands) or self._reads_random_state(node, values)
        storage = torch.float32 if quantized.runs_in_integers(node) else self.arithmetic.storage(result.storage)
        step = Step(node, result, Rounding(node, storage, self.arithmetic))
        step.certain_operands = all(each.is_certain for each in operands)
        if (nested := self._nested(node, values)) is not None:
            result.runs = [[each.of(run) for each in nested] for run in range(MEMBERS + 1)]
            result.random |= any(each.random for each in nested)
            return step

        may_draw = torch.Tag.nondeterministic_seeded in getattr(
            node.target, "tags", [torch.Tag.nondeterministic_seeded]
        )
        generator = torch.get_rng_state() if may_draw and not structure.is_exact(node) else None

        def run(number: int, replaced: Mapping[Node, Any] = {}) -> Any:
            if generator is not None:
                torch.set_rng_state(generator)  # all members make the same draw
            return _call(node, lambda source: replaced[source] if source in replaced else values[source].of(number))

        op = str(node.target)
        rounds = not (structure.is_exact(node) or is_quantize_or_dequantize(op))
        rounds |= structure.narrows(node) and not step.certain_operands
        if rounds and isinstance(node.target, torch._ops.OpOverload):
            copied = is_mutating(node)
            given = torch.fx.map_arg(structure.arguments_of(node), lambda source: values[source].exact)
            step.arguments = tree_map_only(Tensor, torch.clone, dict(given)) if copied else dict(given)
        pushed = {} if step.certain_operands else self._pushed(node, values)
        kink = None if step.certain_operands or rounds or pushed else self._kink(node, values)
        exact = run(0)
        if generator is not None and not torch.equal(generator, torch.get_rng_state()):
            result.random = True
        self._updated_at_random |= result.random and is_mutating(node)
        floats = [leaf for leaf in tree_leaves(exact) if is_float(leaf) and leaf.numel()]
        noisy = bool(floats) and (rounds or (quantized.is_dequantize(node) and result.varies))
        result.runs = [exact]
        if not noisy and node not in self.written and all(len(each.runs) == 1 for each in operands):
            return step

        self._reseed(node, floats)
        shaken = step.rounding.of_operands(step.arguments, floats[0]) if rounds and floats else 0.0
        for number in range(1, MEMBERS + 1):
            if noisy and step.certain_operands and not shaken and not is_mutating(node):
                result.runs.append(exact if rounds else exact.clone())
                continue
            replaced = self._shaken(node, values, number, shaken) if shaken else {}
            member = run(number, replaced | {source: runs[number] for source, runs in pushed.items()})
            if pushed and floats and not structure.jumps(node):  # Only the indices are to be pushed.
                member = [plain if is_float(plain) else far for plain, far in zip(run(number), member, strict=True)]
            if [*map(_shape, tree_leaves(member))] != [*map(_shape, tree_leaves(exact))]:
                raise OracleDisagrees("the shape of a result depends on rounding")
            result.runs.append(member)
        if kink:
            self._keep_near_kink(result.runs, *kink)
        if noisy:
            (self._add_rounding if rounds else partial(self._add_steps, values=values))(step)
        return step

    def _reads_random_state(self, node: Node, values: Environment) -> bool:
        return self._updated_at_random and any(len(values[source].runs) > 1 for source in node.all_input_nodes)

    def _nested(self, node: Node, values: Environment) -> list[Values] | None:
        """A block under no_grad, or the branch that every member takes, is run node by node like the rest."""
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            graph, operands = node.args[1], node.args[2:]
        elif node.target is torch.ops.higher_order.cond and values[node.all_input_nodes[0]].is_certain:
            condition: Any = torch.fx.map_arg(node.args[0], lambda source: values[source].exact)
            graph, operands = node.args[1 if condition else 2], tuple(tree_leaves(node.args[3]))
        else:
            return None
        assert isinstance(graph, Node)
        module = self._held_by(graph)
        given = [values[each] if isinstance(each, Node) else Values([each]) for each in operands]
        starts = dict(zip(module.graph.find_nodes(op="placeholder"), given, strict=True))
        return [each for _, each in self._run(module, starts, lambda node, values: None)]

    def _pushed(self, node: Node, values: Environment) -> dict[Node, list[Any]]:
        """For a step, a comparison or an index: its float operands, further out, and in pairs on opposite sides."""
        decides = any(not is_float(leaf) for leaf in tree_leaves(node.meta.get("val")) if isinstance(leaf, Tensor))
        plain = isinstance(node.target, torch._ops.OpOverload) and not is_quantize_or_dequantize(str(node.target))
        if not (plain and (decides or structure.jumps(node))) or is_mutating(node):
            return {}

        def pushed(runs: list[Tensor], number: int) -> Tensor:
            deviation = (runs[number - (number + 1) % 2] - runs[0]).nan_to_num(0, 0, 0)
            return runs[0] + (_PUSH if number % 2 else -_PUSH) * deviation

        return {
            source: [None, *(pushed(runs, number) for number in range(1, MEMBERS + 1))]
            for source in node.all_input_nodes
            if len(runs := values[source].runs) > 1 and is_float(runs[0])
        }

    def _kink(self, node: Node, values: Environment) -> list[Tensor] | None:
        """How a selection, such as relu, moves up and down with its operands."""
        selects = structure.name_of(node) and not (
            structure.only_moves(node) or is_quantize_or_dequantize(str(node.target))
        )
        sources = [each for each in node.all_input_nodes if len(values[each].runs) > 1 and is_float(values[each].exact)]
        if not (selects and sources and is_float(node.meta.get("val"))) or values[sources[0]].exact.is_complex():
            return None
        exact = {source: values[source].exact for source in sources}
        radii = {source: _PUSH * spread(values[source].runs).nan_to_num(0, 0) for source in sources}
        rerun = partial(rerun_with, node, values, 0)
        return [change / _PUSH for change in reach(rerun, rerun({}), exact, radii)]

    def _keep_near_kink(self, runs: list[Tensor], up: Tensor, down: Tensor) -> None:
        """Just outside relu's range, every member may be clamped by chance where a backend is not."""
        missed = spread(runs) < torch.maximum(up.abs(), down.abs()) / 4
        above, below = (runs[0][missed] + change[missed] for change in (up, down))
        for member in runs[1:] if len(above) else ():
            member.masked_scatter_(missed, torch.where(self._noise(above.shape) > 0, above, below))

    def _shaken(self, node: Node, values: Environment, number: int, share: float) -> dict[Node, Tensor]:
        fixed = structure.updated_by(node)
        return {
            source: value * (share * self._noise(value.shape)).add_(1)
            for source in node.all_input_nodes
            if source not in fixed and is_float(value := values[source].of(number))
        }

    def _add_rounding(self, step: Step) -> None:
        for position, exact in enumerate(tree_leaves(step.result.exact)):
            if not (is_float(exact) and exact.numel()):
                continue
            size, common = step.rounding.of_result(step.arguments, exact)
            step.own_error = size if step.own_error is None else step.own_error
            if (spared := step.rounding.spares(exact)) is not None:
                size = size.masked_fill(spared, 0.0)
            # A kernel that truncates, or whose polynomial is a little low, errs the same way everywhere.
            bias = size * exact.sgn().nan_to_num_(0)
            size = size * (1 + 1j) if exact.is_complex() else size
            for number, member in enumerate(step.result.leaves(position)[1:], 1):
                moved = torch.addcmul(member, size, self._noise(exact.shape))
                moved.add_(bias, alpha=common * self._generator.choice((-1, 1)))
                if is_mutating(step.node):
                    member.copy_(moved)
                else:  # A composite operator may hand back an operand, which others share.
                    step.result.runs[number] = _with_leaf(step.result.runs[number], member, moved)

    def _add_steps(self, step: Step, values: Environment) -> None:
        source = structure.quantized_source(step.node)
        unrounded = values[source].exact if source else None
        step.activation = activation = quantized.Activation(step.node, lambda each: values[each].exact, unrounded)
        step.own_error = size = activation.noise(step.result.exact, self.arithmetic)
        unsaturated = [MEMBERS, *self._generator.choice(range(1, MEMBERS), MEMBERS // 2 - 1, replace=False)]
        for number, member in enumerate(step.result.runs[1:], 1):
            member.addcmul_(size, self._noise(member.shape))
            if not activation.range:
                continue
            member.clamp_(*activation.range)
            # A backend that fuses across this node, or runs both sides in float, does not saturate here.
            if source and number in unsaturated:
                before = values[source].of(number)
                member.add_((before - before.clamp(*activation.range)).nan_to_num(0, 0, 0))

    def _reseed(self, node: Node, results: list[Tensor]) -> None:
        """By the data, so that a node's noise is the same whatever else is in the graph."""
        sample = [float(each.flatten()[:: each.numel() // 16 + 1].abs().nan_to_num(0, 0).sum()) for each in results]
        key = [structure.name_of(node), *(each.shape for each in results), *(f"{each:.3g}" for each in sample)]
        self._generator = np.random.default_rng(zlib.crc32(str(key).encode()))

    def _noise(self, shape: Sequence[int]) -> Tensor:
        """A stretch of one long sequence, which costs nothing to draw. It may not be changed."""
        count, start = math.prod(shape), int(self._generator.integers(_STARTS))
        return _sequence((count + _STARTS).bit_length())[start : start + count].view(shape)


@lru_cache(maxsize=8)
def _sequence(bits: int) -> Tensor:
    """Uniform, with a variance of 1. numpy's generators give the same numbers on every instruction set."""
    return torch.from_numpy(np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, 2**bits))


def rerun_with(node: Node, values: Environment, position: int, replaced: Mapping[Node, Tensor]) -> Tensor:
    """One result of a node on the exact values, but for those replaced. Nothing is updated."""
    updated = structure.updated_by(node)

    def value_of(source: Node) -> Any:
        value = replaced[source] if source in replaced else values[source].exact
        return tree_map_only(Tensor, torch.clone, value) if source in updated else value

    result: Tensor = tree_leaves(_call(node, value_of))[position]
    return result


def _call(node: Node, value_of: Callable[[Node], Any]) -> Any:
    if node.op == "call_function":
        try:
            return evaluate(node, value_of)
        except NotImplementedError as error:
            raise OracleDisagrees(f"PyTorch cannot run {node.target} in float64: {error}") from error
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
    if node.op == "call_method":
        return getattr(args[0], str(node.target))(*args[1:], **kwargs)
    assert node.graph.owning_module is not None
    module = node.graph.owning_module.get_submodule(str(node.target))
    args = tree_map_only(Tensor, lambda each: each.float() if each.is_floating_point() else each, args)
    return tree_map_only(Tensor, widened, module(*args, **kwargs))


def _needed_by(node: Node) -> list[Node]:
    """A dequantize node also looks at what was quantized."""
    source = structure.quantized_source(node)
    return [*node.all_input_nodes, *([source] if source else [])]


def _format_of(value: Any) -> torch.dtype:
    formats = [leaf.dtype.to_real() for leaf in tree_leaves(value) if is_float(leaf)]
    return max(formats, key=unit_roundoff, default=torch.float64)


def _with_leaf(tree: Any, old: Tensor, new: Tensor) -> Any:
    return tree_map_only(Tensor, lambda leaf: new if leaf is old else leaf, tree)


def _shape(value: Any) -> Any:
    return getattr(value, "shape", None)


def _same(exact: Any, member: Any) -> bool:
    if not isinstance(exact, Tensor):
        return bool(exact == member) or exact != exact
    return exact is member or torch.equal(exact, member) or bool(((exact == member) | (exact != exact)).all())
