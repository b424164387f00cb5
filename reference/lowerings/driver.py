"""Lowers a graph node by node, or refuses it by naming a node."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Graph, Shape, Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.programs.queries import attribute_of, is_bookkeeping, is_getitem, is_mutating, named_arguments
from edge_cts.reference.programs.state import stored_tensors

RuleFor = Callable[[str], Lowering | None]  # by an operator's full name


def lower_with(program: ExportedProgram | GraphModule, ops: OpSet, rule_for: RuleFor) -> Graph:
    """Give a graph with the inputs and outputs of a functional program, in order. The program is only read."""
    if isinstance(program, GraphModule):
        held = {node: attribute_of(node) for node in program.graph.find_nodes(op="get_attr")}
    elif all(spec.kind is OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs):
        held = stored_tensors(program)
    else:
        raise Refused("cannot lower a program that updates its inputs or its state")
    tensors: dict[Node, Any] = {}
    inputs = []
    *nodes, output = program.graph.nodes
    for node in nodes:
        try:
            if node in held:
                tensors[node] = _constant(ops, node.name, held[node]) if node.users else None
            elif node.op == "placeholder":
                tensors[node] = _tensor(ops, node.name, node.meta.get("val"))
                inputs.append(tensors[node])
            else:
                tensors[node] = _call(ops, rule_for, node, tensors)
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


def _tensor(ops: OpSet, name: str, value: Any) -> Tensor:
    shape = _shape(value)
    return ops.tensor(name, str(value.dtype).removeprefix("torch."), shape)


def _constant(ops: OpSet, name: str, value: Any) -> Tensor:
    return replace(_tensor(ops, name, value), data=np.array(value.detach().numpy(), ndmin=1, order="C"))


def _call(ops: OpSet, rule_for: RuleFor, node: Node, tensors: Mapping[Node, Any]) -> Any:
    op = str(node.target)
    if is_bookkeeping(op):
        return None
    if is_mutating(node):
        raise Refused("it works in place; call run_decompositions() on the program first")
    args: Any
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), tensors.__getitem__)
    if is_getitem(node):
        if args[1] >= len(args[0]):
            raise Refused(f"there is no lowering of result {args[1]} of {node.all_input_nodes[0].target}")
        return args[0][args[1]]
    if (rule := rule_for(op)) is None or not isinstance(node.target, torch._ops.OpOverload):
        raise Refused(f"there is no lowering of {op}")
    value = node.meta["val"]
    site = Site(node, named_arguments(node.target, args, kwargs), list(map(_shape, tree_leaves(value))))
    results = rule(ops, site)
    shaped = [ops.reshape(tensor, shape) for tensor, shape in zip(tree_leaves(results), site.shapes, strict=False)]
    if str(tree_leaves(value)[0].dtype) != f"torch.{shaped[0].dtype.storage.name}":
        raise Refused("it changes the type")
    return shaped if isinstance(value, tuple | list) else shaped[0]
