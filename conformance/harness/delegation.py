"""Whether a backend took the operators that a case is about."""

from collections.abc import Sequence

import torch

from edge_cts.backends.base import Node
from edge_cts.conformance.errors import InvalidCase
from edge_cts.conformance.harness.preparation import Prepared
from edge_cts.reference.judging.operators import ACTIVATIONS, MOVEMENT
from edge_cts.reference.judging.quantized import ends_quantized, runs_in_integers
from edge_cts.reference.judging.quantizer import is_constant
from edge_cts.reference.programs.queries import base_name, is_dequantize, is_quantize_or_dequantize

# What a decomposition leaves beside the operator proper: copies, and constants for its scalars.
_INCIDENTAL = MOVEMENT | {"full", "full_like", "scalar_tensor", "arange", "zeros", "ones"}


def subject_of(prepared: Prepared) -> list[str]:
    names = list(dict.fromkeys(map(base_name, prepared.ops)))
    if absent := [name for name in prepared.case.subject if name not in names]:
        raise InvalidCase(f"the subject {absent[0]} is not among the exported operators: {', '.join(names)}")
    return list(prepared.case.subject) or [name for name in names if name not in _INCIDENTAL] or names


def left_outside(subject: Sequence[str], nodes: Sequence[Node]) -> list[str]:
    """The operators of the subject that the delegate did not take."""

    def taken(name: str) -> bool:
        own = [node for node in nodes if base_name(node.source or node.op) == name]
        if not own:
            # It was folded or fused away. Unless the work went to some undelegated node of unknown origin.
            return all(node.delegated for node in _essential(nodes, []) if node.source is None)
        return all(node.delegated for node in _essential(own, own))

    return [name for name in subject if not (taken(name) and any(node.delegated for node in nodes))]


def left_in_float(subject: Sequence[str], nodes: Sequence[torch.fx.Node]) -> list[str]:
    """The operators of the subject that the quantize/dequantize graph does not quantize."""
    operators = [node for node in nodes if isinstance(node.target, torch._ops.OpOverload)]
    if not any(map(_is_quantized, operators)):
        return list(subject)
    in_float = {base_name(str(node.target)) for node in operators if not _is_quantized(node)}
    return [name for name in subject if name in in_float]


def _essential(nodes: Sequence[Node], otherwise: Sequence[Node]) -> Sequence[Node]:
    return [node for node in nodes if base_name(node.op) not in _INCIDENTAL] or otherwise


def _is_quantized(node: torch.fx.Node) -> bool:
    if is_quantize_or_dequantize(str(node.target)):
        return False
    sources = node.all_input_nodes
    if base_name(str(node.target)) in ACTIVATIONS and not any(map(is_dequantize, sources)):
        return _is_quantized(sources[0]) and ends_quantized(node)
    return runs_in_integers(node) or any(is_dequantize(source) and is_constant(source) for source in sources[1:])
