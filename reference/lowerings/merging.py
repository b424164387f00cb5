"""Merges groups of claimed nodes into partitions, in time linear in the graph.

A node's *stage* is the largest number of times that any path to it leaves the delegate for the CPU. The claimed nodes
of one stage form a partition. No path leads to an earlier stage, so there is no cycle. Each stage is reached from the
one before through a node on the CPU, so no two partitions could be merged, and there could be no fewer.
"""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter

from torch.fx import Node


def merge(calls: Sequence[Node], groups: Sequence[Sequence[Node]], per_op: bool) -> list[list[Node]]:
    leaders = _leaders(groups)
    stages = {} if per_op else stages_of(calls, leaders)
    partitions: dict[Node | int, list[Node]] = defaultdict(list)
    for node in calls:
        if node in leaders:
            partitions[leaders[node] if per_op else stages[leaders[node]]].append(node)
    return list(partitions.values())


def _leaders(groups: Sequence[Sequence[Node]]) -> dict[Node, Node]:
    """One node stands for each group. Groups overlap only in the quantization of a shared input, and then are one."""
    leaders: dict[Node, Node] = {}
    for group in groups:
        leader = next((leaders[node] for node in group if node in leaders), group[0])
        leaders.update(dict.fromkeys(group, leader))
    return leaders


def stages_of(calls: Sequence[Node], leaders: dict[Node, Node]) -> dict[Node, int]:
    """`leaders` has, for each claimed node, the one that stands for its group."""
    sources: dict[Node, set[Node]] = defaultdict(set)
    for node in calls:
        unit = leaders.get(node, node)
        sources[unit].update({leaders.get(operand, operand) for operand in node.all_input_nodes} - {unit})
    stages: dict[Node, int] = {}
    for unit in TopologicalSorter(sources).static_order():
        on_cpu = unit not in leaders
        stages[unit] = max((stages[source] + (on_cpu and source in leaders) for source in sources[unit]), default=0)
    return stages
