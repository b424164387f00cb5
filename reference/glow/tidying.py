"""torch's mutation removal, CSE and DCE, kept away from the programs that they would change."""

from edge_cts.reference.torchscript import Graph, Node, api, graphs
from edge_cts.reference.torchscript.effects import Effects

# In place these keep the target's dtype. Their functional forms give bool, or widen integers.
_OTHER_DTYPE_WHEN_FUNCTIONAL = graphs.aten_kinds(
    "eq_ ne_ lt_ le_ gt_ ge_ not_equal_ less_ less_equal_ greater_ greater_equal_",
    "logical_and_ logical_or_ logical_xor_ logical_not_ cumsum_ cumprod_",
)


def remove_mutation(graph: Graph) -> None:
    """Turn writes to fresh tensors and lists into functional operators."""
    effects = Effects(graph)
    if effects.none or effects.hidden_from_torch:
        return
    # torch rewrites a write only if it can move the target's definition up to it, and it moves nothing past a print.
    fences = [
        graphs.insert_before(node, graph, "prim::Print", [], [])
        for node in list(graphs.all_nodes(graph))
        if _would_change_dtype(node) or effects.is_barrier(node) or effects.is_random(node)
    ]
    api.remove_mutation(graph)
    for fence in fences:
        fence.destroy()


def _would_change_dtype(node: Node) -> bool:
    if node.kind() in _OTHER_DTYPE_WHEN_FUNCTIONAL:
        return True
    if not node.kind().endswith("_"):
        return False
    return len({value.type().dtype() for value in graphs.inputs_of(node) if graphs.is_tensor(value)} - {None}) > 1


def tidy(graph: Graph, *, trust_torch: bool) -> None:
    """Merge duplicate nodes and drop dead ones. If torch misjudges the graph's aliases, drop only the plainly dead."""
    if trust_torch:
        api.eliminate_common_subexpressions(graph)
        api.eliminate_dead_code(graph)
    else:
        effects = Effects(graph)
        inert = [node for node in graphs.all_nodes(graph) if not effects.writes(node) and not effects.is_barrier(node)]
        for node in reversed(inert):
            if not node.hasUses():
                node.destroy()
