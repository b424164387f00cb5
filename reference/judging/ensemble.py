"""Runs a graph exactly and, in step with that, several times with rounding errors of the size that is allowed.

How far the members stray at an element is what can really move it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.reference.arithmetic import Arithmetic, unit_roundoff
from edge_cts.reference.judging import control_flow, disturbances, fake_quantize, operators, quantized, structure
from edge_cts.reference.judging.expected import OracleDisagrees
from edge_cts.reference.judging.members import MEMBERS, Environment, Values, caller, is_float, leaves_of
from edge_cts.reference.judging.oracle import evaluate, widened
from edge_cts.reference.judging.rounding import Rounding
from edge_cts.reference.judging.single_op import Arguments
from edge_cts.reference.programs.queries import (
    arguments_of,
    attribute_of,
    is_dequantize,
    is_mutating,
    is_quantization,
    name_of,
)
from edge_cts.reference.programs.running import as_function

# Such a one is in float64 only from its first reader to its last, or all would take twice the model's memory.
_LARGE_WEIGHT = 2**16
# In a decoder's many short calls, widening and dequantizing would be most of the work, so there it is kept if it fits.
_MANY_CALLS, _KEPT_BYTES = 8, 2 * 2**30
_AFFINE = "choose_qparams_affine", "quantize_affine", "dequantize_affine"


@dataclass
class NodeRun:
    """What a watcher is told of a node that has run."""

    node: Node
    result: Values
    rounding: Rounding
    certain_operands: bool
    arguments: Arguments = field(default_factory=dict)  # the exact ones, as they were before it ran
    own_error: Tensor | None = None  # the size of the noise that was added to its first result
    activation: quantized.Activation | None = None


# Called before a node runs, and gives what to call after it.
Watcher = Callable[[Node, Environment], Callable[[NodeRun], None] | None]


class Ensemble:
    """Keeps state over its `calls`. `held` has the value of each placeholder that is no input, by its name."""

    def __init__(self, module: GraphModule, held: Mapping[str, Any], arithmetic: Arithmetic, calls: int) -> None:
        self.module, self.held, self.arithmetic = module, held, arithmetic
        self.written = structure.written(module)
        self._state: dict[int, list[Any]] = {}
        self._dequantized: dict[Node, NodeRun] = {}
        self._room = _KEPT_BYTES if calls >= _MANY_CALLS else 0
        self._updated_at_random = False

    def __call__(self, inputs: Sequence[Any], watcher: Watcher) -> tuple[list[tuple[Node | None, Values]], Environment]:
        """Each output with its node, and the inputs as the call has left them. Call it inside `in_float64`."""
        nodes = [node for node in self.module.graph.find_nodes(op="placeholder") if node.name not in self.held]
        given = {node: self._given(node, value) for node, value in zip(nodes, inputs, strict=True)}
        return self._run(self.module, given, watcher), given

    @cached_property
    def _written_tensors(self) -> set[int]:
        """Two nodes may name one buffer."""
        return {id(self._held_by(node)) for node in self.written if node.op == "get_attr" or node.name in self.held}

    def _held_by(self, node: Node) -> Any:
        if node.op == "get_attr":
            return attribute_of(node)
        return self.held[node.name]

    def _kept(self, node: Node, value: Any) -> Values:
        if isinstance(value, GraphModule):
            return Values([as_function(value, evaluate)])
        is_state = id(value) in self._written_tensors
        if (runs := self._state.get(id(value))) is None:
            runs = [tree_map_only(Tensor, widened, value) for _ in range(MEMBERS + 1 if is_state else 1)]
            large = not is_state and isinstance(value, Tensor) and value.numel() > _LARGE_WEIGHT
            if not large or self._makes_room_for(runs[0]):
                self._state[id(value)] = runs
        return Values(runs, _format_of(value), is_state)

    def _makes_room_for(self, weight: Tensor) -> bool:
        size = weight.numel() * weight.element_size()
        if fits := size < self._room:
            self._room -= size
        return fits

    def _given(self, node: Node, value: Any) -> Values:
        count = MEMBERS + 1 if node in self.written else 1
        return Values([tree_map_only(Tensor, widened, value) for _ in range(count)], _format_of(value), varies=True)

    def _run(self, module: GraphModule, starts: Environment, watcher: Watcher) -> list[tuple[Node | None, Values]]:
        values = dict(starts)
        needs = {node: _needed_by(node) for node in module.graph.nodes}
        last_reader = {source: node for node, sources in needs.items() for source in sources}
        for node, sources in needs.items():
            for source in sources:
                if source.op in ("placeholder", "get_attr") and source not in values:
                    values[source] = self._kept(source, self._held_by(source))
            if node.op.startswith("call_"):
                after = watcher(node, values)
                ran = self._dequantized.get(node) or self._run_node(node, values)
                values[node] = ran.result
                if after:
                    after(ran)
            if node.op != "output":
                for source in sources:
                    if last_reader[source] is node:
                        values.pop(source, None)
        returned = tree_leaves(module.graph.output_node().args[0])
        return [(each, values[each]) if isinstance(each, Node) else (None, Values([each])) for each in returned]

    def _run_node(self, node: Node, values: Environment) -> NodeRun:
        operands = [values[source] for source in node.all_input_nodes]
        formats = [each.storage for each in operands] + [_format_of(node.meta.get("val"))]
        result = Values([], max(formats, key=unit_roundoff), any(each.varies for each in operands))
        result.random = any(each.random for each in operands) or self._reads_random_state(node, values)
        if name_of(node) in operators.ACTIVATIONS:
            result.least_spread = operands[0].least_spread
        storage = torch.float32 if quantized.runs_in_integers(node) else self.arithmetic.storage(result.storage)
        ran = NodeRun(node, result, Rounding(node, storage, self.arithmetic), all(each.is_certain for each in operands))
        if (nested := self._nested(node, values)) is None:
            _Evaluation(ran, values).fill(shared=node not in self.written)
        else:
            result.runs = [[each.of(run) for each in nested] for run in range(MEMBERS + 1)]
            result.random |= any(each.random for each in nested)
        self._updated_at_random |= result.random and is_mutating(node)
        constant = len(result.runs) == 1 and not (result.varies or result.random)
        # A nested graph may be called with other constants.
        if constant and is_dequantize(node) and node.graph is self.module.graph and self._makes_room_for(result.exact):
            self._dequantized[node] = ran
        return ran

    def _reads_random_state(self, node: Node, values: Environment) -> bool:
        return self._updated_at_random and any(len(values[source].runs) > 1 for source in node.all_input_nodes)

    def _nested(self, node: Node, values: Environment) -> list[Values] | None:
        def run(graph: Node, operands: Sequence[Values]) -> list[Values]:
            module = self._held_by(graph)
            starts = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
            return [each for _, each in self._run(module, starts, lambda node, values: None)]

        return control_flow.results_of(node, values, run)


class _Evaluation:
    """One node, in the exact run and then in each member."""

    def __init__(self, ran: NodeRun, values: Environment) -> None:
        self.ran, self.node, self.values = ran, ran.node, values
        self.call = caller(ran.node)
        node, uncertain = ran.node, not ran.certain_operands
        exact = structure.is_exact(node) or is_quantization(node)
        self.rounds = not exact or (uncertain and structure.narrows(node))
        self.draw = None if exact else torch.get_rng_state()
        # What needs the operands is worked out first, since the node may update them.
        if self.rounds and name_of(node):
            given = dict(torch.fx.map_arg(arguments_of(node), lambda source: values[source].exact))
            ran.arguments = tree_map_only(Tensor, torch.clone, given) if is_mutating(node) else given
        self.pushed = disturbances.pushed_operands(node, values) if uncertain else {}
        selects = uncertain and not (self.rounds or self.pushed)
        self.kink = disturbances.slopes_of_kink(node, values) if selects else None

    def fill(self, shared: bool) -> None:
        """`shared` says that nothing updates the result, so that one object may serve every run."""
        ran, result = self.ran, self.ran.result
        result.runs = [exact := self._run(0, {})]
        result.random |= self.draw is not None and not torch.equal(self.draw, torch.get_rng_state())
        floats = [leaf for leaf in leaves_of(exact) if is_float(leaf) and leaf.numel()]
        rounds = self.rounds and bool(floats)
        steps = is_dequantize(self.node) and (result.varies or quantized.narrows_again(self.node))
        faked = bool(floats) and fake_quantize.may_show(self.node, result.varies)
        strays = rounds or steps or faked
        if shared and not strays and all(len(self.values[e].runs) == 1 for e in self.node.all_input_nodes):
            return
        noise = disturbances.Noise(self.node, floats)
        share = ran.rounding.of_operands(ran.arguments, floats[0]) if rounds else 0.0
        if rounds and ran.certain_operands and not share and not is_mutating(self.node):
            result.runs *= MEMBERS + 1
        elif self._shares_weights():
            result.runs += self._members_at_once()
        elif self._quantizes_by_rows():
            result.runs += self._members_as_rows()
        else:
            result.runs += [self._member(number, share, noise) for number in range(1, MEMBERS + 1)]
        if self.kink:
            disturbances.keep_near_kink(result.runs, self.kink, noise)
        if rounds:
            ran.own_error = disturbances.add_rounding(result, ran.rounding, ran.arguments, noise)
        elif steps and floats:
            unrounded = self.values[source] if (source := structure.quantized_source(self.node)) else None
            before = unrounded.exact if unrounded else None
            ran.activation = quantized.Activation(self.node, lambda each: self.values[each].exact, before)
            ran.own_error = ran.activation.noise(exact, ran.rounding.arithmetic)
            disturbances.add_steps(result, ran.activation, ran.own_error, unrounded, noise)
        if faked:
            fake_quantize.disturb(self.node, result, self.values, noise)

    def _shares_weights(self) -> bool:
        if self.node.target is not torch.ops.aten.linear.default:
            return False
        x, *others = (len(self.values[each].runs) for each in tree_leaves(self.node.args) if isinstance(each, Node))
        return x > 1 and set(others) == {1} and not self.node.kwargs

    def _members_at_once(self) -> list[Tensor]:
        """For one token, the time of a linear layer is that of reading its weights."""
        x = self.node.all_input_nodes[0]
        return [each.clone() for each in self._run(0, {x: torch.stack(self.values[x].runs[1:])})]

    def _quantizes_by_rows(self) -> bool:
        if not (is_quantization(self.node) and name_of(self.node) in _AFFINE):
            return False
        x, *others = (self.values[each] for each in self.node.all_input_nodes)
        block = arguments_of(self.node)["block_size"]
        alike = all(len(each.runs) > 1 and each.exact.shape[:1] == x.exact.shape[:1] for each in (x, *others))
        return alike and x.exact.shape[:1] == (1,) and x.exact.shape[-1] > 1 and block[0] == 1 and block[-1] != 1

    def _members_as_rows(self) -> list[Any]:
        """With a scale for each token, the members can be more tokens of one call."""
        joined = self._run(0, {each: torch.cat(self.values[each].runs[1:]) for each in self.node.all_input_nodes})
        if isinstance(joined, Tensor):
            return [row.clone() for row in joined.chunk(MEMBERS)]
        return [tuple(row.clone() for row in rows) for rows in zip(*(e.chunk(MEMBERS) for e in joined), strict=True)]

    def _member(self, number: int, share: float, noise: disturbances.Noise) -> Any:
        shaken = disturbances.shaken_operands(self.node, self.values, number, share, noise) if share else {}
        member = self._run(number, shaken | {source: runs[number] for source, runs in self.pushed.items()})
        if self.pushed and isinstance(member, tuple | list):  # Of values and indices, only the indices are pushed.
            member = [own if is_float(own) else far for own, far in zip(self._run(number, shaken), member, strict=True)]
        if [*map(_shape, leaves_of(member))] != [*map(_shape, leaves_of(self.ran.result.exact))]:
            raise OracleDisagrees("the shape of a result depends on rounding")
        return member

    def _run(self, number: int, replaced: Mapping[Node, Any]) -> Any:
        if self.draw is not None and self.ran.result.random:
            torch.set_rng_state(self.draw)  # all members make the same draw
        return self.call(lambda source: replaced[source] if source in replaced else self.values[source].of(number))


def _needed_by(node: Node) -> list[Node]:
    """A dequantize node also looks at what was quantized."""
    source = structure.quantized_source(node)
    return [*node.all_input_nodes, *([source] if source else [])]


def _format_of(value: Any) -> torch.dtype:
    formats = [leaf.dtype.to_real() for leaf in leaves_of(value) if is_float(leaf)]
    return max(formats, key=unit_roundoff, default=torch.float64)


def _shape(value: Any) -> Any:
    return getattr(value, "shape", None)
