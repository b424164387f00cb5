"""How a reference turns down a graph."""

from collections.abc import Iterable

import torch
from torch.fx import Graph, Node


class NodeError(ValueError):
    """A node that a reference cannot handle."""

    doing = "transform"

    def __init__(self, node: Node, reason: str) -> None:
        target = getattr(node.target, "__name__", node.target)
        super().__init__(f"cannot {self.doing} node '{node.name}' ({target}): {reason}")
        self.node = node.name


def require_aten(graph: Graph, error: type[NodeError] = NodeError) -> None:
    for node in graph.nodes:
        if hasattr(node.target, "_schema") and not isinstance(node.target, torch._ops.OpOverload):
            raise error(node, "it is no ATen operator. Convert an edge program with backends.edge_graph.to_aten")


def require_traced(nodes: Iterable[Node], error: type[NodeError]) -> None:
    for node in nodes:
        gives_nothing = isinstance(node.target, torch._ops.OpOverload) and not node.target._schema.returns
        if "val" not in node.meta and not gives_nothing:
            raise error(node, "it has no meta['val'] to give its shape and dtype")
