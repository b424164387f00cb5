"""Small questions about the nodes of an exported graph."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

_BOOKKEEPING = ("aten._assert", "aten.sym_", "aten._local_scalar_dense", "aten._functional_sym", "profiler.")


def is_quantize_or_dequantize(op: str) -> bool:
    return op.startswith(("quantized_decomposed.", "torchao.")) and ("quantize_" in op or "choose_qparams" in op)


def is_quantization(node: Node) -> bool:
    return node.op == "call_function" and is_quantize_or_dequantize(str(node.target))


def is_quantize(node: Node) -> bool:
    return is_quantization(node) and name_of(node).startswith("quantize_")


def is_dequantize(node: Node) -> bool:
    return is_quantization(node) and name_of(node).startswith("dequantize_")


def is_bookkeeping(op: str) -> bool:
    """Assertions and size queries, which compute nothing of the model."""
    return op.startswith(_BOOKKEEPING)


def base_name(op: str) -> str:
    """`add` for aten.add.Tensor, aten.add_.Tensor and aten.add."""
    name = op.split(".")[1] if "." in op else op
    return name if name.endswith("__") else name.removesuffix("_")


def name_of(node: Node) -> str:
    return base_name(str(node.target)) if isinstance(node.target, torch._ops.OpOverload) else ""


def module_path(node: Node) -> str:
    """The innermost submodule whose forward made this node, such as `encoder.layers.3`."""
    stack = node.meta.get("nn_module_stack") or {}
    return str(next(reversed(stack.values()), ("",))[0])


def graphs_of(module: GraphModule) -> list[Graph]:
    """Its own, and then those that are nested in it."""
    return [each.graph for each in module.modules() if isinstance(each, GraphModule)]


def operators(graph_module: GraphModule) -> list[str]:
    """The distinct operators, those of nested graphs included, in order of first use."""
    targets = (node.target for graph in graphs_of(graph_module) for node in graph.nodes)
    ops = (str(target) for target in targets if isinstance(target, torch._ops.OpOverload))
    return list(dict.fromkeys(op for op in ops if not is_bookkeeping(op)))


def declared_dtype(node: Node) -> torch.dtype:
    """The dtype of a node's tensor, or of its first."""
    value = node.meta.get("val")
    first = value[0] if isinstance(value, tuple | list) and value else value
    return first.dtype if isinstance(first, torch.Tensor) else torch.int64


def is_mutating(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


def updates_in_place(module: GraphModule) -> bool:
    return any(is_mutating(node) for graph in graphs_of(module) for node in graph.nodes)


def is_getitem(node: Node) -> bool:
    return node.target is operator.getitem


def is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)


def sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def attribute_of(node: Node) -> Any:
    """What a get_attr node names."""
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def arguments_of(node: Node) -> dict[str, Any]:
    """By name and in the schema's order, with nodes for the tensors."""
    op: Any = node.target
    return named_arguments(op, node.args, node.kwargs)


def named_arguments(op: torch._ops.OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument by its name in the schema, defaults included."""
    schema = op._schema.arguments
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | {argument.name: value for argument, value in zip(schema, args, strict=False)} | dict(kwargs)
