"""A model with several methods is exported and quantized method by method, and judged as one module."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from edge_cts.backends.recipe import Call, MethodCall
from edge_cts.reference.judging.structure import ancestors, only_moves, updated_by, written


def first_inputs(schedule: Sequence[MethodCall], inputs: Call) -> dict[str, Call]:
    """Of each method, in the order of their first calls."""
    found: dict[str, Call] = {}
    for call in schedule:
        found.setdefault(call.method, call.among(inputs))
    return found


def inputs_in_turn(module: Any, schedule: Sequence[MethodCall], method: str, samples: Iterable[Call]) -> Iterator[Call]:
    """For calibrating one method. The others are called in float meanwhile, so that it finds the state they leave."""
    initial = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        for sample in samples:
            for call in schedule:
                if call.method == method:
                    yield call.among(sample)
                else:
                    module.method(call.method)(*call.among(sample))
    finally:  # A user's own steps may stop early.
        for buffer, value in initial:
            buffer.copy_(value)


def state_written(graphs: Iterable[GraphModule]) -> set[str]:
    return {str(node.target) for graph in graphs for node in written(graph) if node.op == "get_attr"}


def attributes_read(graph: GraphModule) -> set[str]:
    return {str(node.target) for node in graph.graph.find_nodes(op="get_attr") if node.users}


def joined(graphs: Mapping[str, GraphModule], schedule: Sequence[MethodCall], state: set[str]) -> GraphModule:
    """One graph that makes all the calls. The methods share `state`, and keep their other tensors apart."""
    whole, held, outputs = Graph(), dict[str, Any](), []
    inputs = [whole.placeholder(f"x{position}") for position in range(schedule[-1].inputs.stop)]
    for call in schedule:
        method = graphs[call.method]
        given = call.among(tuple(inputs))
        copies: dict[Node, Node] = dict(zip(method.graph.find_nodes(op="placeholder"), given, strict=True))
        for node in method.graph.nodes:
            if node.op == "get_attr":
                name = node.target if node.target in state else f"{call.method}_method.{node.target}"
                held.setdefault(name, operator.attrgetter(node.target)(method))
                copies[node] = whole.get_attr(name)
            elif node.op == "output":
                for each in tree_leaves(node.args[0]):
                    value = copies[each] if isinstance(each, Node) else each
                    outputs.append(whole.call_method("clone", (value,)) if _may_be_state(each, state) else value)
            elif node.op != "placeholder":
                copies[node] = whole.node_copy(node, copies.__getitem__)
    whole.output(outputs)
    return GraphModule(held, whole)


def _may_be_state(output: Any, state: set[str]) -> bool:
    """Then a later call would change it."""
    behind = (
        ancestors([output], lambda node: only_moves(node) or bool(updated_by(node))) if isinstance(output, Node) else []
    )
    return any(node.op == "get_attr" and node.target in state for node in behind)
