"""Patches that make partitioning a deep graph cheaper, on the terms of `torch_speedups`.

executorch 1.5.1 walks the whole graph for each pair of partitions, and copies, compiles and prints it for each one.
Later versions do neither.
"""

import collections
import importlib.metadata
import operator
from collections.abc import Iterable
from typing import Any
from unittest.mock import patch

import torch
from executorch.exir import lowered_backend_module
from executorch.exir.backend import backend_api
from executorch.exir.backend.canonical_partitioners import group_partitioner
from torch.fx import GraphModule, Node
from torch.fx.graph import _FindNodesLookupTable, _Namespace

_aten = torch.ops.aten
# What torch's `legalize_graph` puts as early as it can.
_EARLY = {
    *(operator.add, operator.mul, operator.sub, operator.floordiv, operator.truediv, operator.mod),
    *(operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne),
    *(_aten.sym_constrain_range.default, _aten.sym_constrain_range_for_size.default, _aten.scalar_tensor.default),
    *(_aten._assert_async.msg, _aten._assert_scalar.default),
}


def partition_without_rescanning() -> None:
    if importlib.metadata.version("executorch") != "1.5.1":
        return
    group_partitioner._DependencyViewer = Reach
    group_partitioner.GroupBasedPartitioner._can_merge_partitions = _can_merge
    general = backend_api._create_partitions_in_graph_module

    def create_partitions(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
        # Each GraphModule has a class of its own. Its text is made for a log that is off.
        unprinted = patch.object(type(module), "__str__", _name)
        with unprinted, patch.object(lowered_backend_module, "legalize_graph", sort_in_place):
            created = general(module, *args, **kwargs)
        module.recompile()
        return created

    backend_api._create_partitions_in_graph_module = create_partitions


class Reach:
    """Sets of nodes, as the bits of integers."""

    def __init__(self, module: GraphModule) -> None:
        nodes = list(module.graph.nodes)
        self.own = {node: 1 << number for number, node in enumerate(nodes)}
        self.before: dict[Node, int] = {}
        self.after: dict[Node, int] = {}
        for node in nodes:
            self.before[node] = self.own[node] | _union(self.before, node.all_input_nodes)
        for node in reversed(nodes):
            self.after[node] = self.own[node] | _union(self.after, node.users)
        self._of_partitions: dict[tuple[int, int], list[int]] = {}

    def can_merge(self, first: Any, second: Any) -> bool:
        """Unless a path leaves the two and comes back."""
        own, before, after = map(operator.or_, self._of(first), self._of(second))
        return bool(before & after == own)

    def _of(self, partition: Any) -> list[int]:
        """Its nodes, those before them and those after them. While partitions are merged, they only grow."""
        key = partition.id, len(partition.nodes)
        if key not in self._of_partitions:
            self._of_partitions[key] = [_union(sets, partition.nodes) for sets in (self.own, self.before, self.after)]
        return self._of_partitions[key]


def _union(sets: dict[Node, int], nodes: Iterable[Node]) -> int:
    bits = 0
    for node in nodes:
        bits |= sets[node]
    return bits


def _can_merge(partitioner: Any, first: int, second: int, partitions: dict[int, Any]) -> bool:
    return bool(partitioner.dependency_viewer.can_merge(partitions[first], partitions[second]))


def _name(module: GraphModule) -> str:
    return type(module).__name__


def sort_in_place(module: GraphModule) -> None:
    """Leaves the graph as `legalize_graph` leaves its copy: the nodes, their users, and the names that are taken."""
    graph = module.graph
    waiting = {node: len(node._input_nodes) for node in graph.nodes}
    ready, order = collections.deque(node for node, count in waiting.items() if not count), []
    while ready:
        order.append(node := ready.popleft())
        for user in node.users:
            waiting[user] -= 1
            if not waiting[user]:
                (ready.appendleft if user.op == "call_function" and user.target in _EARLY else ready.append)(user)
    if len(order) < len(waiting):
        raise RuntimeError(f"Input graph has cycles, unable to add {[node for node in waiting if waiting[node]]}")
    names, table = graph._graph_namespace, graph._find_nodes_lookup_table = _Namespace(), _FindNodesLookupTable()
    for node in order:
        graph._root.prepend(node)
        node.users.clear()
        for source in node._input_nodes:
            source.users[node] = None
        if (name := names.create_name(node.name, None)) != node.name:
            node.name = name
        names.associate_name_with_obj(name, node)
        table.insert(node)
