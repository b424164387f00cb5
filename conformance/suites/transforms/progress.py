"""Counts what a transformation has left to do in a graph. It is blind to who made the graph, and how."""

from collections.abc import Callable, Mapping

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.inspection.explicit import CHANNELS_LAST, SPELLS_OUT
from edge_cts.conformance.suites.transforms.table import Transformation
from edge_cts.reference.constant_propagation.purity import is_getitem
from edge_cts.reference.transforms import layout
from edge_cts.reference.transforms.activation_fusion import ACTIVATIONS, CLAMPING_OPERATORS
from edge_cts.reference.transforms.batch_norms import BATCH_NORMS
from edge_cts.reference.transforms.concatenation import CONCATENATIONS, MAX_OPERANDS
from edge_cts.reference.transforms.decompositions import RULES
from edge_cts.reference.transforms.encodings import dequantized_from, quantizes_to
from edge_cts.reference.transforms.int32 import is_int64
from edge_cts.reference.transforms.nodes import (
    CONVOLUTIONS,
    arguments,
    calls,
    first_result_only,
    is_folded,
    name_of,
    operand,
    permutation,
    rank,
    traced,
)
from edge_cts.reference.transforms.quantization_folding import DEQUANTIZES, QUANTIZES
from edge_cts.reference.transforms.redundant_copies import is_layout_copy


def work_left(transformation: Transformation, program: ExportedProgram) -> int:
    """Only its fall from one graph to the next means anything."""
    nodes, inputs = _operators(program), program.graph_signature.user_inputs

    def varies(node: Node) -> bool:
        return node.op != "placeholder" or node.name in inputs

    if transformation.family:
        return sum(node.target in RULES[transformation.family] and _needs_decomposing(node) for node in nodes)
    if transformation.name == "int32":  # Builders narrow a constant as they store it.
        computing = [node for node in nodes if name_of(node) and not calls(node, "to _to_copy")]
        return sum(any(is_int64(x) and varies(x) for x in node.all_input_nodes) for node in computing)
    if transformation.name == "quantization_folding":
        return sum(varies(operand(node)) and not _is_encoding(node) for node in nodes if calls(node, _CONVERSIONS))
    return sum(map(_WORK[transformation.name], nodes))


def layout_copies(program: ExportedProgram) -> int:
    def only_spells_out(node: Node) -> bool:
        producer = operand(operand(node)) if is_getitem(operand(node)) else operand(node)
        return is_folded(node) and layout.needs_channels_last(producer, layout.QNN_OPERATORS)

    return sum(is_layout_copy(node) and not only_spells_out(node) for node in _operators(program))


def _operators(program: ExportedProgram) -> list[Node]:
    return [
        node
        for node in program.graph.nodes
        if node.op == "call_function" and node.users and SPELLS_OUT not in node.meta
    ]


def _needs_decomposing(node: Node) -> bool:
    if calls(node, "add sub"):
        return bool(arguments(node)["alpha"] != 1)
    return not (calls(node, "max min") and first_result_only(node))


# A mark counts only where a backend could honour it.
def _is_fused(activation: Node) -> bool:
    producer = operand(activation)
    return is_folded(activation) and calls(producer, CLAMPING_OPERATORS) and len(producer.users) == 1


def _is_encoding(node: Node) -> bool:
    source = operand(node)
    if calls(node, DEQUANTIZES):
        return is_folded(node) and calls(source, QUANTIZES) and _is_encoding(source)
    only_one = len(source.users) == 1 and not (is_folded(source) and calls(source, DEQUANTIZES))
    return is_folded(node) and only_one and all(calls(user, DEQUANTIZES) for user in node.users)


def _lacks_channels_last(operators: Mapping[int, str]) -> Callable[[Node], bool]:
    def lacks(node: Node) -> bool:
        if not layout.needs_channels_last(node, operators) or node.meta.get(CHANNELS_LAST):
            return False
        image = operand(node)
        in_memory = traced(image).permute(layout.channels_to_the_end(rank(image)))
        return not (is_folded(image) and permutation(image) and in_memory.is_contiguous())

    return lacks


def _shares_a_slope(node: Node) -> bool:
    return calls(node, "prelu _prelu_kernel") and traced(arguments(node)["weight"]).numel() == 1


def _pads_floats(node: Node) -> bool:
    padding_integers = calls(node, "pad constant_pad_nd") and dequantized_from(operand(node))
    return bool(padding_integers) and not all(map(quantizes_to, node.users))


_CONVERSIONS = f"{QUANTIZES} {DEQUANTIZES}"
_WORK: Mapping[str, Callable[[Node], int]] = {
    "activation_fusion": lambda node: calls(node, ACTIVATIONS) and not _is_fused(node),
    "attention": lambda node: -calls(node, "scaled_dot_product_attention"),
    "batch_norm_decomposition": lambda node: calls(node, BATCH_NORMS),
    "batch_norm_folding": lambda node: calls(node, f"{BATCH_NORMS} {CONVOLUTIONS} linear mul"),
    "bilinear": lambda node: -calls(node, "upsample_bilinear2d"),
    "channels_last": _lacks_channels_last(layout.XNNPACK_OPERATORS),
    "clones": lambda node: calls(node, "clone"),
    "concatenation": lambda node: calls(node, CONCATENATIONS) and len(arguments(node)["tensors"]) > MAX_OPERANDS,
    "conv1d": lambda node: calls(node, CONVOLUTIONS) and rank(arguments(node)["weight"]) == 3,
    "layout": _lacks_channels_last(layout.QNN_OPERATORS),
    "linear": lambda node: -calls(node, "linear"),
    "linear_as_conv2d": lambda node: -calls(node, "conv2d convolution"),
    "prelu": _shares_a_slope,
    "quantized_padding": _pads_floats,
    "redundant_copies": is_layout_copy,
}
