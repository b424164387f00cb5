"""Where a partitioner draws the borders of its delegates. They can be seen even if the lowering then fails."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from executorch.exir.backend.partitioner import Partitioner
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from edge_cts.backends.edge_graph import operator_name
from edge_cts.reference.programs.queries import is_bookkeeping, is_getitem

Borders = tuple[int, Sequence[str]]  # how many delegates there are, and the calls outside them, sorted


def watching_borders(listener: Callable[[Sequence[Borders]], None]) -> AbstractContextManager[Any]:
    """After each graph that is partitioned, `listener` gets the borders of all so far."""
    seen: list[Borders] = []
    call = Partitioner.__call__

    def partition(partitioner: Any, program: ExportedProgram) -> Any:
        result = call(partitioner, program)
        calls = [node for node in result.tagged_exported_program.graph.nodes if _computes(node)]
        tags = {node: node.meta.get("delegation_tag") for node in calls}
        outside = sorted(_described(node) for node in calls if tags[node] not in result.partition_tags)
        seen.append((len(result.partition_tags.keys() & tags.values()), outside))
        listener(list(seen))
        return result

    return patch.object(Partitioner, "__call__", partition)


def _computes(node: Node) -> bool:
    return node.op == "call_function" and not is_getitem(node) and not is_bookkeeping(operator_name(node))


def _described(node: Node) -> str:
    """Not by its name, which shifts with every node that a pass adds."""
    shapes = [list(value.shape) for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]
    return " ".join([operator_name(node), *map(str, shapes)])
