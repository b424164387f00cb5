"""Follows each exported operator through ExecuTorch's lowering, to say which of them were delegated."""

import operator
from collections.abc import Iterator

import torch
from torch.fx import GraphModule

from edge_cts.backends.base import Node
from edge_cts.reference.programs.queries import is_bookkeeping, is_quantize_or_dequantize, module_path

_KEY = "edge_cts_source"


def label_sources(graph_module: GraphModule) -> None:
    """torch copies meta["custom"] to whatever a node is decomposed or retraced into."""
    for node in graph_module.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload):
            node.meta["custom"] = {_KEY: (str(node.target), module_path(node)), **node.meta.get("custom", {})}


def lowered_nodes(graph_module: GraphModule, delegated: bool = False) -> Iterator[Node]:
    for node in graph_module.graph.nodes:
        if node.op == "get_attr":
            held = operator.attrgetter(node.target)(graph_module)
            if hasattr(held, "original_module"):
                yield from lowered_nodes(held.original_module.graph_module, delegated=True)
            elif isinstance(held, GraphModule):
                yield from lowered_nodes(held, delegated)
        elif node.op == "call_function":
            overload = getattr(node.target, "_op", None) if hasattr(node.target, "to_out_variant") else node.target
            op = str(overload)
            if isinstance(overload, torch._ops.OpOverload) and not (
                is_quantize_or_dequantize(op) or is_bookkeeping(op)
            ):
                source, module = node.meta.get("custom", {}).get(_KEY, (None, module_path(node) or None))
                yield Node(op, delegated, source, module)
