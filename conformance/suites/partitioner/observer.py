"""Watches a partitioner during a real lowering, and sets what it takes beside what the reference claims."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.edge_graph import to_aten
from edge_cts.conformance.suites.partitioner.implementations import reference_partitioning
from edge_cts.conformance.suites.partitioner.spec import Options
from edge_cts.reference.xnnpack_partitioner import RULES, Partitioning

_ORIGIN = "edge_cts_kept_whole"


class StopLowering(Exception):
    """Raised by a listener that has seen enough."""


@dataclass(frozen=True)
class Origin:
    """An operator that is kept from decomposition if it is claimed, and the reason if the reference refuses it."""

    op: str
    refusal: str | None


@dataclass(frozen=True)
class Comparison:
    program: ExportedProgram  # as the partitioner saw it, with ATen operators
    taken: Mapping[str, str]  # the partitioner's tag for each node that it took
    options: Options

    @cached_property
    def reference(self) -> Partitioning:
        return reference_partitioning(self.program, self.options)

    @cached_property
    def calls(self) -> list[Node]:
        return [node for node in self.program.graph.nodes if node.op == "call_function"]

    @property
    def over_claimed(self) -> list[Node]:
        return [node for node in self.calls if node.name in self.taken and node.name in self.reference.refusals]

    @property
    def under_claimed(self) -> list[Node]:
        """Weights count: one that is left outside is packed anew on every call."""
        return [n for n in self.program.graph.nodes if n.name in self.reference.claims and n.name not in self.taken]

    @property
    def partitions(self) -> set[frozenset[str]]:
        members = defaultdict(set)
        for node in self.calls:
            if node.name in self.taken:
                members[self.taken[node.name]].add(node.name)
        return set(map(frozenset, members.values()))


def origin_of(node: Node) -> Origin | None:
    label = node.meta.get("custom", {}).get(_ORIGIN)
    return Origin(*label) if label else None


class Observer(Partitioner):  # type: ignore[misc]
    """Does what `inner` does, and shows `listener` the outcome."""

    def __init__(self, inner: Any, options: Options, listener: Callable[[Comparison], None]) -> None:
        super().__init__()
        self._inner, self._options, self._listener = inner, options, listener
        self._labelled = False

    def transform_for_pre_decomposition(self, exported_program: ExportedProgram) -> Any:
        return self._inner.transform_for_pre_decomposition(exported_program)

    def ops_to_not_decompose(self, ep: ExportedProgram) -> Any:
        if not self._labelled:
            self._labelled = True
            self._label_origins(ep)
        return self._inner.ops_to_not_decompose(ep)

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        program = to_aten(exported_program)
        result = self._inner.partition(exported_program)
        nodes = result.tagged_exported_program.graph.nodes
        taken = {
            n.name: n.meta["delegation_tag"] for n in nodes if n.meta.get("delegation_tag") in result.partition_tags
        }
        self._listener(Comparison(program, taken, self._options))
        return result

    def _label_origins(self, program: ExportedProgram) -> None:
        """torch copies meta["custom"] to the pieces of a decomposed node, which can then say why it was."""
        refusals = reference_partitioning(program, self._options).refusals
        for node in program.graph.nodes:
            if (rule := RULES.get(str(node.target))) and rule.kept_whole and not rule.companion_only:
                node.meta["custom"] = {**node.meta.get("custom", {}), _ORIGIN: (rule.op, refusals.get(node.name))}
