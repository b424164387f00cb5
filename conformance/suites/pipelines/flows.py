"""Other ways to a pass than the adapter's own, for passes whose graphs that one never makes."""

import copy
from typing import Any

from executorch.exir import passes, to_edge
from executorch.exir.backend.canonical_partitioners.all_node_partitioner import AllNodePartitioner
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram

from edge_cts.backends.base import Backend
from edge_cts.backends.passes.observing import Finished
from edge_cts.conformance.suites.pipelines.spec import PassCase


def with_flow(backend: Backend, each: PassCase) -> Backend:
    if each.flow == "usual":
        return backend
    changed: Any = copy.copy(backend)

    def alone(program: ExportedProgram, *rest: Any) -> None:
        found = getattr(passes, each.name)
        ExportedProgramPassManager([found() if isinstance(found, type) else found])(program)
        raise Finished

    def in_two_steps(program: ExportedProgram, inputs: Any, dynamic_shapes: Any, precision: str) -> Any:
        whole = each.flow == "whole"
        (partitioner,) = [AllNodePartitioner("XnnpackBackend", [])] if whole else changed.partitioners(precision)
        return to_edge(program).to_backend(partitioner)

    changed.to_edge = alone if each.flow == "alone" else in_two_steps
    adapter: Backend = changed
    return adapter
