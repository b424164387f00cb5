"""Follows each exported operator through ExecuTorch's lowering, to say which of them were delegated."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule

from edge_cts.backends.base import Node
from edge_cts.reference.programs.queries import graphs_of, is_bookkeeping, is_quantize_or_dequantize, module_path

_KEY = "edge_cts_source"


def label_sources(graph_module: GraphModule) -> None:
    """torch copies meta["custom"] to whatever a node is decomposed or retraced into."""
    for node in (node for graph in graphs_of(graph_module) for node in graph.nodes):
        if isinstance(node.target, torch._ops.OpOverload):
            node.meta["custom"] = {_KEY: (str(node.target), module_path(node)), **node.meta.get("custom", {})}


def with_own_paths(graph_module: GraphModule, root: str) -> GraphModule:
    """A quantizer picks submodules by their paths in the user's model, so a wrapper's is taken off, in place."""
    for node in graph_module.graph.nodes:
        if root and (stack := node.meta.get("nn_module_stack")):
            own = {key: (f"{path}.".removeprefix(root).rstrip("."), kind) for key, (path, kind) in stack.items()}
            node.meta["nn_module_stack"] = own
    return graph_module


def delegates_in(graph_module: GraphModule) -> list[Any]:
    return [each for each in graph_module.modules() if hasattr(each, "original_module")]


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
