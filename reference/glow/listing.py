"""Two views of a graph for whoever tunes the settings: its nodes by index, and its operators by kind."""

from collections import Counter
from typing import NamedTuple

from edge_cts.reference.glow import placeholders, tidying
from edge_cts.reference.glow.fuser import Supported, support_test
from edge_cts.reference.glow.settings import GROUP_KIND, FuserSettings
from edge_cts.reference.torchscript import Graph, graphs


class IndexedNode(NamedTuple):
    position: int  # what fusion_start_index and fusion_end_index count
    kind: str
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.position}: {self.kind} {' '.join(f'%{name}' for name in self.outputs)}".rstrip()


class KindCount(NamedTuple):
    instances: int
    supported: int
    fused: int


def list_nodes(graph: Graph, settings: FuserSettings | None = None) -> list[IndexedNode]:
    """The top-level nodes as `fuse` will number them, which is after mutation removal. The graph is left as it is."""
    graph = graph.copy()
    if (settings or FuserSettings()).enable_remove_mutation:
        placeholders.register_kinds(graph)
        tidying.remove_mutation(graph)
    return [
        IndexedNode(index, node.kind(), tuple(value.debugName() for value in node.outputs()))
        for index, node in enumerate(graph.nodes())
    ]


def inventory(graph: Graph, supported: Supported, *, group_kind: str = GROUP_KIND) -> dict[str, KindCount]:
    """Count the nodes of a graph, fused or not, by kind: at any depth, and without constants and the groups."""
    is_supported = support_test(supported)
    instances: Counter[str] = Counter()
    accepted: Counter[str] = Counter()
    fused: Counter[str] = Counter()

    def count(body: Graph, in_group: bool) -> None:
        for node in graphs.all_nodes(body):
            if (kind := node.kind()) == group_kind:
                count(node.g(graphs.SUBGRAPH), True)
            elif kind != graphs.CONSTANT:
                instances[kind] += 1
                accepted[kind] += bool(is_supported(node))
                fused[kind] += in_group

    count(graph, False)
    return {kind: KindCount(instances[kind], accepted[kind], fused[kind]) for kind in sorted(instances)}
