"""From a case's outcome to its record."""

from dataclasses import dataclass, field
from typing import Any

from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.parts import Part
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.stages import Facts
from edge_cts.reference.judging.expected import Results
from edge_cts.reports.evaluations import Evaluation
from edge_cts.reports.records import Record


@dataclass(frozen=True)
class Attempt:
    """An outcome, with what led to it."""

    outcome: Outcome
    lowered: Lowered | None = None  # with this case's part only
    results: Results | None = None  # for each call, this case's outputs and then all of the program's inputs
    log: str = ""
    cached: bool = False  # the lowering came from the cache
    evaluation: Evaluation | None = None
    flow: str = ""  # of a lowering that gave no program
    facts: Facts = field(default_factory=lambda: Facts())  # what the lowering said on its way

    @property
    def part(self) -> Part | None:
        return self.lowered.parts[0] if self.lowered else None


def record_of(outcome: Outcome, **identity: Any) -> Record:
    failed = outcome.verdict.failed
    return Record(
        verdict=outcome.verdict,
        ops=list(outcome.ops),
        delegated=outcome.delegated,
        detail=outcome.detail,
        failure=(outcome.failure or outcome.verdict.plain_failure(outcome.detail)) if failed else None,
        blame=(outcome.blame or "backend") if failed else None,
        metrics=outcome.metrics,
        **identity,
    )
