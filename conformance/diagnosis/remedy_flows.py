"""The flows that a remedy is looked for among. Each is an `Address.variation`, entered in a child."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from edge_cts.backends.base import Backend, Inexpressible
from edge_cts.backends.inspection.remedy_inspector import Candidate, RemedyInspector
from edge_cts.conformance.case import Case
from edge_cts.conformance.harness import stages


def reference_backend_of(case: Case, backend: Backend, precision: str, seed: int) -> str | None:
    """A probe. None if the backend's inspector knows no remedies."""
    remedies = backend.inspector().remedies
    return remedies.reference_backend if remedies else None


@contextlib.contextmanager
def unchanged(backend: Backend, precision: str) -> Iterator[None]:
    """The fact `candidates` has the nodes that could be left on the CPU."""
    from edge_cts.backends.inspection.candidates import watching_candidates

    with watching_candidates(lambda candidates: stages.note(candidates=candidates)):
        yield


def by_reference(backend: Backend, precision: str) -> contextlib.AbstractContextManager[None]:
    return _following(_remedies(backend).by_reference(backend, precision), backend, precision)


@dataclass(frozen=True)
class LeavingOut:
    nodes: tuple[Candidate, ...]
    whole_operators: bool

    def __call__(self, backend: Backend, precision: str) -> contextlib.AbstractContextManager[None]:
        script = _remedies(backend).leaving_out(backend, precision, self.nodes, self.whole_operators)
        return _following(script, backend, precision)

    def __str__(self) -> str:
        ops = ", ".join(dict.fromkeys(node.op for node in self.nodes))
        count = f"{len(self.nodes)} node{'s' * (len(self.nodes) > 1)}"
        return f"{ops} ({count})" if self.whole_operators else f"{count} of {ops}"


def _following(script: str, backend: Backend, precision: str) -> contextlib.AbstractContextManager[None]:
    stages.note(script=script)
    return _remedies(backend).following(script, backend, precision)


def _remedies(backend: Backend) -> RemedyInspector:
    if (remedies := backend.inspector().remedies) is None:
        raise Inexpressible(f"the inspector of {type(backend).__name__} knows no remedies")
    if backend.recipe.export_recipe and not backend.recipe.partitioners:
        raise Inexpressible("the ExportRecipe has no partitioner to change")
    return remedies
