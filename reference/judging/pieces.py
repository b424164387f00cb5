"""Cuts a deep model into pieces, each of which is given the reference's own intermediate values.

Rounding errors add up from layer to layer, until one wrong layer is lost in them. A piece has only its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.judging import operators, quantized, structure
from edge_cts.reference.judging.randomness import may_draw
from edge_cts.reference.judging.shares import Share, Updates, on_every_call
from edge_cts.reference.programs.queries import (
    attribute_of,
    declared_dtype,
    is_dequantize,
    is_quantization,
    is_quantize,
    module_path,
    name_of,
    sole_user,
)
from edge_cts.reference.programs.running import as_declared, as_function, cloned

DEEP = 4  # layers
_LAYERS = (
    (operators.SUMS_OF_PRODUCTS - {"sum", "cumsum"}) | operators.CONTRACTIONS | operators.NORMALIZATIONS | {"embedding"}
)
_FUSED = operators.BATCH_NORMS | operators.ACTIVATIONS


@dataclass(frozen=True)
class Pieces:
    """One module that holds pieces side by side. It keeps the model's order of operators and names of weights."""

    module: GraphModule
    calls: list[tuple[Any, ...]]
    names: list[str]  # of its outputs
    dynamic_shapes: Any
    has_all: bool  # of the model's pieces


def is_deep(graph: Graph) -> bool:
    return sum(name_of(node) in _LAYERS for node in graph.nodes) >= DEEP


def cut(module: GraphModule, calls: Sequence[Sequence[Any]], share: Share) -> Pieces:
    """`module` is an exported program's, and the inputs of `calls` are flat. Its state is left as it was."""
    updates = Updates(module)
    graph, fed, outputs = _side_by_side(module, _cuts(module, None if share is Share.ALL else updates))
    ends = list(outputs) if share is Share.ALL else _reduce_to(share, GraphModule(module, graph), list(outputs))
    for given in [given for given in fed if not given.users]:
        graph.erase_node(given)
        del fed[given]
    run = calls if share is Share.EVERY_CALL else calls[:1]
    values = _intermediates(module, run, set(fed.values()), updates.state)
    inputs = [(*call, *(own[node] for node in fed.values())) for call, own in zip(run, values, strict=True)]
    shapes = _dynamic_shapes(graph.find_nodes(op="placeholder"), inputs)
    return Pieces(GraphModule(module, graph), inputs, [outputs[end] for end in ends], shapes, len(ends) == len(outputs))


def _side_by_side(module: GraphModule, cuts: list[Node]) -> tuple[Graph, dict[Node, Node], dict[Node, str]]:
    """With the model's node that each new input stands for, and the name of each output."""
    shown = {node: _dequantize_after(node) or node for node in cuts}
    graph, copies = Graph(), {}
    for node in module.graph.find_nodes(op="placeholder"):
        copies[node] = graph.node_copy(node)
    fed = {node: graph.placeholder(f"after_{node.name}") for node in cuts}
    outputs: dict[Node, str] = {}
    for node in module.graph.nodes:
        if node.op == "output":
            returned = [each for each in tree_leaves(node.args[0]) if isinstance(each, Node)]
            outputs |= {copies[each]: f"the piece that ends in output {at}" for at, each in enumerate(returned)}
        elif node.op != "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
        if node in fed:
            result, given = copies[node], fed[node]
            given.meta["val"] = shown[node].meta.get("val")
            # Integers cross a cut as the floats that they stand for, so that both sides stay quantized.
            if shown[node] is not node:
                result = graph.node_copy(shown[node], copies.__getitem__)
                given = graph.node_copy(node, {**copies, node.all_input_nodes[0]: given}.__getitem__)
            if not may_draw(node):
                outputs[result] = f"the piece that ends in {_label(node)}"
            copies[node] = given
    graph.output(list(outputs))
    for node in reversed(graph.nodes):
        if may_draw(node) and not node.users:
            graph.erase_node(node)
    return graph, {given: shown[node] for node, given in fed.items()}, outputs


def _reduce_to(share: Share, pieces: GraphModule, ends: list[Node]) -> list[Node]:
    """Erases the other pieces, and gives the ends of those that are left."""
    graph, updates, every_call = pieces.graph, Updates(pieces), share is Share.EVERY_CALL
    chosen = on_every_call(ends, updates)
    left = [end for end in ends if (end in chosen) == every_call]
    needed = updates.needed_for([*left, *(updates.of_state if every_call else ())])
    graph.output_node().args = (left,)
    for node in reversed(graph.nodes):
        if node not in needed and node.op not in ("placeholder", "output"):
            graph.erase_node(node)
    return left


def _dynamic_shapes(placeholders: Sequence[Node], calls: Sequence[Sequence[Any]]) -> Any:
    """The axes whose size changes from call to call."""
    formulas: list[dict[int, str]] = [{} for _ in placeholders]
    ranges = {}
    for node, own, values in zip(placeholders, formulas, zip(*calls, strict=True), strict=True):
        for axis, sizes in enumerate(zip(*(getattr(value, "shape", ()) for value in values), strict=True)):
            if len(set(sizes)) > 1:
                own[axis] = str(node.meta["val"].shape[axis])
                ranges[own[axis]] = {"min": min(sizes), "max": max(sizes)}
    # Names are much cheaper to trace, but export must be left to find how a size such as 2 * n follows from another.
    named = all(map(str.isidentifier, ranges))
    dims = {name: Dim(name, **limits) if named else Dim.DYNAMIC(**limits) for name, limits in ranges.items()}
    return tuple({axis: dims[name] for axis, name in own.items()} for own in formulas) if dims else None


def _cuts(module: GraphModule, updates: Updates | None) -> list[Node]:
    """Before and after each layer and random operator. What backends fuse into a layer stays with it.

    Also before the state is written, which then holds the reference's values and no errors of earlier calls.
    """
    nodes, written = list(module.graph.nodes), structure.written(module)
    varying, writers = (set(updates.state), updates.of_state) if updates else (set(), set())
    for node in nodes:
        if node.op == "placeholder" or may_draw(node) or varying.intersection(node.all_input_nodes):
            varying.add(node)
    cuts: set[Node] = set()

    def add(node: Node) -> None:
        source = node.all_input_nodes[0] if is_quantize(node) else node
        tensor = isinstance(source.meta.get("val"), torch.Tensor) and declared_dtype(source).is_floating_point
        inner = any(user.op != "output" for user in node.users)
        # A value that is only moved from an input or from another cut is the reference's own already.
        nearest = structure.ancestors([node], lambda each: each not in cuts and _only_passes_on(each))
        behind = (each for each in nearest if not isinstance(each.meta.get("val"), torch.SymInt))
        computed = any(each.op == "call_function" and each not in cuts and not _only_passes_on(each) for each in behind)
        if node in varying and node not in written and tensor and inner and computed:
            cuts.add(node)

    # A cut may undo a defect that lies between two operators, so there are no more than are needed.
    at_layers = is_deep(module.graph) or not any(map(may_draw, nodes))
    for node in nodes:
        if (at_layers and name_of(node) in _LAYERS) or may_draw(node):
            for operand in node.all_input_nodes:
                add(_before_dequantizing(operand))
            add(node if may_draw(node) else _end_of_layer(node))
        elif node in writers:
            for operand in node.all_input_nodes:
                add(_before_dequantizing(operand))
    return [node for node in nodes if node in cuts]


def _only_passes_on(node: Node) -> bool:
    moves = structure.only_moves(node) and name_of(node) not in _LAYERS
    return moves or is_quantization(node)


def _before_dequantizing(operand: Node) -> Node:
    source = structure.quantized_source(operand)
    if source is None:
        return operand
    return source if quantized.is_dynamic(operand) else operand.all_input_nodes[0]


def _end_of_layer(node: Node) -> Node:
    while user := sole_user(node):
        if is_quantize(user) and not quantized.is_dynamic(user):
            return user
        if name_of(user) not in _FUSED:
            break
        node = user
    return node


def _dequantize_after(node: Node) -> Node | None:
    return next(filter(is_dequantize, node.users), None) if is_quantize(node) else None


def _label(node: Node) -> str:
    nearest = structure.ancestors([node], lambda each: _only_passes_on(each) or name_of(each) in _FUSED)
    maker = next((each for each in nearest if structure.computes(each) and name_of(each) not in _FUSED), node)
    return f"{name_of(maker)} ({module_path(maker) or maker.name})"


def _intermediates(
    module: GraphModule, calls: Sequence[Sequence[Any]], wanted: set[Node], state: set[Node]
) -> list[dict[Node, torch.Tensor]]:
    values: list[dict[Node, torch.Tensor]] = []

    def recording(node: Node, value_of: Callable[[Node], Any]) -> Any:
        result = as_declared(node, value_of)
        if node in wanted:
            values[-1][node] = result.clone(memory_format=torch.contiguous_format)
        return result

    held = [attribute_of(node) for node in state if node.op == "get_attr"]
    initial = [(tensor, tensor.clone()) for tensor in held if isinstance(tensor, torch.Tensor)]
    with torch.no_grad():
        for inputs in calls:
            values.append({})
            as_function(module, recording)(*cloned(inputs))
        for tensor, before in initial:
            tensor.copy_(before)
    return values
