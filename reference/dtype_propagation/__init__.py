"""Gives the tensors of a TorchScript graph their dtypes. docs/lookup/dtype-propagation.md describes it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch

from edge_cts.reference.dtype_propagation import facts, rules
from edge_cts.reference.dtype_propagation.facts import Alike, Fact, Items, Tensor, Unreached
from edge_cts.reference.torchscript import Graph, Node, NodeBlock, Schema, Type, Value, api, graphs
from edge_cts.reference.torchscript.effects import Effects

State = dict[Value, Fact]

_CALLS = ("prim::CallFunction", "prim::CallMethod")
_CASTS = ("prim::unchecked_cast", "prim::unchecked_unwrap_optional")


class DtypeConflict(ValueError):
    """A value is declared with one dtype, and would get another."""


def propagate_dtypes(graph: Graph) -> bool:
    """Give each tensor value the dtype that it has on every run, and say whether any type changed.

    It starts from the dtypes and ranks in the inputs' types, and uses sizes where they are given. Nothing is run on
    data. A value whose dtype cannot be known, or differs between runs, is left as it is. A dtype that a value
    already has is believed, unless another follows from the graph: that is a DtypeConflict, and nothing is changed.

    Only dtypes are written, since a tensor's rank can change while its value is live.
    """
    if graph.findNode("aten::set_data") is not None:  # the one way in which a tensor changes its dtype
        return False
    inlined, counterparts = _inline(graph)
    analysis = _Analysis(inlined, {counterpart: value.type() for value, counterpart in counterparts.items()})
    news = {}
    for value, counterpart in counterparts.items():
        found = analysis.dtypes.get(counterpart)
        if found is None or not graphs.is_tensor(value):
            continue
        if (declared := value.type().dtype()) is None:
            news[value] = found
        elif declared != found:
            raise DtypeConflict(
                f"%{value.debugName()} is declared as {declared}, but {value.node().kind()} gives {found}"
            )
    for value, dtype in news.items():
        value.setType(value.type().with_dtype(dtype))
    return bool(news)


def _inline(graph: Graph) -> tuple[Graph, dict[Value, Value]]:
    """A copy without calls, and its value for each of the graph's. Callees are shared, so they are not annotated."""
    copy = graph.copy()
    counterparts = dict(zip(graphs.all_values(graph), graphs.all_values(copy), strict=True))
    for value, result in counterparts.items():
        if result.node().kind() in _CALLS:  # inlining destroys the result, so a cast stands in for it
            cast = copy.create("prim::unchecked_cast", [], 1).insertAfter(result.node())
            result.replaceAllUsesWith(cast.output().setType(result.type()))
            cast.addInput(result)
            counterparts[value] = cast.output()
    api.inline_calls(copy)
    return copy, counterparts


class _Analysis:
    """Carries facts through a graph, in the order in which it runs."""

    def __init__(self, graph: Graph, declared: dict[Value, Type]) -> None:
        self.dtypes: dict[Value, torch.dtype | None] = {}  # as derived, before a declared dtype fills a gap
        self._declared = declared
        self._effects = Effects(graph)
        # A rank on an inner value is that of one moment, and unsafe to use if shapes change in place.
        self._shapes_are_fixed = not any(
            (schema := api.schema_of(node)) and rules.changes_shape(schema) for node in graphs.all_nodes(graph)
        )
        state: State = {}
        self._define(state, graph.inputs(), [facts.of_type(value.type()) for value in graph.inputs()])
        self._run(graph, state)

    def _run(self, block: Graph | NodeBlock, state: State) -> list[Fact]:
        for node in block.nodes():
            self._define(state, graphs.outputs_of(node), self._evaluate(node, state))
        return [state[value] for value in block.outputs()]

    def _define(self, state: State, values: Iterable[Value], found: Iterable[Fact]) -> None:
        for value, fact in zip(values, found, strict=True):
            if graphs.is_tensor(value) and not isinstance(fact, Unreached):
                fact = fact if isinstance(fact, Tensor) else Tensor()
                self.dtypes[value] = fact.dtype
                if value in self._declared:
                    given = facts.of_type(self._declared[value], with_shape=self._shapes_are_fixed)
                    assert isinstance(given, Tensor)
                    fact = replace(fact, dtype=fact.dtype or given.dtype, ranks=fact.ranks or given.ranks)
                fact = replace(fact, identity=value.unique()) if fact.identity is None else fact
            elif value.type().kind() == "ListType" and self._effects.is_resized(value):
                fact = Alike(None if "Tensor" in str(value.type()) else facts.of_type(value.type().getElementType()))
            elif fact is None and not facts.tensors_in(given := facts.of_type(value.type())):
                fact = given
            state[value] = fact

    def _evaluate(self, node: Node, state: State) -> Sequence[Fact]:
        kind, count = node.kind(), node.outputsSize()
        arguments = [state[value] for value in graphs.inputs_of(node)]
        if kind == graphs.CONSTANT:
            return [_constant(node)]
        if kind == "prim::Uninitialized":
            return [Unreached()]
        if kind == "prim::If":
            return self._branch(node, state)
        if kind == "prim::Loop":
            return self._loop(node, state, arguments[2:])
        if kind in ("prim::ListConstruct", "prim::TupleConstruct"):
            return [Items(tuple(arguments))]
        if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            (container,) = arguments
            if isinstance(container, Items) and len(container.items) == count:
                return container.items
            return [facts.anonymous(facts.element(container))] * count
        if kind in _CASTS:
            return arguments
        schema = api.schema_of(node)
        if self._effects.is_opaque(node):
            self._update(state, self._effects.escapes, lambda tensor: replace(tensor, ranks=None, sizes=None))
            return [None] * count
        if schema is None:
            return [None] * count
        results = rules.results_of(node, schema, arguments)
        return self._after_writes(node, schema, state, results) if schema.is_mutable else results

    def _after_writes(self, node: Node, schema: Schema, state: State, results: list[Fact]) -> list[Fact]:
        """A result that is a written argument is that very tensor: it keeps its dtype, and may have a new shape."""
        names = [result.alias_info.before_set if result.alias_info else None for result in schema.returns]
        for formal, target in zip(schema.arguments, graphs.inputs_of(node), strict=False):
            if not (formal.alias_info and formal.alias_info.is_write):
                continue
            position = names.index(formal.alias_info.before_set) if formal.alias_info.before_set in names else None
            if rules.changes_shape(schema) and formal.type.kind() == "TensorType":
                found = None if position is None else results[position]
                self._reshape(state, target, found if isinstance(found, Tensor) else Tensor())
            if position is not None:
                results[position] = state[target]
        return results

    def _reshape(self, state: State, target: Value, shape: Tensor) -> None:
        """Give the target this shape. Any other tensor that may be the same object now has either shape."""
        before = fact if isinstance(fact := state[target], Tensor) else Tensor()

        def reshape(tensor: Tensor) -> Tensor:
            reshaped = replace(tensor, ranks=shape.ranks, sizes=shape.sizes)
            if tensor.identity is not None and tensor.identity == before.identity:
                return reshaped
            if (tensor.dtype and before.dtype and tensor.dtype != before.dtype) or (
                tensor.ranks and before.ranks and tensor.ranks.isdisjoint(before.ranks)
            ):
                return tensor
            either = facts.join(tensor, reshaped)
            assert isinstance(either, Tensor)
            return either

        self._update(state, lambda value: self._effects.may_alias(value, target), reshape)

    def _update(self, state: State, affects: Callable[[Value], bool], change: Callable[[Tensor], Tensor]) -> None:
        for value, fact in state.items():
            if facts.tensors_in(fact) and affects(value):
                state[value] = facts.map_tensors(fact, change)

    def _branch(self, node: Node, state: State) -> list[Fact]:
        then, otherwise = node.blocks()
        other_state = dict(state)
        results = list(map(facts.join, self._run(then, state), self._run(otherwise, other_state)))
        for value in state.keys() & other_state.keys():
            state[value] = facts.join(state[value], other_state[value])
        return results

    def _loop(self, node: Node, state: State, carried: list[Fact]) -> list[Fact]:
        """Widen what holds at the top of the body until one more trip changes nothing. That covers no trips too."""
        (body,) = node.blocks()
        while True:
            inner = dict(state)
            self._define(inner, body.inputs(), [None, *map(facts.anonymous, carried)])
            widened = list(map(facts.join, carried, self._run(body, inner)[1:]))
            changes = {value: new for value, old in state.items() if (new := facts.join(old, inner[value])) != old}
            if widened == carried and not changes:
                return carried
            carried = widened
            state.update(changes)


def _constant(node: Node) -> Fact:
    value = node.output()
    if value.type().kind() in ("FunctionType", "ClassType"):
        return None
    constant = value.toIValue()
    if graphs.is_tensor(value) and not isinstance(constant, torch.Tensor):
        return Tensor(node.t("value").dtype, frozenset({0}), (), number=constant)
    return facts.of_value(constant)
