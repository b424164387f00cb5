"""Turns ExecuTorch's edge graphs into the ATen graphs that references take, and back. Node names are kept."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from executorch.exir.dim_order_utils import get_memory_format
from executorch.exir.passes.replace_aten_with_edge_pass import aten_to_edge, should_lower_to_edge
from torch._export.verifier import Verifier
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from edge_cts.reference.programs.editing import assemble, copy_graph

# The edge dialect has its own operators for those that take a layout, and gives it as an order of dimensions.
_DIM_ORDER_OPS = {
    "dim_order_ops._to_dim_order_copy.default": torch.ops.aten._to_copy.default,
    "dim_order_ops._clone_dim_order.default": torch.ops.aten.clone.default,
    "dim_order_ops._empty_dim_order.default": torch.ops.aten.empty.memory_format,
}
_EDGE_CALL = "edge_cts_edge_call"


class _AtenVerifier(Verifier):
    dialect = "ATEN_FROM_EDGE"

    def allowed_getattr_types(self) -> tuple[type[Any], ...]:
        return (torch.nn.Module, torch.Tensor, *super().allowed_getattr_types())  # delegates and constants too


def operator_name(node: Node) -> str:
    """The name of the ATen operator that a node of either dialect calls, such as `aten.add.Tensor`."""
    op = node.target._op if isinstance(node.target, EdgeOpOverload) else node.target
    if isinstance(op, torch._ops.OpOverload):
        return str(_DIM_ORDER_OPS.get(str(op), op))
    return str(getattr(op, "__name__", op))


def to_aten(program: ExportedProgram) -> ExportedProgram:
    """A copy of an edge program that calls ATen operators. It shares the original's tensors."""
    return _convert(program, call_aten, [_AtenVerifier])


def from_aten(program: ExportedProgram, like: ExportedProgram) -> ExportedProgram:
    """Undo `to_aten`, on a program that may have been rewritten since. `like` is the edge program that it came from."""
    return _convert(program, call_edge, like.verifiers)


def call_aten(node: Node) -> None:
    """Make one node call the ATen operator that its edge operator stands for."""
    if not isinstance(node.target, EdgeOpOverload):
        return
    edge_op, op = node.target, node.target._op
    if str(op) in _DIM_ORDER_OPS:
        op = _DIM_ORDER_OPS[str(op)]
        node.meta[_EDGE_CALL] = (str(op), edge_op, node.kwargs)
        kwargs: dict[str, Any] = dict(node.kwargs)
        kwargs["memory_format"] = get_memory_format(kwargs.pop("dim_order", None))
        if op is torch.ops.aten.clone.default:
            kwargs.pop("non_blocking", None)
        node.kwargs = kwargs
    node.target = op


def call_edge(node: Node) -> None:
    """Undo `call_aten`, or make a new node call the edge operator."""
    name, edge_op, kwargs = node.meta.pop(_EDGE_CALL, (None, None, None))
    if name == str(node.target):
        node.target, node.kwargs = edge_op, kwargs
    elif should_lower_to_edge(node.target):
        node.target = aten_to_edge(node.target)


def _convert(program: ExportedProgram, retarget: Callable[[Node], None], verifiers: Any) -> ExportedProgram:
    module = convert_module(program.graph_module, retarget)
    inputs, outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
    return assemble(module, module.graph, inputs, outputs, program.state_dict, program.constants, program, verifiers)


def convert_module(module: GraphModule, retarget: Callable[[Node], None]) -> GraphModule:
    """A copy of a module and of the graphs nested in it, with `retarget` applied to each node."""
    graph, _ = copy_graph(module.graph)
    attributes = {}
    for node in graph.nodes:
        retarget(node)
        if node.op == "get_attr":
            held = operator.attrgetter(node.target)(module)
            attributes[node.target] = convert_module(held, retarget) if isinstance(held, GraphModule) else held
    converted = GraphModule(attributes, graph)
    converted.meta.update(module.meta)
    return converted
