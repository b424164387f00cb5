"""When a copy can be done without."""

from torch.fx import Node

from edge_cts.reference.programs.purity import owner, owners_of_outputs
from edge_cts.reference.transforms.nodes import same_layout, traced


def can_stand_for(source: Node, copy: Node) -> bool:
    """Whether the users of `copy` can read the equal `source`, with no two outputs in one memory."""
    if not same_layout(traced(source), traced(copy)):
        return False
    returned = owners_of_outputs(copy.graph)
    holder = owner(source)
    if owner(copy) is holder or owner(copy) not in returned:
        return True
    return holder.op == "call_function" and holder not in returned
