"""Walking and editing TorchScript graphs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from edge_cts.reference.torchscript import api
from edge_cts.reference.torchscript.api import Graph, Node, NodeBlock, Value

CONSTANT = "prim::Constant"
SUBGRAPH = "Subgraph"


def aten_kinds(*lines: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for line in lines for name in line.split())


# torch's iterators end with a C++ exception, which costs more than all else that a pass does to a node.
def inputs_of(node: Node) -> list[Value]:
    return [node.inputsAt(index) for index in range(node.inputsSize())]


def outputs_of(node: Node) -> list[Value]:
    return [node.outputsAt(index) for index in range(node.outputsSize())]


def blocks_of(node: Node) -> list[NodeBlock]:
    kind = node.kind()
    return [] if kind == CONSTANT or kind.startswith("aten::") else list(node.blocks())


def is_tensor(value: Value) -> bool:
    return bool(value.type().kind() == "TensorType")


def is_constant(value: Value) -> bool:
    return bool(value.node().kind() == CONSTANT)


def all_nodes(block: Graph | NodeBlock) -> Iterator[Node]:
    """Nodes at any depth of control flow, each before those of its blocks. Subgraphs are not entered."""
    for node in block.nodes():
        yield from with_nested(node)


def with_nested(node: Node) -> Iterator[Node]:
    yield node
    for block in blocks_of(node):
        yield from all_nodes(block)


def all_values(graph: Graph) -> list[Value]:
    """Every value, in an order that a copy of the graph shares."""
    values = list(graph.inputs())
    for node in all_nodes(graph):
        values += outputs_of(node)
        for block in blocks_of(node):
            values += block.inputs()
    return values


def free_values(node: Node) -> list[Value]:
    """The distinct values that a node reads: its inputs, and what its blocks take from outside."""
    values = dict.fromkeys(inputs_of(node))
    for block in blocks_of(node):
        local = set(block.inputs())
        for inner in block.nodes():
            values.update(dict.fromkeys(value for value in free_values(inner) if value not in local))
            local.update(outputs_of(inner))
        values.update(dict.fromkeys(value for value in block.outputs() if value not in local))
    return list(values)


def top_level(node: Node) -> Node:
    """The node itself, or the outermost If or Loop that holds it."""
    while (owner := node.owningBlock().owningNode()) is not None:
        node = owner
    return node


def insert_before(place: Node, graph: Graph, kind: str, inputs: Sequence[Value], output_types: Iterable[Any]) -> Node:
    node = graph.create(kind, list(inputs), 0)
    for output_type in output_types:
        node.addOutput().setType(output_type)
    node.copyMetadata(place)  # its place in the source
    return node.insertBefore(place)


def constant_before(place: Node, graph: Graph, constant: Any) -> Value:
    with graph.insert_point_guard(place):
        return graph.insertConstant(constant)


def replace(node: Node, values: Iterable[Value], *, keep_names: bool = True) -> None:
    """Destroy a node, and give its users these values."""
    for old, new in zip(outputs_of(node), values, strict=True):
        if keep_names:
            new.copyMetadata(old)
        old.replaceAllUsesWith(new)
    node.destroy()


def substitute(graph: Graph, node: Node, kind: str, inputs: Sequence[Value], *, keep_names: bool = True) -> Node:
    """Replace a node by a new one, whose outputs have the same types."""
    new = insert_before(node, graph, kind, inputs, (value.type() for value in outputs_of(node)))
    replace(node, outputs_of(new), keep_names=keep_names)
    return new


def splice(graph: Graph, node: Node, body: Graph) -> None:
    """Replace a node by a copy of `body`, applied to the node's inputs."""
    with graph.insert_point_guard(node):
        outputs = graph.insertGraph(body, inputs_of(node))
    replace(node, outputs)


def extract(nodes: Sequence[Node]) -> tuple[Graph, list[Value], list[Value]]:
    """Copy top-level nodes into a new graph, each with its own copy of the constants that it reads.

    Gives that graph, and the original values that its inputs and its outputs stand for.
    """
    body = api.new_graph()
    members = set(nodes)
    copies: dict[Value, Value] = {}
    inputs, outputs = [], []
    for node in nodes:
        for value in free_values(node):
            if is_constant(value):
                copies[value] = body.appendNode(body.createClone(value.node(), copies.__getitem__)).output()
            elif value not in copies:
                copies[value] = body.addInput().copyMetadata(value)
                inputs.append(value)
        clone = body.appendNode(body.createClone(node, copies.__getitem__))
        for value, copy in zip(outputs_of(node), outputs_of(clone), strict=True):
            copies[value] = copy
            if any(top_level(use.user) not in members for use in value.uses()):
                body.registerOutput(copy)
                outputs.append(value)
    return body, inputs, outputs
