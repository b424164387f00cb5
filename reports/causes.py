"""Failures grouped by cause: the waiver, else the known defect, else the culprit, else the symptom."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from edge_cts.reference.judging.faults import FaultKind
from edge_cts.reports.failures import Ending
from edge_cts.reports.operators import topic_of
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.text import clipped

Basis = Literal["waiver", "known defect", "culprit", "symptom"]

_NUMBERS = re.compile(r"\[[-\d, ]+\]|\b0x[\da-f]+|(?<![A-Za-z\d])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![A-Za-z\d])")
_NODE_NAME = re.compile(r"\b(?:aten|quantized_decomposed)_\w+")
_FOLDERS = re.compile(r"(?<!\w)(?:/[\w.+-]+){2,}/")
_TITLE_LENGTH = 160


class Waived(NamedTuple):
    """By a certificate's waiver."""

    number: int
    reason: str


Waivers = Mapping[object, Waived]  # by the key of a record


@dataclass(frozen=True)
class Cause:
    backend: str
    basis: Basis
    key: str  # what its failures share, in any run
    summary: str
    failures: list[Record]  # the best example first

    @property
    def title(self) -> str:
        """A symptom is told in its example's own words, since the key has lost its names and numbers."""
        return _symptom(self.failures[0], exact=True) if self.basis == "symptom" else self.key

    @property
    def standing(self) -> Literal["new", "known", "waived"]:
        return "waived" if self.basis == "waiver" else "known" if self.basis == "known defect" else "new"

    @property
    def silent(self) -> bool:
        return any(record.verdict is Verdict.WRONG_RESULT for record in self.failures)


def group_failures(run: Run, records: Iterable[Record], waivers: Waivers | None = None) -> list[Cause]:
    """New ones first, wrong results before errors (which nobody ships by mistake), and then the largest first."""
    groups: dict[tuple[str, Basis, str, str], list[Record]] = defaultdict(list)
    for record in (record for record in records if record.verdict.failed):
        if waivers and (waived := waivers.get(record.key)):
            groups[record.backend, "waiver", f"waiver {waived.number}", waived.reason].append(record)
        else:
            summary = run.known_defects.get(record.backend, {}).get(record.known_defect or "", "")
            groups[record.backend, *cause_of(record), summary].append(record)
    causes = [Cause(*shared, sorted(failures, key=_example_order)) for shared, failures in groups.items()]
    return sorted(causes, key=lambda c: (c.standing != "new", not c.silent, -len(c.failures), c.backend, c.key))


def cause_of(record: Record) -> tuple[Basis, str]:
    if record.known_defect:
        return "known defect", record.known_defect
    if record.culprit:
        return "culprit", record.culprit
    return "symptom", _symptom(record, exact=False)


def worst_element(record: Record) -> str:
    """Such as `[0, 6]: got -0.06, expected -0.28, bound 1.2e-06`."""
    return record.failure.worst if record.failure else ""


def _example_order(record: Record) -> tuple[bool, int, int, str]:
    return not record.culprit, len(record.ops), len(record.id), record.id


def _symptom(record: Record, exact: bool) -> str:
    return clipped(_whole_symptom(record, exact), _TITLE_LENGTH)


def _whole_symptom(record: Record, exact: bool) -> str:
    """Coarser than a signature for errors, and finer for wrong results, which only their subject tells apart."""
    failure = record.failure
    assert failure is not None
    where = topic_of(record).name + (f" ({record.implementation})" if record.implementation else "")
    if isinstance(failure.kind, FaultKind):
        if record.blame == "quantizer":
            return f"The quantizer spoils {where}"
        of_form = failure.kind in (FaultKind.SHAPE, FaultKind.DTYPE)
        return f"Wrong {failure.kind if of_form else 'result' if record.is_check else 'values'} in {where}"
    if failure.kind is not Ending.RAISED:
        return f"{record.verdict.capitalize()} in {where}: {failure.message}"
    message = _FOLDERS.sub("", (failure.logged or failure.message)[: 4 * _TITLE_LENGTH])
    return (message if exact else _NUMBERS.sub("N", _NODE_NAME.sub("NODE", message))) or f"{record.verdict} in {where}"
