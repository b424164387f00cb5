"""Spells out what XNNPACK's passes leave in metadata, as its builders read it.

Values keep PyTorch's order of axes. Nodes are added only where the tags make an operator compute something else.
"""

import operator
from collections.abc import Collection

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from edge_cts.backends.inspection.spelling import (
    CHANNELS_LAST,
    add_before,
    builder_mentions,
    follow_with,
    is_pointwise,
    rank,
)
from edge_cts.reference.programs.queries import base_name, is_bookkeeping, is_quantize_or_dequantize

ACTIVATION = "XNN_FUSED_ACTIVATION"
NHWC = "XNN_NHWC_NODE"
_OUTPUT_LAYOUTS = "edge_cts_channels_last_outputs"

aten = torch.ops.aten
_BUILDERS = "backends.xnnpack.operators"
_TO_NHWC, _TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
# XNNPACK has these for channels-last images only. Their builders lay out the weights themselves.
_IMAGE_OPERATORS = {"convolution", "avg_pool2d", "max_pool2d", "mean", "amax", "max", "upsample_bilinear2d", "prelu"}
_ELEMENTWISE = {"clone", "hardswish", "hardtanh", "elu", "leaky_relu"}  # beside those that torch tags as pointwise


def spell_out_activations(graph: Graph) -> None:
    for node in list(graph.nodes):
        bounds = node.meta.get(ACTIVATION)
        if bounds and builder_mentions(_BUILDERS, node, "get_fused_activation") is not False:
            # A bound may be the string "+inf".
            follow_with(node, "activation", aten.clamp.default, float(bounds.output_min), float(bounds.output_max))


def note_output_layouts(graph: Graph, earlier: Graph | None) -> None:
    """Tags replace strides, so the layouts that the caller expects are those from before there were tags."""
    output = graph.output_node()
    if earlier and any(NHWC in node.meta for node in graph.nodes):
        output.meta[_OUTPUT_LAYOUTS] = earlier.output_node().meta[_OUTPUT_LAYOUTS]
    else:
        output.meta[_OUTPUT_LAYOUTS] = [_is_channels_last(result) for result in tree_leaves(output.args[0])]


def spell_out_layout(graph: Graph, constants: Collection[Node]) -> None:
    """Follow the order in which each value really lies in memory, and hold it against what each reader takes it for."""
    nodes = list(graph.nodes)
    if not any(NHWC in node.meta for node in nodes):
        return
    for node in nodes:
        if node.op == "output":
            pairs = zip(node.args[0], node.meta[_OUTPUT_LAYOUTS], strict=True)
            node.args = (tuple(_read_as(result, node, wanted) for result, wanted in pairs),)
        elif node.op == "placeholder":
            given = node.meta.get(NHWC) if node in constants else _is_channels_last(node)
            node.meta[CHANNELS_LAST] = bool(given)
        else:
            node.meta[CHANNELS_LAST] = _lay_out(node)


def _is_channels_last(node: object) -> bool:
    """By its strides. A tensor that fits both layouts counts as contiguous."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(value, torch.Tensor) or value.dim() != 4:
        return False
    # Sizes and strides may be symbolic, and comparing those would add guards to the program that is being lowered.
    sizes, strides = ([getattr(getattr(n, "node", n), "hint", n) for n in ns] for ns in (value.shape, value.stride()))
    if None in (*sizes, *strides):
        return False
    example = torch.empty_strided(sizes, strides, device="meta")
    return example.is_contiguous(memory_format=torch.channels_last) and not example.is_contiguous()


def _lay_out(node: Node) -> bool:
    """Whether the node's result lies channels-last."""
    name, sources, tagged = base_name(str(node.target)), node.all_input_nodes, bool(node.meta.get(NHWC))
    layouts = {_lies_channels_last(source) for source in sources if rank(source) != 0}
    if not sources or is_bookkeeping(str(node.target)):
        return False
    if name == "_to_copy" and node.kwargs.get("memory_format") in (torch.channels_last, torch.contiguous_format):
        return bool(node.kwargs["memory_format"] == torch.channels_last)
    if node.target is operator.getitem or is_quantize_or_dequantize(str(node.target)):
        return _lies_channels_last(sources[0]) and "choose_qparams" not in name
    if name in _IMAGE_OPERATORS and rank(sources[0]) == 4:
        node.replace_input_with(sources[0], _read_as(sources[0], node, True))
        return rank(node) in (4, None)
    if (is_pointwise(node) or name in {*_ELEMENTWISE, "_to_copy"}) and len(layouts) <= 1:
        return any(layouts)
    if tagged and not is_pointwise(node) and rank(node) == 4 and builder_mentions(_BUILDERS, node, NHWC) is False:
        # The builder knows nothing of the tag, so the operator's axes are those of memory.
        for source in filter(_lies_channels_last, sources):
            node.replace_input_with(source, add_before(node, "layout", aten.permute.default, source, _TO_NHWC))
        follow_with(node, "layout", aten.permute.default, _TO_NCHW).meta[CHANNELS_LAST] = True
        return True
    for source in sources:
        node.replace_input_with(source, _read_as(source, node, tagged))
    return tagged


def _read_as(source: Node, reader: Node, channels_last: bool) -> Node:
    """What a reader sees that takes a value's memory to be in the given layout."""
    if rank(source) != 4 or _lies_channels_last(source) == channels_last:
        return source
    if not channels_last:
        memory = add_before(reader, "layout", aten.permute.default, source, _TO_NHWC)
        return add_before(reader, "layout", aten.reshape_as.default, memory, source)
    shaped = add_before(reader, "layout", aten.permute.default, source, _TO_NHWC)
    memory = add_before(reader, "layout", aten.reshape_as.default, source, shaped)
    return add_before(reader, "layout", aten.permute.default, memory, _TO_NCHW)


def _lies_channels_last(node: Node) -> bool:
    return bool(node.meta.get(CHANNELS_LAST))
