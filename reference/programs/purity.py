"""Which operators give the same result on every call, which values stay as they were computed, and which are views."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from edge_cts.reference.programs.queries import arguments_of, attribute_of, base_name, is_getitem, is_tensor
from edge_cts.reference.programs.state import mutated_state, placeholders

# Nothing obliges the author of a custom operator to declare that it is random, or that it reads a clock.
_TRUSTED_NAMESPACES = ("aten", "prims", "quantized_decomposed")
_UNINITIALIZED = ("aten::empty", "aten::new_empty")
_UNDECLARED_VIEWS = ("_unsafe_view", "dropout", "type_as")


def is_pure(node: Node) -> bool:
    """The result follows from the arguments, and computing it changes nothing else."""
    op = node.target
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in _TRUSTED_NAMESPACES:
        return False
    if op is torch.ops.aten._assert_tensor_metadata.default:
        return True
    return not (
        torch.Tag.nondeterministic_seeded in op.tags
        or op._schema.name.startswith(_UNINITIALIZED)
        or not op._schema.returns  # assertions and prints
        or any(_written_by(node))
    )


def pinned_nodes(program: ExportedProgram, stored: Mapping[Node, torch.Tensor]) -> set[Node]:
    """Nodes whose memory matters, and not just their value: it is written, or is read by its address.

    Whatever may share memory with such a node is pinned too. In a graph that is not functional, a write through one
    view changes all the others.
    """
    mutated = mutated_state(program)
    pending = [node for node, spec in placeholders(program).items() if spec.target in mutated]

    neighbours: dict[Node, list[Node]] = defaultdict(list)
    first_holder: dict[StorageWeakRef, Node] = {}
    for node in program.graph.nodes:
        pending.extend(_written_by(node))
        if "as_strided" in str(node.target):
            pending.extend(node.all_input_nodes[:1])
        # Real storage finds tied state; traced storage finds views that no schema declares, such as type_as.
        tensors = [value for value in tree_leaves((stored.get(node), node.meta.get("val"))) if _has_storage(value)]
        holders = [first_holder.setdefault(StorageWeakRef(tensor.untyped_storage()), node) for tensor in tensors]
        for other in (*_may_alias(node), *(holders if node.op != "output" else ())):
            neighbours[node].append(other)
            neighbours[other].append(node)

    pinned: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in pinned:
            pinned.add(node)
            pending.extend(neighbours[node])
    return pinned


def views_behind(node: Node) -> list[Node]:
    """The node, what it may be a view of, and so on."""
    return [node, *views_behind(node.all_input_nodes[0])] if _may_be_view(node) else [node]


def owner(node: Node) -> Node:
    """The node that allocates the memory which this one may be a view of."""
    return views_behind(node)[-1]


def owners_of_outputs(graph: Graph) -> set[Node]:
    return {owner(node) for node in graph.output_node().all_input_nodes if is_tensor(node)}


def _may_be_view(node: Node) -> bool:
    if is_getitem(node):
        return _may_be_view(node.all_input_nodes[0])
    op = str(node.target)
    return getattr(node.target, "is_view", False) or (op.startswith("aten.") and base_name(op) in _UNDECLARED_VIEWS)


def _has_storage(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided


def _arguments(node: Node, op: torch._ops.OpOverload) -> Iterator[tuple[torch.Argument, object]]:
    return zip(op._schema.arguments, arguments_of(node).values(), strict=True)


def _nodes_in(value: object) -> list[Node]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Node)]


def _written_by(node: Node) -> Iterator[Node]:
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        if any(_body_writes(operand) for operand in node.all_input_nodes):
            yield from node.all_input_nodes
    # detach_, which follows every torch.tensor(...), changes no data.
    elif isinstance(node.target, torch._ops.OpOverload) and node.target is not torch.ops.aten.detach_.default:
        arguments = list(_arguments(node, node.target))
        # Batch and instance norm update their running statistics, though their schemas do not say so.
        training = any(value is True for arg, value in arguments if arg.name in ("training", "use_input_stats"))
        training = training and "functional" not in node.target._schema.name
        for argument, value in arguments:
            declared = argument.alias_info is not None and argument.alias_info.is_write
            if declared or (training and argument.name in ("running_mean", "running_var")):
                yield from _nodes_in(value)


def _body_writes(operand: Node) -> bool:
    if operand.op != "get_attr":
        return False
    body = attribute_of(operand)
    return isinstance(body, GraphModule) and any(any(_written_by(node)) for node in body.graph.nodes)


def _may_alias(node: Node) -> list[Node]:
    """The operands whose memory the node's result may share."""
    if is_getitem(node) or isinstance(node.target, torch._ops.HigherOrderOperator):
        return node.all_input_nodes
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    if torch.Tag.maybe_aliasing_or_mutating in node.target.tags and "norm" not in node.target._schema.name:
        return node.all_input_nodes
    return _nodes_in([value for argument, value in _arguments(node, node.target) if argument.alias_info is not None])
