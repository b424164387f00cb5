"""The part of an inspector that knows the partitioner: what the real one claims, and what its reference refuses."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram
from torch.fx import Node

Allows = Callable[[Node, ExportedProgram], bool]  # takes a node and its program, in the edge dialect or in ATen
_ORIGIN = "edge_cts_origin"


@dataclass(frozen=True)
class Claims:
    """What one partitioner took. Both programs call ATen operators."""

    partitioner: Any
    program: ExportedProgram  # as the partitioner saw it
    undecomposed: ExportedProgram
    taken: Mapping[str, str]  # by name, the tag of each node's partition

    @property
    def calls(self) -> list[Node]:
        return [node for node in self.program.graph.nodes if node.op == "call_function"]

    @property
    def partitions(self) -> list[set[str]]:
        members: dict[str, set[str]] = {}
        for node in self.calls:
            if node.name in self.taken:
                members.setdefault(self.taken[node.name], set()).add(node.name)
        return list(members.values())

    def taken_despite(self, refusals: Mapping[str, str]) -> list[Node]:
        return [node for node in self.calls if node.name in self.taken and node.name in refusals]

    def origin_of(self, node: Node) -> tuple[str, str] | None:
        """Its operator and name in `undecomposed`, if it comes from a node that the reference would keep whole."""
        return node.meta.get("custom", {}).get(_ORIGIN) or None


class PartitionerInspector(ABC):
    """Give `refusals` for `check --explain`, and also `restrained` for the partitioner to be named as a culprit."""

    name = "The delegate"  # starts a sentence

    @abstractmethod
    def refusals(self, partitioner: Any, program: ExportedProgram) -> Mapping[str, str]:
        """By name, why the reference would leave out each call that it would, given the options of `partitioner`.

        `program` is functional and calls ATen operators. It may not have been decomposed yet.
        """

    def keeps_whole(self, node: Node) -> bool:
        """Whether this operator is decomposed only when it is refused, so that its refusal explains its pieces."""
        return False

    def is_limit(self, reason: str) -> bool:
        """False for a refusal that is no limit of the backend, so that the partitioner may rightly claim the node."""
        return True

    def restrained(self, partitioner: Any, allows: Allows) -> contextlib.AbstractContextManager[Any]:
        """Meanwhile, `partitioner` asks `allows` about each node that it would claim. By default it never asks."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def watching(self, backend: Any, precision: str, listener: Callable[[Claims], None]) -> Iterator[Sequence[Any]]:
        """Meanwhile, `listener` hears from each partitioner that `backend.lower` runs. Gives them, in their order.

        By default they are those of the adapter's `partitioners`, and there are none if it does not define that.
        """
        from edge_cts.backends.edge_graph import to_aten

        undecomposed: list[ExportedProgram] = []

        def label_origins(own: Any, program: ExportedProgram) -> Any:
            if not undecomposed:
                undecomposed.append(to_aten(program))
                # torch copies meta["custom"] to the pieces of a decomposed node.
                for node in filter(self.keeps_whole, program.graph.nodes):
                    node.meta["custom"] = {**node.meta.get("custom", {}), _ORIGIN: (str(node.target), node.name)}
            return own(program)

        def report(partitioner: Any, own: Any, edge: ExportedProgram) -> Any:
            program, result = to_aten(edge), own(edge)
            tags = {node.name: node.meta.get("delegation_tag") for node in result.tagged_exported_program.graph.nodes}
            taken = {name: tag for name, tag in tags.items() if tag in result.partition_tags}
            listener(Claims(partitioner, program, undecomposed[0] if undecomposed else program, taken))
            return result

        try:
            partitioners = list(backend.partitioners(precision))
        except NotImplementedError:
            partitioners = []
        with contextlib.ExitStack() as stack:
            stack.enter_context(patch.object(backend, "partitioners", lambda _: partitioners))
            for each in partitioners:
                labelling = partial(label_origins, each.ops_to_not_decompose)
                reporting = partial(report, each, each.partition)
                stack.enter_context(patch.multiple(each, ops_to_not_decompose=labelling, partition=reporting))
            yield partitioners
