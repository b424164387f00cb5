"""Debug handles by which each operator's result can be looked up."""

from collections.abc import Iterator

from edge_cts.reference.programs.listing import Listing
from edge_cts.reference.programs.queries import is_getitem


def handles_are_distinct(before: Listing, after: Listing) -> Iterator[str]:
    """Each operator has a handle that no other has, even if both came from one. A getitem has its source's."""
    holders: dict[int, str] = {}
    for node in after.graph.nodes:
        if node.op != "call_function":
            continue
        if (handle := node.meta.get("debug_handle")) is None:
            yield f"{node.name} has no debug handle"
        elif is_getitem(node):
            if handle != node.all_input_nodes[0].meta.get("debug_handle"):
                yield f"{node.name} has another debug handle than the operator whose result it is"
        elif holders.setdefault(handle, node.name) != node.name:
            yield f"{node.name} and {holders[handle]} share the debug handle {handle}"
