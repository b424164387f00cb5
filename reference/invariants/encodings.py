"""What must be true of the notes in which a backend keeps quantization, once it drops the quantizes and dequantizes.

A note gives a tensor's encoding, by the names of a quantize's arguments. `key` says where in `node.meta` it is.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.fx import Node

from edge_cts.reference.programs.listing import Listing
from edge_cts.reference.programs.queries import (
    arguments_of,
    declared_dtype,
    is_dequantize,
    is_getitem,
    is_quantization,
    is_quantize,
    is_tensor,
    name_of,
)

_PARAMETERS = ("scale", "zero_point", "scales", "zero_points", "axis", "quant_min", "quant_max", "dtype")
_MOVES = ("view", "squeeze", "unsqueeze", "slice", "select", "unbind", "stack", "cat")

Encoding = dict[str, Any]


def stored_tensors_are_noted(before: Listing, after: Listing, *, key: str) -> Iterator[str]:
    """A stored tensor that is dequantized has that encoding. Without it, its integers would be taken for its values."""
    for dequantize in filter(is_dequantize, after.graph.nodes):
        stored = dequantize.all_input_nodes[0]
        if stored.name in after.held and _plain(stored.meta.get(key)) != _encoding(after, dequantize):
            yield f"{stored.name} lacks the encoding by which {dequantize.name} reads it"


def quantization_is_noted(before: Listing, after: Listing, *, key: str, conversions: str) -> Iterator[str]:
    """A tensor has the encoding that it is quantized to, and so has a stored one.

    Where it is quantized anew on the way to a reader, `conversions` gives the last encoding under that reader's name.
    No tensor gets a note if nothing quantizes it.
    """
    yield from stored_tensors_are_noted(before, after, key=key)
    noted_before = {node.name for node in before.graph.nodes if node.meta.get(key)}
    for node in after.graph.nodes:
        if is_quantization(node) or node.name in after.held or not is_tensor(node):
            continue
        noted, quantizes = _plain(node.meta.get(key)), list(filter(is_quantize, node.users))
        if noted and not quantizes and node.name not in noted_before:
            yield f"{node.name} has an encoding, though nothing quantizes it"
        if quantizes and noted not in [_encoding(after, each) for each in quantizes]:
            yield f"{node.name} lacks the encoding that it is quantized to"
        for last, reader in (pair for quantize in quantizes for pair in _readers(quantize)):
            if (_plain(node.meta.get(conversions, {}).get(reader.name)) or noted) != _encoding(after, last):
                yield f"{reader.name} would read {node.name} in another encoding than that of {last.name}"


def parts_are_noted(before: Listing, after: Listing, *, key: str, operators: Iterable[str]) -> Iterator[str]:
    """A quantizer encodes only what goes into an operator and what comes out, and it may since have become several.

    Each tensor that those make has an encoding too: of an operand or a result that holds the same values.
    """
    for node in after.graph.nodes:
        makes_floats = is_tensor(node) and declared_dtype(node).is_floating_point and not is_quantization(node)
        if not makes_floats or _origins(node).isdisjoint(operators):
            continue
        ends = [*_sources(node), *_sinks(node)]
        if ends and _plain(node.meta.get(key)) not in [_encoding(after, end) for end in ends]:
            yield f"{node.name} has the encoding of neither an operand nor a result that holds its values"


def boundary_is_noted(
    before: Listing, after: Listing, *, key: str, chosen: Callable[[Node], Any], dtypes: str, outputs: str
) -> Iterator[str]:
    """The tensors that a user has `chosen` to give or take as integers say so under `dtypes`, and no others do.

    The output node lists the encoding of each result under `outputs`, by which the caller can read those integers.
    """
    output = after.graph.output_node()
    for node in after.graph.nodes:
        if node.meta.get(dtypes) != chosen(node):
            yield f"{node.name} is marked as {node.meta.get(dtypes)}, where {chosen(node)} was asked for"
    listed = {node.name: _plain(encoding) for node, encoding in output.meta.get(outputs, {}).items()}
    for node in output.all_input_nodes:
        if listed.get(node.name, {}) != _plain(node.meta.get(key)):
            yield f"the output {node.name} is not listed with its encoding"


def marked_dtypes_are_declared(before: Listing, after: Listing, *, dtypes: str) -> Iterator[str]:
    """A tensor that is given or taken as integers is declared so, or the runtime would plan memory for floats."""
    for node in after.graph.nodes:
        if wanted := node.meta.get(dtypes):
            declared = declared_dtype(node), getattr(node.meta.get("spec"), "dtype", None)
            if declared != (wanted, wanted):
                yield f"{node.name} holds {wanted}, but its value and its plan declare {declared[0]} and {declared[1]}"


def _encoding(listing: Listing, conversion: Node) -> Encoding:
    def value(given: Any) -> Any:
        if not isinstance(given, Node):
            return given
        return listing.held[given.name] if given.name in listing.held else listing.runs()[0][given.name]

    return _plain({name: value(given) for name, given in arguments_of(conversion).items() if name in _PARAMETERS})


def _plain(note: Mapping[str, Any] | None) -> Encoding:
    given = {name: value for name, value in (note or {}).items() if name in _PARAMETERS}
    return {name: value.tolist() if isinstance(value, torch.Tensor) else value for name, value in given.items()}


def _readers(conversion: Node) -> Iterator[tuple[Node, Node]]:
    """Each node that reads floats after a run of conversions, with the last of the run."""
    for user in conversion.users:
        if is_quantization(user):
            yield from _readers(user)
        elif is_dequantize(conversion):
            yield conversion, user


def _origins(node: Node) -> set[str]:
    """The operators that it has been, since the model was exported."""
    pending, found = list(node.meta.get("from_node", ())), set()
    while pending:
        source = pending.pop()
        found.add(str(source.target))
        pending.extend(source.from_node)
    return found


def _only_moves(node: Node) -> bool:
    return is_getitem(node) or name_of(node).removesuffix("_copy") in _MOVES


def _sources(node: Node) -> Iterator[Node]:
    """The dequantize whose values it holds. A join of several holds more than any one encoding need reach."""
    if is_dequantize(node):
        yield node
    elif _only_moves(node) and len(node.all_input_nodes) == 1:
        yield from _sources(node.all_input_nodes[0])


def _sinks(node: Node) -> Iterator[Node]:
    for user in node.users:
        if is_quantize(user):
            yield user
        elif _only_moves(user):
            yield from _sinks(user)
