"""A graph as it stands between two passes, with its notes. Invariants are stated about two of these."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputSpec, OutputKind, OutputSpec
from torch.fx import Graph, GraphModule, Node

from edge_cts.reference.programs.queries import attribute_of, graphs_of
from edge_cts.reference.programs.state import STATE_UPDATES

WRITTEN = "edge_cts_written"  # in the metadata of each call
SCRATCH = "delegate_scratch"  # in that of a call of a delegate: a Spec for each buffer that it works in
DELEGATE = "executorch_call_delegate"  # as `Written.operator`


class Written(NamedTuple):
    """A call as the pass had it, before it was made a call of the ATen operator that it stands for."""

    operator: str  # such as aten.add.Tensor or dim_order_ops._clone_dim_order.default
    in_edge_dialect: bool
    dim_order: Sequence[int] | None = None


@dataclass(frozen=True)
class Spec:
    """What the runtime will be told of a tensor. `meta["spec"]` has one for each tensor in `meta["val"]`."""

    dtype: torch.dtype
    shape: Sequence[Any]
    dim_order: Sequence[int]
    is_static: bool
    device: str  # such as cpu or cuda:0
    alignment: int
    place: tuple[int, int] | None  # the arena, and the offset in it


@dataclass(frozen=True)
class Listing:
    """Calls are of ATen operators, and `node.meta` is as the pass had it. Nothing is spelled out."""

    graph: Graph
    inputs: Mapping[str, InputSpec]  # by the name of the placeholder
    outputs: Sequence[OutputSpec]  # none for a bare graph
    held: Mapping[str, Any]  # by node name: the parameters, buffers, constants and nested graphs
    runs: Callable[[], Sequence[Mapping[str, Any]]]  # for each call of the model, each node's value by its name
    notes: Mapping[str, Any]  # the metadata of the whole graph

    def held_by(self, node: Node) -> Any:
        """What a get_attr node names, in any of the graphs."""
        return self.held[node.name] if node.graph is self.graph else attribute_of(node)

    def updated(self) -> dict[int, str]:
        """For the position of each output that is a new value of state or of an input: that placeholder's name."""
        names = {spec.target or name: name for name, spec in self.inputs.items()}
        kinds = (*STATE_UPDATES, OutputKind.USER_INPUT_MUTATION)
        return {at: names[str(spec.target)] for at, spec in enumerate(self.outputs) if spec.kind in kinds}

    def graphs(self) -> list[Graph]:
        """Its own, and then those that are nested in it."""
        nested = {id(held): held for held in self.held.values() if isinstance(held, GraphModule)}
        return [self.graph, *(graph for module in nested.values() for graph in graphs_of(module))]

    def calls(self) -> Iterator[Node]:
        """Those of nested graphs too."""
        return (node for graph in self.graphs() for node in graph.nodes if node.op == "call_function")


# Of the graph that a pass got and the graph that it left. Gives a sentence for each violation.
Invariant = Callable[[Listing, Listing], Iterable[str]]


def written(node: Node) -> Written:
    call: Written = node.meta[WRITTEN]
    return call
