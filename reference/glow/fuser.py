"""The fuser's pipeline."""

from collections.abc import Callable, Collection
from importlib.resources import files

from edge_cts.reference.glow import merging, patterns, placeholders, tidying
from edge_cts.reference.glow.settings import GROUP_KIND, FuserSettings, kind_set
from edge_cts.reference.torchscript import Graph, Node, api, graphs
from edge_cts.reference.torchscript.effects import Effects

Supported = Collection[str] | Callable[[Node], bool]

# The kinds that Glow's model loader accepts.
SUPPORTED_KINDS = frozenset(files(__package__).joinpath("supported_kinds.txt").read_text(encoding="utf-8").split())

_ALWAYS_FUSABLE = (graphs.CONSTANT, "prim::GetAttr")

# While the outer graph is tidied, a group has one of these kinds, so that what torch assumes of it is true.
_PURE_GROUP, _OPAQUE_GROUP = "edge_cts::pure_group", "edge_cts::opaque_group"

# Glow's dead constants can grow with the square of a group's size. All are counted, but only this many are built.
_MOST_DEAD_COPIES = 1000


def fuse(
    graph: Graph, supported: Supported, settings: FuserSettings | None = None, *, group_kind: str = GROUP_KIND
) -> None:
    """Gather supported nodes into `group_kind` nodes, each with its nodes in a `Subgraph` attribute, in place.

    `supported` is a collection of node kinds, or a predicate on nodes. It is asked after mutation removal and the
    known-pattern rewrites, and only about top-level nodes. `merging` gives the rule by which groups form.

    Preserved: the results, the final state of the inputs, the order of random draws, and what is raised or printed.
    """
    settings = settings or FuserSettings()
    is_supported = support_test(supported)
    kind_set([group_kind], "group_kind")
    if group_kind.startswith("aten::") and api.schemas_for(group_kind):
        raise ValueError(f"group_kind must be new, but torch already has an operator {group_kind}")
    placeholders.register_kinds(graph)
    api.register_kind(group_kind, pure=False)

    if settings.enable_remove_mutation:
        tidying.remove_mutation(graph)
    out_of_range = {node for index, node in enumerate(graph.nodes()) if not settings.in_range(index)}
    api.inline_calls(graph)
    placeholders.register_kinds(graph)
    if settings.set_include_last_offsets:
        patterns.include_last_offsets(graph)
    effects = Effects(graph)
    trust_torch = not effects.hidden_from_torch
    patterns.rewrite(graph, effects, settings.op_blocklist)
    tidying.tidy(graph, trust_torch=trust_torch)

    def is_fusable(node: Node) -> bool:
        if node.kind() in _ALWAYS_FUSABLE:
            return True
        return node.kind() not in settings.op_blocklist and node not in out_of_range and is_supported(node)

    effects = Effects(graph)
    try:
        units = merging.plan(graph, effects, is_fusable, settings.max_fusion_merge_size)
    except BaseException:  # the caller's predicate may raise, and the graph must still run
        placeholders.undo(graph)
        raise
    interim_kind = _PURE_GROUP if effects.none else _OPAQUE_GROUP
    api.register_kind(interim_kind, pure=effects.none)
    _build(graph, units, interim_kind, settings.min_fusion_group_size)
    placeholders.undo(graph)
    tidying.tidy(graph, trust_torch=trust_torch)
    for node in graph.findAllNodes(interim_kind, False):
        body = node.g(graphs.SUBGRAPH)
        graphs.substitute(graph, node, group_kind, graphs.inputs_of(node)).g_(graphs.SUBGRAPH, body)
    verify_groups(graph, group_kind)


def support_test(supported: Supported) -> Callable[[Node], bool]:
    if callable(supported):
        return supported
    kinds = kind_set(supported, "supported")
    return lambda node: node.kind() in kinds


def verify_groups(graph: Graph, group_kind: str = GROUP_KIND) -> None:
    """Raise ValueError if a group returns anything but tensors, which are all that Glow can hand back."""
    for group in graph.findAllNodes(group_kind):
        for value in graphs.outputs_of(group):
            if not graphs.is_tensor(value):
                raise ValueError(f"a {group_kind} returns %{value.debugName()}, a {value.type()} and not a tensor")


def _build(graph: Graph, units: list[merging.Unit], kind: str, least_size: int) -> None:
    """Rearrange the graph as planned, by moving each unit in turn to the end."""
    end = graph.return_node()
    placed: set[Node] = set()
    for unit in units:
        nodes = list(unit.nodes)
        if unit.is_group and unit.size >= least_size:
            body, inputs, outputs = graphs.extract(nodes)
            for _ in range(min(unit.dead_copies, max(_MOST_DEAD_COPIES, least_size))):
                body.insertConstant(None)
            group = graphs.insert_before(end, graph, kind, inputs, (value.type() for value in outputs))
            group.g_(graphs.SUBGRAPH, body)
            for old, new in zip(outputs, graphs.outputs_of(group), strict=True):
                old.replaceAllUsesWith(new.copyMetadata(old))
            for node in reversed(nodes):
                node.destroy()
            continue
        for node in nodes:
            # A group that is dissolved may have moved ahead of the constants that it expected to copy.
            constants = [v.node() for v in graphs.free_values(node) if graphs.is_constant(v)] if unit.is_group else []
            for mover in (*constants, node):
                if mover not in placed:
                    placed.add(mover)
                    mover.moveBefore(end)
