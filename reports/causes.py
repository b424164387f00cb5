"""Failures grouped by cause: the known defect, else the culprit, else the symptom."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from edge_cts.reports.operators import topic_of
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.text import clipped

Basis = Literal["known defect", "culprit", "symptom"]

_WORST = re.compile(r"(?<=worst at )\[[\d, ]*\]: got .*|Greatest absolute difference: \S+ at index \([\d, ]*\)")
# ExecuTorch's exceptions carry only a code. The reason is the first line that its C++ logged.
_BARE_CODE = re.compile(r"error:? 0x")
_NATIVE_LINE = re.compile(r"^ *\[\w+\.(?:cpp|h):\d+\] (.+)", re.MULTILINE)
_NUMBERS = re.compile(r"\[[-\d, ]+\]|\b0x[\da-f]+|(?<![A-Za-z\d])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![A-Za-z\d])")
_NODE_NAME = re.compile(r"\b(?:aten|quantized_decomposed)_\w+")
_FOLDERS = re.compile(r"(?<!\w)(?:/[\w.+-]+){2,}/")
_FORM = re.compile(r": got (shape|dtype) ")
_TITLE_LENGTH = 160


@dataclass(frozen=True)
class Cause:
    backend: str
    basis: Basis
    title: str
    summary: str
    failures: list[Record]  # the best example first

    @property
    def known(self) -> bool:
        return self.basis == "known defect"

    @property
    def silent(self) -> bool:
        return any(record.verdict is Verdict.WRONG_RESULT for record in self.failures)


def group_failures(run: Run, records: Iterable[Record]) -> list[Cause]:
    """New before known, wrong results before errors (which nobody ships by mistake), and then the largest first."""
    groups: dict[tuple[str, Basis, str], list[Record]] = defaultdict(list)
    for record in records:
        if record.verdict.failed:
            groups[record.backend, *cause_of(record)].append(record)
    causes = []
    for (backend, basis, title), failures in groups.items():
        summary = run.known_defects.get(backend, {}).get(title, "") if basis == "known defect" else ""
        causes.append(Cause(backend, basis, title, summary, sorted(failures, key=_example_order)))
    return sorted(causes, key=lambda c: (c.known, not c.silent, -len(c.failures), c.backend, c.title))


def cause_of(record: Record) -> tuple[Basis, str]:
    if record.known_defect:
        return "known defect", record.known_defect
    if record.culprit:
        return "culprit", record.culprit
    return "symptom", clipped(_symptom(record), _TITLE_LENGTH)


def worst_element(record: Record) -> str:
    """Such as `[0, 6]: got -0.06, expected -0.28, bound 1.2e-06`."""
    found = _WORST.search(record.detail) if record.verdict is Verdict.WRONG_RESULT else None
    return found[0] if found else ""


def _example_order(record: Record) -> tuple[bool, int, int, str]:
    return not record.culprit, len(record.ops), len(record.id), record.id


def _symptom(record: Record) -> str:
    where = topic_of(record).name + (f" ({record.implementation})" if record.implementation else "")
    if record.verdict is Verdict.WRONG_RESULT:
        if record.blame == "quantizer":
            return f"The quantizer spoils {where}"
        form = _FORM.search(record.headline)
        return f"Wrong {form[1] if form else 'result' if record.is_check else 'values'} in {where}"
    if record.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
        return f"{record.verdict.capitalize()} in {where}: {record.headline}"
    logged = _NATIVE_LINE.search(record.detail) if _BARE_CODE.search(record.headline) else None
    message = (logged[1] if logged else record.headline)[: 4 * _TITLE_LENGTH]
    return _NUMBERS.sub("N", _NODE_NAME.sub("NODE", _FOLDERS.sub("", message))) or f"{record.verdict} in {where}"
