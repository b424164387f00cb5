"""A graph with its inputs, and the dtypes that its values have when it runs."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from edge_cts.reference.torchscript import Graph, Node, Value, api, graphs


@dataclass(frozen=True)
class Trial:
    """A graph, and one or more sets of inputs whose tensors have the same dtypes and shapes."""

    graph: Graph
    input_sets: Sequence[Sequence[Any]]
    with_sizes: bool = False  # the inputs' types give sizes, and not only ranks

    def typed_graph(self) -> Graph:
        graph = self.graph.copy()
        for value, example in zip(graph.inputs(), self.input_sets[0], strict=True):
            if isinstance(example, torch.Tensor):
                value.setType(
                    api.tensor_type(example.dtype, example.shape if self.with_sizes else [None] * example.dim())
                )
        return graph

    def __str__(self) -> str:
        tensors = [x for x in self.input_sets[0] if isinstance(x, torch.Tensor)]
        return ", ".join(f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in tensors)


def observe(trial: Trial) -> dict[int, set[torch.dtype]]:
    """The dtypes that each inner tensor value is seen to have, by its position in `all_values`.

    The interpreter calls the eager kernels, one node at a time. Inputs that they refuse are passed over.
    """
    graph = trial.graph.copy()
    values = graphs.all_values(graph)
    first = next(iter(graph.nodes()))
    tensors = graphs.insert_before(first, graph, "prim::ListConstruct", [], [api.list_type(api.tensor_type())]).output()
    int_type = graphs.constant_before(first, graph, 0).type()
    positions = graphs.insert_before(first, graph, "prim::ListConstruct", [], [api.list_type(int_type)]).output()
    for position, value in list(enumerate(values))[len(list(graph.inputs())) :]:
        if graphs.is_tensor(value) and value.node().kind() not in (graphs.CONSTANT, "prim::Uninitialized"):
            place = _first_node_after(value)
            for log, item in ((tensors, value), (positions, graphs.constant_before(place, graph, position))):
                graphs.insert_before(place, graph, "aten::append", [log, item], [log.type()])
    graph.registerOutput(tensors)
    graph.registerOutput(positions)
    api.inline_calls(graph)
    run = api.as_function(graph)
    seen = defaultdict(set)
    for inputs in trial.input_sets:
        try:
            with warnings.catch_warnings(action="ignore"):
                *_, logged, where = run(*(x.clone() if isinstance(x, torch.Tensor) else x for x in inputs))
        except RuntimeError:
            continue
        for position, tensor in zip(where, logged, strict=True):
            seen[position].add(tensor.dtype)
    return seen


def _first_node_after(value: Value) -> Node:
    block = value.node().owningBlock()
    nodes = [*block.nodes(), block.returnNode()]
    return nodes[0] if value.node().kind() == "prim::Param" else nodes[nodes.index(value.node()) + 1]
