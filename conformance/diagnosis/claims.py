"""The real flow with the partitioner kept from claiming what its reference refuses."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.base import Backend, Inexpressible
from edge_cts.backends.inspection.partitioner_inspector import Claims
from edge_cts.conformance.harness import stages

NOTHING_REFUSED = "the reference partitioner refuses nothing that the real one claims"


class _NothingWithheld(BaseException):
    """Passes through the lowering's own handlers."""


@dataclass(frozen=True)
class ReferenceRules:
    """An `Address.variation`. The fact `withheld` holds each operator and reason, and outlives a failure."""

    only: str | None = None  # one rule, by the reason that it gives

    @contextlib.contextmanager
    def __call__(self, backend: Backend, precision: str) -> Iterator[None]:
        if (inspector := backend.inspector().partitioner) is None:
            raise Inexpressible("the partitioner has no reference")
        from edge_cts.backends.edge_graph import operator_name, to_aten

        withheld: dict[tuple[str, str], None] = {}

        def refusals(partitioner: Any, program: ExportedProgram) -> Mapping[str, str]:
            with stages.judging():
                return inspector.refusals(partitioner, to_aten(program))

        def allows(
            refusals_in: Callable[[ExportedProgram], Mapping[str, str]], node: Node, program: ExportedProgram
        ) -> bool:
            reason = refusals_in(program).get(node.name)
            if reason is None or not inspector.is_limit(reason) or self.only not in (None, reason):
                return True
            withheld[operator_name(node), reason] = None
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
            yield
        if not withheld:
            raise Inexpressible(NOTHING_REFUSED)
