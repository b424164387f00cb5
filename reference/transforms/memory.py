"""When a copy can be done without."""

from torch.fx import Node

from edge_cts.reference.constant_propagation.purity import is_getitem
from edge_cts.reference.transforms.nodes import calls, is_tensor, operand, same_layout, traced


def can_stand_for(source: Node, copy: Node) -> bool:
    """Whether the users of `copy` can read the equal `source`, with no two outputs in one memory."""
    if not same_layout(traced(source), traced(copy)):
        return False
    returned = {owner(node) for node in copy.graph.output_node().all_input_nodes if is_tensor(node)}
    holder = owner(source)
    if owner(copy) is holder or owner(copy) not in returned:
        return True
    return holder.op == "call_function" and holder not in returned


def owner(node: Node) -> Node:
    """The node that allocates the memory which this one may be a view of."""
    return views_behind(node)[-1]


def views_behind(node: Node) -> list[Node]:
    """The node, what it may be a view of, and so on."""
    return [node, *views_behind(operand(node))] if _may_be_view(node) else [node]


def _may_be_view(node: Node) -> bool:
    if is_getitem(node):
        return _may_be_view(operand(node))
    return bool(getattr(node.target, "is_view", False)) or calls(node, "_unsafe_view dropout type_as")
