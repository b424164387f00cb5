"""Cuts a deep model into pieces, each of which is given the reference's own intermediate values.

Rounding errors add up from layer to layer, until one wrong layer is lost in them. A piece has only its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.judging import operators, quantized, structure
from edge_cts.reference.judging.randomness import may_draw
from edge_cts.reference.programs.queries import (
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
    """One module that holds all pieces side by side. It keeps the model's order of operators and names of weights."""

    module: GraphModule
    inputs: tuple[Any, ...]
    names: list[str]  # of its outputs


def is_deep(graph: Graph) -> bool:
    return sum(name_of(node) in _LAYERS for node in graph.nodes) >= DEEP


def cut(module: GraphModule, inputs: Sequence[Any]) -> Pieces:
    """`module` is an exported program's, and `inputs` are flat. Its state is left as it was."""
    cuts = _cuts(module)
    shown = {node: _dequantize_after(node) or node for node in cuts}
    values = _intermediates(module, inputs, set(shown.values()))
    graph, copies = Graph(), {}
    for node in module.graph.find_nodes(op="placeholder"):
        copies[node] = graph.node_copy(node)
    fed = {node: graph.placeholder(f"after_{node.name}") for node in cuts}
    outputs: dict[Any, str] = {}
    for node in module.graph.nodes:
        if node.op == "output":
            returned = [each for each in tree_leaves(node.args[0]) if isinstance(each, Node)]
            outputs |= {copies[each]: f"the piece that ends in output {at}" for at, each in enumerate(returned)}
        elif node.op != "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
        if node in fed:
            result, given = copies[node], fed[node]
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
    pieces = GraphModule(module, graph)
    return Pieces(pieces, (*inputs, *(values[shown[node]] for node in cuts)), list(outputs.values()))


def _cuts(module: GraphModule) -> list[Node]:
    """Before and after each layer and random operator. What backends fuse into a layer stays with it."""
    nodes, written = list(module.graph.nodes), structure.written(module)
    varying: set[Node] = set()
    for node in nodes:
        if node.op == "placeholder" or may_draw(node) or varying.intersection(node.all_input_nodes):
            varying.add(node)
    cuts: set[Node] = set()

    def add(node: Node) -> None:
        source = node.all_input_nodes[0] if is_quantize(node) else node
        tensor = isinstance(source.meta.get("val"), torch.Tensor) and declared_dtype(source).is_floating_point
        inner = any(user.op != "output" for user in node.users)
        # A value that is only moved from an input or from another cut is the reference's own already.
        behind = structure.ancestors([node], lambda each: each not in cuts and _only_passes_on(each))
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


def _intermediates(module: GraphModule, inputs: Sequence[Any], wanted: set[Node]) -> dict[Node, torch.Tensor]:
    values = {}

    def recording(node: Node, value_of: Callable[[Node], Any]) -> Any:
        result = as_declared(node, value_of)
        if node in wanted:
            values[node] = result.clone(memory_format=torch.contiguous_format)
        return result

    state = [(tensor, tensor.clone()) for tensor in module.buffers()]
    with torch.no_grad():
        as_function(module, recording)(*cloned(inputs))
        for tensor, initial in state:
            tensor.copy_(initial)
    return values
