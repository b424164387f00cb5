"""Whether a failure goes away when XNNPACK's partitioner is kept from claiming what the reference refuses.

This runs in a child process.
"""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case
from edge_cts.conformance.harness import pipeline, stages
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.reference.xnnpack_partitioner import NO_RULE, PartitionError, constraints, partition
from edge_cts.reference.xnnpack_partitioner.claims import NOTHING_TO_GO_WITH

# No limits of XNNPACK: here the reference does not know the operator, or steps around a faulty pass or builder.
_NO_LIMIT = {NO_RULE, NOTHING_TO_GO_WITH, constraints.EXACT_GELU.reason, constraints.NOT_CHANNELS_LAST.reason}


class _NothingWithheld(BaseException):
    """Passes through the lowering's own handlers."""


def without_overclaims(case: Case, backend: Backend, precision: str, seed: int) -> Outcome | None:
    """None if there are none. The fact `withheld` holds the reason for each, and outlives a failure."""
    if not hasattr(backend, "partitioners"):
        return None
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    partitioners: Any = None
    with contextlib.suppress(NotImplementedError):
        partitioners = list(backend.partitioners(precision))
    if not partitioners or len(partitioners) > 1 or not isinstance(partitioners[0], XnnpackPartitioner):
        return None
    _Restraint(partitioners[0])
    with patch.object(backend, "partitioners", lambda _: partitioners), contextlib.suppress(_NothingWithheld):
        return pipeline.run_here(case, backend, precision, seed)
    return None


class _Restraint:
    """Adds the reference's refusals to the constraints of a partitioner's own rules."""

    def __init__(self, partitioner: Any) -> None:
        self._withheld: dict[str, None] = {}
        self._known: tuple[ExportedProgram, Mapping[str, str]] | None = None
        for config in partitioner.target_partitioner_configs.values():
            config.check_constraints = partial(self._check, config.check_constraints)
        partitioner.partition = partial(self._partition, partitioner.partition)

    def _check(self, own_check: Any, node: Node, program: ExportedProgram) -> bool:
        from edge_cts.backends.edge_graph import operator_name

        if not own_check(node, program):
            return False
        reason = self._refusals(program).get(node.name, NO_RULE)
        if reason in _NO_LIMIT:
            return True
        self._withheld[f"{operator_name(node)}, though {reason}"] = None
        stages.note(withheld=list(self._withheld))
        return False

    def _partition(self, own_partition: Any, program: ExportedProgram) -> Any:
        result = own_partition(program)
        if not self._withheld:
            raise _NothingWithheld
        return result

    def _refusals(self, program: ExportedProgram) -> Mapping[str, str]:
        from edge_cts.backends.edge_graph import to_aten

        if self._known is None or self._known[0] is not program:
            try:
                self._known = program, partition(to_aten(program)).refusals
            except PartitionError:
                self._known = program, {}
        return self._known[1]
