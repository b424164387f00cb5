"""Spells out what QNN's passes leave in metadata, as its builders read it."""

import operator
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from edge_cts.backends.inspection.spelling import (
    CHANNELS_LAST,
    add_after,
    add_before,
    builder_mentions,
    follow_with,
    is_pointwise,
    is_tuple,
    rank,
)
from edge_cts.reference.programs.queries import base_name, declared_dtype, is_dequantize, is_quantize

QUANTIZATION = "quant_attrs"
REQUANTIZATION = "requantize"  # by the name of the reader that gets other attributes
INTEGER_IO = "q_tensor_io"  # the dtype in which the caller gives or takes this tensor, if that is not its own
OUTPUT_ENCODINGS = "quant_attrs_map"  # on the output node, by the node that is returned
AXIS_ORDER = "axis_order"
PERMUTES_INSERTED = "layout_change"  # until it appears, axis orders only serve the partitioner's questions

aten = torch.ops.aten
_BUILDERS = "backends.qualcomm.builders"
# Operators whose axes matter, and which QNN has no channels-last form of. Their builders must translate the axes.
_NEED_TRANSLATING = {"bmm", "repeat"}


def spell_out_layout(graph: Graph, constants: Collection[Node]) -> None:
    """A node with an axis order reads and writes channels-last tensors. Its builder permutes constants."""
    if not any(PERMUTES_INSERTED in node.meta for node in graph.nodes):
        return
    _permute_after_getitem(graph)
    for node in [node for node in graph.nodes if AXIS_ORDER in node.meta and node.op == "call_function"]:
        node.meta[CHANNELS_LAST] = True
        if node.target is operator.getitem:
            source = node.all_input_nodes[0]
            if AXIS_ORDER in source.meta and (rank(node) or 0) > 2:
                follow_with(node, "layout", aten.movedim.int, 1, -1)
            continue
        blind = is_pointwise(node) or (
            base_name(str(node.target)) in _NEED_TRANSLATING
            and builder_mentions(_BUILDERS, node, "AXIS_ORDER") is False
        )
        for source in node.all_input_nodes:
            if (rank(source) or 0) > 2 and blind == (source in constants):
                axes = (1, -1) if blind else (-1, 1)
                node.replace_input_with(source, add_before(node, "layout", aten.movedim.int, source, *axes))
        if not blind and (rank(node) or 0) > 2:
            follow_with(node, "layout", aten.movedim.int, 1, -1)
    _drop(graph, AXIS_ORDER, PERMUTES_INSERTED)


def spell_out_quantization(graph: Graph, constants: Mapping[Node, Any]) -> None:
    """A node with attributes holds integers. An operator reads what they stand for, whatever dequantize is between."""
    for node in list(graph.nodes):
        attributes, value = node.meta.get(QUANTIZATION), constants.get(node, node.meta.get("val"))
        if not attributes or not isinstance(value, torch.Tensor) or is_tuple(node) or is_dequantize(node):
            continue
        stored = node in constants and not value.is_floating_point() and value.dtype != torch.int64
        if not (stored or is_quantize(node) or _is_real(node, value, attributes)):
            continue
        readers = list(node.users)
        integers = node if stored or is_quantize(node) else _convert(node, "quantize", attributes)
        real = _convert(integers, "dequantize", attributes)
        for reader in readers:
            if is_dequantize(reader) and stored:
                reader.replace_all_uses_with(real)
            elif is_dequantize(reader):
                reader.replace_input_with(node, integers)
            elif again := node.meta.get(REQUANTIZATION, {}).get(reader.name):
                reader.replace_input_with(node, _convert(_convert(real, "quantize", again), "dequantize", again))
            else:
                reader.replace_input_with(node, real)
    _drop(graph, QUANTIZATION, REQUANTIZATION)
    _spell_out_halves(graph)


def _drop(graph: Graph, *keys: str) -> None:
    """What is spelled out must not be so again."""
    for node in graph.nodes:
        node.meta = {key: value for key, value in node.meta.items() if key not in keys}


def _spell_out_halves(graph: Graph) -> None:
    """A layer that is given halves has its float weight and bias stored as halves."""
    for node in list(graph.nodes):
        if base_name(str(node.target)) in ("linear", "convolution") and declared_dtype(node) == torch.float16:
            for stored in node.all_input_nodes[1:]:
                if declared_dtype(stored) != torch.float16:
                    node.replace_input_with(stored, add_before(node, "halves", aten.to.dtype, stored, torch.float16))


def integers_at_the_boundary(node: Node) -> torch.dtype | None:
    """What a user asks for who gives and takes quantized tensors as they are."""
    attributes = node.meta.get(QUANTIZATION)
    at_the_boundary = node.op == "placeholder" or any(user.op == "output" for user in node.users)
    return attributes["dtype"] if attributes and at_the_boundary and declared_dtype(node).is_floating_point else None


def _is_real(node: Node, value: torch.Tensor, attributes: Mapping[str, Any]) -> bool:
    """Passes copy metadata whole, so a node that moves a quantized tensor may claim the dtype of its integers."""
    return value.is_floating_point() or (node.op == "call_function" and value.dtype == attributes["dtype"])


def _convert(source: Node, direction: str, attributes: Mapping[str, Any]) -> Node:
    limits = attributes["quant_min"], attributes["quant_max"], attributes["dtype"]
    if "scales" in attributes:
        kind, parameters = "channel", [attributes["scales"], attributes["zero_points"], attributes["axis"]]
    else:
        kind, parameters = "tensor", [float(attributes["scale"]), int(attributes["zero_point"])]
    op = getattr(torch.ops.quantized_decomposed, f"{direction}_per_{kind}").default
    return add_after(source, "quantization", op, source, *parameters, *limits)


def _permute_after_getitem(graph: Graph) -> None:
    """The layout pass may permute a tuple, which stands for permuting the element that is then taken from it."""
    for node in [node for node in graph.nodes if node.target is aten.permute_copy.default]:
        source, order = node.args
        if is_tuple(node):
            for element in list(node.users):
                element.replace_input_with(node, source)
                follow_with(element, "layout", aten.permute.default, order)
            graph.erase_node(node)
