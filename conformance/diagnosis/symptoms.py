"""What a failure looks like, without the names, sizes and values that differ between a model and a part of it."""

import re
from dataclasses import dataclass

from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.reports.records import Verdict

# A wrong result that is this much slighter than the one at hand is taken for another defect's.
_SLIGHTER = 100
_KINDS_OF_WRONG = {
    "form": r"got \d+ outputs",
    "shape": r"got shape",
    "dtype": r"got dtype",
    "repeats": r"is random, yet",
    "overwrites": r"was changed, though",
    "loses updates": r"no longer does",
    "noise": r"has an SQNR",
}
_OPERATOR_OR_CODE = re.compile(r"\b\w+::\w+|\b0x:?[0-9a-f]{1,4}\b|\bSIG[A-Z]+")
_PARTICULARS = re.compile(r"(?<!\w)'[^']*'|\[.*]|\(.*\)|\{.*}|\S*[\d_%]\S*|\b[A-Za-z]\b")
_PYTHON_FRAME = re.compile(r'File "([^"]+)", line (\d+), in ')
_NATIVE_PLACE = re.compile(r"\[(\w+\.(?:cpp|cc|h):\d+)]")


@dataclass(frozen=True)
class Symptom:
    verdict: Verdict
    what: tuple[str, ...]  # the kind of wrong result, or the message and where it came from
    severity: float = 1.0  # a wrong result's relative error, up to 1
    nonfinite: bool = False  # the right value, where the error is worst, is NaN or infinite

    @classmethod
    def of(cls, outcome: Outcome) -> "Symptom":
        headline = outcome.detail.partition("\n")[0]
        if outcome.verdict is not Verdict.WRONG_RESULT:
            words = re.findall(r"[A-Za-z]+", _PARTICULARS.sub(" ", headline))
            raised_at = [":".join(frame) for frame in _PYTHON_FRAME.findall(outcome.detail)[-1:]]
            # A runtime's exception has only a code. The lines that it logged tell its causes apart.
            running = outcome.verdict in (Verdict.LOAD_ERROR, Verdict.RUN_ERROR)
            logged_at = sorted(set(_NATIVE_PLACE.findall(outcome.detail))) if running else []
            return cls(outcome.verdict, (*words, *_OPERATOR_OR_CODE.findall(headline), *raised_at, *logged_at))
        kind = next((kind for kind, pattern in _KINDS_OF_WRONG.items() if re.search(pattern, headline)), "values")
        severity = min(outcome.metrics.get("relative_rms_error", 1.0), 1.0) if kind == "values" else 1.0
        return cls(outcome.verdict, (kind,), severity, bool(re.search(r"expected -?(nan|inf)", headline)))

    def shown_by(self, outcome: Outcome) -> bool:
        other = Symptom.of(outcome)
        if (other.verdict, other.what) != (self.verdict, self.what):
            return False
        return other.severity >= self.severity / _SLIGHTER and (self.nonfinite or not other.nonfinite)
