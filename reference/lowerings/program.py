"""Lowers an exported program node by node, or refuses it by naming a node."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Graph, Shape, Tensor
from edge_cts.reference.lowerings import convolution, elementwise, linear, movement, pooling, softmax
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.qnn_ops import QnnOps
from edge_cts.reference.lowerings.site import Rule, Site
from edge_cts.reference.lowerings.xnnpack_ops import XnnpackOps
from edge_cts.reference.programs.queries import base_name, is_bookkeeping, is_mutating, named_arguments

OP_SETS: Mapping[str, type[OpSet]] = {"xnnpack": XnnpackOps, "qnn": QnnOps}
_RULES: Mapping[str, Rule] = {
    name: rule
    for module in (convolution, elementwise, linear, movement, pooling, softmax)
    for rule, names in module.RULES.items()
    for name in names.split()
}


def rule_for(op: str) -> Rule | None:
    """The rule for an operator such as aten.permute_copy.default."""
    return _RULES.get(_short_name(op)) if op.startswith("aten.") else None


def _short_name(op: str) -> str:
    return base_name(op).removeprefix("_").removesuffix("_copy")


def lower(program: ExportedProgram, op_set: str) -> Graph:
    """Give a graph in `xnnpack`'s or `qnn`'s ops, with the program's inputs and outputs, contiguous and in order."""
    if op_set not in OP_SETS:
        raise ValueError(f"unknown op set {op_set!r}; choose from {', '.join(OP_SETS)}")
    if any(is_mutating(node) for node in program.graph.nodes):
        program = program.run_decompositions({})
    if any(spec.kind is not OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs):
        raise Refused("cannot lower a program that updates its inputs or its state")
    ops, held = OP_SETS[op_set](), {**program.state_dict, **program.constants}
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    tensors: dict[Node, Any] = {}
    inputs = []
    *nodes, output = program.graph.nodes
    for node in nodes:
        try:
            if node.op != "placeholder":
                tensors[node] = _call(ops, node, tensors)
            elif specs[node.name].kind is InputKind.USER_INPUT:
                tensors[node] = _tensor(ops, node, None)
                inputs.append(tensors[node])
            elif node.users:
                tensors[node] = _tensor(ops, node, held[str(specs[node.name].target)])
        except Refused as refusal:
            raise Refused(f"cannot lower node '{node.name}': {refusal}") from None

    outputs: list[Tensor] = []
    for result in tree_leaves(output.args):
        if not isinstance(tensor := tensors.get(result), Tensor):
            raise Refused(f"cannot lower the output {result}: it is not a tensor")
        # Each output must be written by an op of its own.
        outputs.append(ops.copy(tensor) if tensor in (*inputs, *outputs) or tensor.data is not None else tensor)
    return Graph(tuple(inputs), tuple(ops.ops), tuple(outputs)).without_dead_ops()


def _shape(value: Any) -> Shape:
    if not isinstance(value, torch.Tensor):
        raise Refused("it is not a tensor")
    if not all(isinstance(size, int) for size in value.shape):
        raise Refused(f"its shape {list(value.shape)} is dynamic")
    return tuple(value.shape)


def _tensor(ops: OpSet, node: Node, constant: Any) -> Tensor:
    shape = _shape(node.meta.get("val"))
    tensor = ops.tensor(node.name, str(node.meta["val"].dtype).removeprefix("torch."), shape)
    return tensor if constant is None else ops.constant(constant.detach().numpy(), tensor)


def _call(ops: OpSet, node: Node, tensors: Mapping[Node, Any]) -> Any:
    op = str(node.target)
    if is_bookkeeping(op):
        return None
    args: Any
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), tensors.__getitem__)
    if node.target is operator.getitem:
        if args[1] >= len(args[0]):
            raise Refused(f"there is no lowering of result {args[1]} of {node.all_input_nodes[0].target}")
        return args[0][args[1]]
    if (rule := rule_for(op)) is None or not isinstance(node.target, torch._ops.OpOverload):
        raise Refused(f"there is no lowering of {op}")
    value = node.meta["val"]
    site = Site(_short_name(op), named_arguments(node.target, args, kwargs), list(map(_shape, tree_leaves(value))))
    results = rule(ops, site)
    shaped = [ops.reshape(tensor, shape) for tensor, shape in zip(tree_leaves(results), site.shapes, strict=False)]
    if str(tree_leaves(value)[0].dtype) != f"torch.{shaped[0].dtype.storage.name}":
        raise Refused("it changes the type")
    return shaped if isinstance(value, tuple | list) else shaped[0]
