"""The nodes that could be kept from a partitioner. They can be seen even if it, or the lowering, then fails."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from executorch.exir.backend.partitioner import Partitioner
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.edge_graph import operator_name
from edge_cts.backends.inspection.remedy_inspector import Candidate
from edge_cts.reference.programs.queries import is_bookkeeping, is_quantize_or_dequantize


def watching_candidates(listener: Callable[[Sequence[Candidate]], None]) -> AbstractContextManager[Any]:
    """`listener` gets all so far: what the partitioners have taken, and all that the one at work may take."""
    taken: list[Candidate] = []
    call = Partitioner.__call__

    def partition(partitioner: Any, program: ExportedProgram) -> Any:
        listener([*taken, *map(_candidate, filter(_computes, program.graph.nodes))])
        result = call(partitioner, program)
        nodes = filter(_computes, result.tagged_exported_program.graph.nodes)
        taken.extend(_candidate(node) for node in nodes if node.meta.get("delegation_tag") in result.partition_tags)
        listener(list(taken))
        return result

    return patch.object(Partitioner, "__call__", partition)


def _computes(node: Node) -> bool:
    """An operator's name has a namespace, unlike that of getitem or of a call of a delegate."""
    op = operator_name(node) if node.op == "call_function" else ""
    return "." in op and not (is_bookkeeping(op) or is_quantize_or_dequantize(op))


def _candidate(node: Node) -> Candidate:
    return Candidate(node.name, operator_name(node), getattr(node.target, "__name__", ""))
