"""Whether a part of a model fails as the model does."""

from dataclasses import dataclass

from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.reference.judging.faults import FaultKind
from edge_cts.reports.failures import Failure
from edge_cts.reports.records import Record

# A wrong result that is this much slighter than the one at hand is taken for another defect's.
_SLIGHTER = 100


@dataclass(frozen=True)
class Symptom:
    failure: Failure
    severity: float  # the relative error of wrong values, up to 1

    @classmethod
    def of(cls, failed: Outcome | Record) -> "Symptom":
        assert failed.failure is not None
        error = failed.metrics.get("relative_rms_error", 1.0) if failed.failure.kind is FaultKind.VALUES else 1.0
        return cls(failed.failure, min(error, 1.0))

    def shown_by(self, other: Outcome | Record) -> bool:
        if other.failure is None or other.failure.signature != self.failure.signature:
            return False
        newly_nonfinite = other.failure.nonfinite and not self.failure.nonfinite
        return Symptom.of(other).severity >= self.severity / _SLIGHTER and not newly_nonfinite
