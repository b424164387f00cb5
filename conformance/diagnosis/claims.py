"""Whether a failure goes away when the partitioner is kept from claiming what its reference refuses.

This runs in a child process.
"""

import contextlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.partitioner_inspector import Claims
from edge_cts.conformance.case import Case
from edge_cts.conformance.harness import pipeline, stages
from edge_cts.conformance.harness.outcome import Outcome


class _NothingWithheld(BaseException):
    """Passes through the lowering's own handlers."""


def without_overclaims(case: Case, backend: Backend, precision: str, seed: int) -> Outcome | None:
    """None if there are none. The fact `withheld` holds the reason for each, and outlives a failure."""
    if (inspector := backend.inspector().partitioner) is None:
        return None
    from edge_cts.backends.edge_graph import operator_name, to_aten

    withheld: dict[str, None] = {}

    def refusals(partitioner: Any, program: ExportedProgram) -> Mapping[str, str]:
        with stages.judging():
            return inspector.refusals(partitioner, to_aten(program))

    def allows(
        refusals_in: Callable[[ExportedProgram], Mapping[str, str]], node: Node, program: ExportedProgram
    ) -> bool:
        reason = refusals_in(program).get(node.name)
        if reason is None or not inspector.is_limit(reason):
            return True
        withheld[f"{operator_name(node)}, though {reason}"] = None
        stages.note(withheld=list(withheld))
        return False

    def stop_unless_withheld(claims: Claims) -> None:
        if claims.partitioner is partitioners[-1] and not withheld:
            raise _NothingWithheld

    with contextlib.suppress(_NothingWithheld), contextlib.ExitStack() as stack:
        partitioners = stack.enter_context(inspector.watching(backend, precision, stop_unless_withheld))
        for partitioner in partitioners:
            refusals_in = cache(partial(refusals, partitioner))
            stack.enter_context(inspector.restrained(partitioner, partial(allows, refusals_in)))
        return pipeline.run_here(case, backend, precision, seed) if partitioners else None
    return None
