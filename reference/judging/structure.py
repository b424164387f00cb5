"""What the judge needs to know of a graph before it is run."""

import math
import operator
from collections.abc import Callable, Iterable

import torch
from torch.fx import GraphModule, Node

from edge_cts.reference.arithmetic import unit_roundoff
from edge_cts.reference.judging import operators
from edge_cts.reference.programs.queries import (
    arguments_of,
    declared_dtype,
    graphs_of,
    is_bookkeeping,
    is_dequantize,
    is_mutating,
    is_quantization,
    name_of,
)

_CASTS = {"to", "_to_copy", "type_as", "_to_dim_order_copy", "copy"}


def only_moves(node: Node) -> bool:
    """Each element of its result is a copy of one element, or a given number."""
    name = name_of(node)
    if switch := operators.EXACT_WITHOUT.get(name):
        return name not in operators.STEPS and not arguments_of(node).get(switch)
    return node.target is operator.getitem or name in operators.MOVEMENT or name in ("where", "masked_fill")


def is_exact(node: Node) -> bool:
    """Whether its float results take no rounding, given exact operands."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.op != "call_module" and not isinstance(node.target, torch._ops.HigherOrderOperator)
    name = name_of(node)
    if switch := operators.EXACT_WITHOUT.get(name):
        return not arguments_of(node).get(switch)
    return is_bookkeeping(str(node.target)) or name in operators.MOVEMENT or name in operators.SELECTION


def computes(node: Node) -> bool:
    """An inexact operator of the model itself, and not of its quantization."""
    dtype = declared_dtype(node)
    on_floats = dtype.is_floating_point or dtype.is_complex or "val" not in node.meta
    return on_floats and not is_exact(node) and not is_quantization(node)


def scales_exactly(node: Node) -> bool:
    """Multiplying or dividing by a power of two, or adding zero."""
    name = name_of(node)
    if name not in ("mul", "div", "add", "sub") or not isinstance(by := arguments_of(node)["other"], int | float):
        return False
    if name in ("add", "sub"):
        return by == 0
    return abs(math.frexp(by)[0]) == 0.5 and not arguments_of(node).get("rounding_mode")


def narrows(node: Node) -> bool:
    """A cast to a coarser float format."""
    if name_of(node) not in _CASTS or not (result := declared_dtype(node)).is_floating_point:
        return False
    formats = [dtype for dtype in map(declared_dtype, node.all_input_nodes) if dtype.is_floating_point]
    return any(unit_roundoff(dtype) < unit_roundoff(result) for dtype in formats)


def jumps(node: Node) -> bool:
    name = name_of(node)
    return name in operators.STEPS or (name == "div" and bool(arguments_of(node).get("rounding_mode")))


def passes_limits_on(node: Node) -> bool:
    return node.op == "call_function" and (is_exact(node) or scales_exactly(node)) and not narrows(node)


def chooses_index(node: Node) -> bool:
    """Whether its last result is an index. Of max(integers, dim), only the second is."""
    name = name_of(node)
    chooses = name in operators.CHOOSES_INDEX or name in operators.POOLS_WITH_INDICES
    return chooses and (name.startswith("arg") or isinstance(node.meta.get("val"), tuple | list))


def first_tie_wins(node: Node) -> bool:
    """Of an operator that chooses an index: whether PyTorch documents which of equal values it takes."""
    return name_of(node) in operators.TAKES_FIRST_TIE or bool(arguments_of(node).get("stable"))


def quantized_source(node: Node) -> Node | None:
    """For a dequantize node that follows a quantize node: the float value that went in."""
    if not is_dequantize(node):
        return None
    quantize = node.all_input_nodes[0]
    return quantize.all_input_nodes[0] if name_of(quantize).startswith("quantize_") else None


def ancestors(nodes: Iterable[Node], through: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """The nodes, and all that they depend on by way of those that `through` accepts."""
    found = dict.fromkeys(nodes)
    pending = list(found)
    while pending:
        node = pending.pop()
        fresh = [source for source in node.all_input_nodes if source not in found] if through(node) else []
        found.update(dict.fromkeys(fresh))
        pending += fresh
    return list(found)


def written(module: GraphModule) -> set[Node]:
    """The nodes whose memory some operator may update, directly or through a view."""
    graphs = graphs_of(module)
    nested_updates = any(updated_by(node) for graph in graphs[1:] for node in graph.nodes)
    targets = [
        target
        for graph in graphs
        for node in graph.nodes
        for target in (node.all_input_nodes if nested_updates and _is_nested(node) else updated_by(node))
    ]
    return set(ancestors(targets, lambda node: only_moves(node) or is_mutating(node) or _may_alias(node)))


def _is_nested(node: Node) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def _may_alias(node: Node) -> bool:
    op = node.target
    return _is_nested(node) or (isinstance(op, torch._ops.OpOverload) and any(r.alias_info for r in op._schema.returns))


def updated_by(node: Node) -> list[Node]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    given = arguments_of(node)
    # A norm in training updates its running statistics, though its schema does not say so.
    trains = given.get("training") or given.get("use_input_stats")
    updated: list[Node] = []
    for argument in node.target._schema.arguments:
        if (argument.alias_info and argument.alias_info.is_write) or (trains and argument.name.startswith("running_")):
            torch.fx.map_arg(given[argument.name], updated.append)
    return updated
