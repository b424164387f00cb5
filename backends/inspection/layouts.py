"""Tools for `PassInspector.from_reference`, where the reference has chosen layouts."""

from torch.fx import Graph, Node

from edge_cts.reference.programs.queries import is_getitem
from edge_cts.reference.transforms.nodes import calls, inverse, is_folded, operand, permutation


def channels_last_operators(graph: Graph) -> list[Node]:
    """Those that the reference has put between folded permutations, which it leaves to the backend."""
    found: list[Node] = []
    for node in filter(_is_marked, graph.nodes):
        source = operand(node)
        if (operand(source) if is_getitem(source) else source) not in found:  # It is not the one after an operator.
            found += node.users
    return found


def cancel_permutations(graph: Graph) -> None:
    """Drop each folded permutation with the one that undoes it. Any other is carried out, and so loses its mark."""
    for node in list(graph.nodes):
        order, source = permutation(node), operand(node) if node.all_input_nodes else node
        if order and (_is_marked(node) or _is_marked(source)) and permutation(source) == inverse(order):
            node.replace_all_uses_with(operand(source))
    for node in reversed(graph.nodes):
        if permutation(node) and not node.users:
            graph.erase_node(node)
        elif _is_marked(node):
            del node.meta["custom"]


def _is_marked(node: Node) -> bool:
    return is_folded(node) and calls(node, "permute permute_copy")
