"""Turns what a reference pass says in operators into the metadata that XNNPACK's later passes and builders read."""

import math
from typing import Any

import torch
from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import OutputMinMax
from executorch.backends.xnnpack.utils.quant_utils import is_tagged_as_implicit_q_dq, tag_as_implicit_q_dq
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map

from edge_cts.backends.inspection.edge_forms import trace_missing
from edge_cts.backends.inspection.layouts import cancel_permutations, channels_last_operators
from edge_cts.backends.inspection.spelling import SPELLS_OUT, add_before, follow_with, rank
from edge_cts.backends.xnnpack_tags import ACTIVATION, NHWC, spell_out_activations
from edge_cts.reference.programs.queries import is_dequantize, is_quantization, is_quantize
from edge_cts.reference.transforms.activation_fusion import CLAMPING_OPERATORS
from edge_cts.reference.transforms.encodings import DEQUANTIZE, QUANTIZE, dequantized_from, quantizes_to
from edge_cts.reference.transforms.layout import channels_to_the_end
from edge_cts.reference.transforms.nodes import (
    arguments,
    aten,
    calls,
    inverse,
    is_folded,
    mark_folded,
    operand,
    results,
    traced,
)

_OVER_AN_IMAGE = "mean amax max"  # Their builders make poolings of them.
_OF_FIXED_AXES = f"{_OVER_AN_IMAGE} _softmax"
_MOVEMENTS = "permute_copy _to_copy squeeze_copy unsqueeze_copy view_copy constant_pad_nd"


def unfuse_activations(graph: Graph) -> None:
    spell_out_activations(graph)
    for node in graph.nodes:
        node.meta.pop(ACTIVATION, None)
        if SPELLS_OUT in node.meta:
            mark_folded(node)


def fuse_activations(graph: Graph) -> None:
    """A clamp that the reference has parted from its operator stays an operator."""
    for node in list(graph.nodes):
        if is_folded(node) and calls(node, "clamp") and calls(source := operand(node), CLAMPING_OPERATORS):
            bounds = (f"{bound:+}" if math.isinf(bound) else bound for bound in tree_leaves(node.args[1:]))
            source.meta[ACTIVATION] = OutputMinMax(*bounds)
            node.replace_all_uses_with(source)
            graph.erase_node(node)


def tag_layouts(graph: Graph, given: Graph) -> None:
    """The reference's other tensors are in the order of their axes, as those without the tag are."""
    for node in graph.find_nodes(op="placeholder"):
        if _lies_channels_last(node) and any(operand(user) is node for user in node.users):  # not as a weight
            node.meta[NHWC] = True
            _copy_after(node, False)
    before = {node.name for node in given.nodes}
    for node in [node for node in graph.nodes if node.name not in before and calls(node, _OF_FIXED_AXES)]:
        _in_pytorchs_order(node)
    reductions = [node for node in graph.nodes if calls(node, _OVER_AN_IMAGE) and rank(operand(node)) == 4]
    for node in (*channels_last_operators(graph), *reductions):
        node.replace_input_with(operand(node), _copy_before(node, operand(node)))
        for each in (node, *results(node)):
            each.meta[NHWC] = True
        for result in results(node):
            if rank(result) == 4:
                _copy_after(result, False)
    trace_missing(graph)
    cancel_permutations(graph)
    output = graph.output_node()
    pairs = zip(tree_leaves(output.args), tree_leaves(given.output_node().args), strict=True)
    output.args = (tuple(_copy_before(output, now) if _lies_channels_last(was) else now for now, was in pairs),)


def tag_encodings(graph: Graph, given: Graph) -> None:
    """A quantize or dequantize is an operator to the builders unless it is tagged, and a copy needs one at each end."""
    before = {node.name for node in given.nodes}
    operators = {_key(node) for node in filter(is_quantization, given.nodes) if not is_tagged_as_implicit_q_dq(node)}
    added = [node for node in graph.nodes if node.name not in before]
    for node in filter(is_quantization, added):
        if is_quantize(node) and is_dequantize(source := _behind(operand(node))):  # Only integers are moved.
            tag_as_implicit_q_dq(node)
            if len(source.users) == 1:
                tag_as_implicit_q_dq(source)
        elif is_dequantize(node) and _ahead(node).op == "output":
            continue
        elif _key(node) not in operators or (is_dequantize(node) and is_quantize(_ahead(node))):
            tag_as_implicit_q_dq(node)
    for node in added:
        if calls(node, "permute_copy _to_copy"):
            _encode(node)


def _in_pytorchs_order(node: Node) -> None:
    """The reference has renamed its axes, and its builder takes no others."""
    order = channels_to_the_end(4)
    node.update_arg(1, tree_map(order.__getitem__, arguments(node)["dim"]))
    node.update_arg(0, add_before(node, "layout", aten.permute_copy.default, operand(node), inverse(order)))
    node.meta["val"] = traced(node).permute(inverse(order)).contiguous()
    follow_with(node, "layout", aten.permute_copy.default, order)


def _encode(copy: Node) -> None:
    source, reader = _behind(copy), _ahead(copy)
    if encoding := quantizes_to(source) or dequantized_from(reader):  # It moves integers.
        copy.update_arg(0, _implicit(add_before(copy, "quantization", DEQUANTIZE, operand(copy), *encoding)))
        copy.meta.pop("val", None)
        _implicit(follow_with(copy, "quantization", QUANTIZE, *encoding))
        return
    ends = [each for each in (source, reader) if is_tagged_as_implicit_q_dq(each)]
    if not ends or not (encoding := dequantized_from(ends[0]) or quantizes_to(ends[0])):
        return
    for node in (operand(copy), copy):
        if not is_dequantize(node) and not all(map(is_quantize, node.users)):
            integers = _implicit(follow_with(node, "quantization", QUANTIZE, *encoding))
            _implicit(follow_with(integers, "quantization", DEQUANTIZE, *encoding))


def _behind(node: Node) -> Node:
    return _behind(operand(node)) if calls(node, _MOVEMENTS) else node


def _ahead(node: Node) -> Node:
    reader = next(iter(node.users))
    return _ahead(reader) if calls(reader, _MOVEMENTS) else reader


def _implicit(node: Node) -> Node:
    tag_as_implicit_q_dq(node)
    node.meta[NHWC] = bool(operand(node).meta.get(NHWC))
    return node


def _key(node: Node) -> tuple[Any, ...]:
    return node.target, str(node.args[1:])


def _copy_before(reader: Node, source: Node) -> Node:
    return _in_layout(add_before(reader, "layout", aten._to_copy.default, source), True)


def _copy_after(source: Node, channels_last: bool) -> Node:
    return _in_layout(follow_with(source, "layout", aten._to_copy.default), channels_last)


def _in_layout(copy: Node, channels_last: bool) -> Node:
    copy.kwargs = {"memory_format": torch.channels_last if channels_last else torch.contiguous_format}
    copy.meta[NHWC] = channels_last
    return copy


def _lies_channels_last(node: Node) -> bool:
    value = node.meta["val"] if rank(node) == 4 else None
    return value is not None and value.is_contiguous(memory_format=torch.channels_last) and not value.is_contiguous()
