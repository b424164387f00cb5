"""Notes that lead from a node back to the model, and that tell a backend which operator a quantization belongs to."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from torch.fx import Node

from edge_cts.reference.programs.listing import Listing
from edge_cts.reference.programs.queries import is_bookkeeping, is_dequantize, is_quantize, sole_user

_PORTED = ("stack_trace", "quantization_tag")


def handles_name_exported_operators(_: Listing, after: Listing) -> Iterator[str]:
    """Each call has a debug handle. Two have the same one exactly if they come from one operator of the export."""
    origins, handles = defaultdict(set), defaultdict(set)
    for node in after.calls():
        if not (handle := node.meta.get("debug_handle")):
            yield f"{node} has no debug handle"
            continue
        origins[handle].add(_origin(node))
        handles[_origin(node)].add(handle)
    yield from (f"the handle {each} stands for several operators" for each, found in origins.items() if len(found) > 1)
    yield from (f"what came from {name} has several handles" for (name, _), found in handles.items() if len(found) > 1)


def quantized_operators_own_their_dequantizes(_: Listing, after: Listing) -> Iterator[str]:
    """An operator takes the dequantize before it into its delegate, so nothing else may read that.

    A dynamically quantized input stays shared, since its scale is computed once.
    """
    for node in filter(is_dequantize, after.calls()):
        readers = [user for user in node.users if not is_bookkeeping(str(user.target))]
        is_dynamic = isinstance(scale := node.args[1], Node) and scale.op == "call_function"
        if len(readers) > 1 and any(map(_annotation, readers)) and not is_dynamic:
            yield f"{' and '.join(map(str, readers))} share {node}"


def quantization_has_its_operators_notes(_: Listing, after: Listing) -> Iterator[str]:
    """The dequantize of a quantized operator's activation, and the quantize of its result, are parts of it."""
    for node in filter(_annotation, after.calls()):
        parts = [x for x in node.all_input_nodes if is_dequantize(x) and is_quantize(x.all_input_nodes[0])]
        parts = [x for x in parts if sole_user(x)]
        if _annotation(node).output_qspec is not None:
            parts += filter(is_quantize, node.users)
        for part in parts:
            for key in _PORTED:
                if key in node.meta and part.meta.get(key) != node.meta[key]:
                    yield f"{part} lacks the {key} of {node}"


def quantization_has_its_sources_notes(_: Listing, after: Listing) -> Iterator[str]:
    """A user's notes on a tensor, such as the file that a weight belongs in, hold for it in either form."""
    for node in after.calls():
        if is_quantize(node) or is_dequantize(node):
            source = node.all_input_nodes[0]
            if "custom" in source.meta and node.meta.get("custom") != source.meta["custom"]:
                yield f"{node} lacks the notes of {source}"


def _origin(node: Node) -> tuple[str, int]:
    """The name of its oldest ancestor, and the graph that held it."""
    source = node.meta["from_node"][-1]
    while source.from_node:
        source = source.from_node[-1]
    return source.name, source.graph_id


def _annotation(node: Node) -> Any:
    """What a quantizer has asked for an operator, if anything."""
    asked = node.meta.get("quantization_annotation")
    return asked if asked and (asked.input_qspec_map or asked.output_qspec) else None
