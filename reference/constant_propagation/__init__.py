"""Constant propagation: compute once, ahead of time, what is the same on every call.

The rule
    A constant is a literal, or a parameter, buffer, lifted constant or tensor attribute that nothing mutates.
    An operator whose arguments are all constant, nested lists and keyword arguments included, is replaced by its
    value, which is a constant in turn. Constants that nothing reads any more are dropped.

When it applies
    By default, to every operator but quantize and dequantize, so that quantized weights stay quantized. With
    `propagate_quant`, to per-tensor and per-channel quantize and dequantize alone. Never to an operator that is
    random, has a side effect, or touches memory that is mutated (`programs.purity`); never where a size is symbolic;
    and never if the stored constants would grow by more than `max_growth` bytes in all (`budget`).

What it preserves
    The value, dtype and shape of every output, and the model's state, on every call. The user's inputs and outputs,
    and the name of every node that remains. The program that it was given. A second run changes nothing.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from edge_cts.reference.constant_propagation.budget import affordable
from edge_cts.reference.constant_propagation.program import (
    FoldError,
    growth_so_far,
    rebuild,
    require_foldable,
    tensors_of,
)
from edge_cts.reference.programs.purity import is_pure, pinned_nodes
from edge_cts.reference.programs.queries import is_getitem, is_quantization
from edge_cts.reference.programs.running import as_declared
from edge_cts.reference.programs.state import stored_tensors

__all__ = ["MAX_GROWTH", "FoldError", "propagate_constants"]

MAX_GROWTH = 64 * 1024

_FOLDED_IN_QUANT_MODE = {
    f"quantized_decomposed::{direction}_per_{granularity}"
    for direction in ("quantize", "dequantize")
    for granularity in ("tensor", "channel")
}


def propagate_constants(
    program: ExportedProgram, *, propagate_quant: bool = False, max_growth: int = MAX_GROWTH
) -> ExportedProgram:
    """Give a folded copy of an ATen program. Raise FoldError, which names the node, if that cannot be done."""
    if max_growth < 0:
        raise ValueError(f"max_growth is a number of bytes, and cannot be {max_growth}")
    require_foldable(program)
    stored = stored_tensors(program)
    pinned = pinned_nodes(program, stored)
    constants = {node: value for node, value in stored.items() if node not in pinned}

    known = set(constants)
    candidates = []
    for node in program.graph.nodes:
        if node not in pinned and known.issuperset(node.all_input_nodes) and _may_fold(node, propagate_quant):
            known.add(node)
            candidates.append(node)

    spent = growth_so_far(program)
    folded, growth = affordable(candidates, constants.keys(), max(max_growth - spent, 0))
    return rebuild(program, constants.keys(), folded, _evaluate(folded, constants), spent + growth)


def _may_fold(node: Node, propagate_quant: bool) -> bool:
    if is_getitem(node):
        return True
    if not is_pure(node) or not isinstance(node.target, torch._ops.OpOverload):
        return False
    if propagate_quant:
        return node.target._schema.name in _FOLDED_IN_QUANT_MODE
    if is_quantization(node):
        return False
    if node.target is torch.ops.aten._assert_tensor_metadata.default:
        return True  # A constant's dtype and shape need checking only once, which evaluating the node does.
    if node.target is torch.ops.aten.clone.default and any(user.op == "output" for user in node.users):
        return False  # This is how a constant is returned: the caller may write to what it gets.
    values = tensors_of(node)
    return bool(values) and not free_symbols(values) and not _broadcast_decides_a_layout(node)


def _broadcast_decides_a_layout(node: Node) -> bool:
    """A broadcast operand leaves a result's layout to the other operands. Stored in full, it would not."""
    broadcast = any(0 in value.stride() for value in tensors_of(node))
    return broadcast and any(
        0 not in result.stride() and not result.is_contiguous()
        for user in node.users
        if user.op != "output"
        for result in tensors_of(user)
        if not free_symbols(result)
    )


def _evaluate(folded: Collection[Node], constants: dict[Node, torch.Tensor]) -> dict[Node, Any]:
    """The values of those folded nodes that something unfolded reads."""
    values: dict[Node, Any] = {node: value.detach() for node, value in constants.items()}
    readers = {node: len(node.users) for node in folded}
    for node in folded:
        try:
            with torch.no_grad():
                values[node] = as_declared(node, values.__getitem__)
        except Exception as error:
            raise FoldError(node, f"it fails on its constant arguments: {error}") from error
        for operand in node.all_input_nodes:
            if operand in readers:
                readers[operand] -= 1
                if not readers[operand]:
                    del values[operand]
    return {node: values[node] for node in folded if readers[node]}
