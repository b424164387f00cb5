"""The report as GitHub-flavoured Markdown, short enough for a job summary."""

import re
from collections.abc import Iterator, Sequence

from edge_cts.reports.answers import Answer, answers
from edge_cts.reports.causes import Cause, group_failures, worst_element
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run
from edge_cts.reports.shipping import choices
from edge_cts.reports.summary import (
    ACCURACY_HEADINGS,
    accuracy_rows,
    alerts,
    conditions,
    cost_text,
    has_latency,
    latency_text,
    provenance,
    scope_notes,
)
from edge_cts.reports.text import clipped, counted, printable

SUMMARY_LIMIT = 2**20  # bytes that GitHub takes from one step
_CAUSES, _TIMINGS, _TEXT_LENGTH = 50, 50, 600
_MARKS = {"yes": "✅", "no": "❌", "unproven": "⚠️"}
# What could open markup, a table cell, mathematics, a link or an emoji.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|~&#!$@]|:(?=[^\s\d])|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )", re.IGNORECASE)


def render_markdown(run: Run, records: Sequence[Record]) -> str:
    return fitted(list(_blocks(run, records)))


def fitted(blocks: Sequence[str]) -> str:
    """Whole blocks, as many as a job summary takes."""
    cut = "The rest is left out, to fit a job summary."
    room, kept = SUMMARY_LIMIT - len(cut) - 1, []
    for block in blocks:
        room -= len(block.encode()) + 2
        if room < 0:
            kept.append(cut)
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def escaped(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", _one_line(text))


def code(text: str) -> str:
    """Not for a table's cell. GitHub makes no links or mentions inside code."""
    line = _one_line(text, 4 * _TEXT_LENGTH)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line or not line else f"{fence}{line}{fence}"


def _one_line(text: str, length: int = _TEXT_LENGTH) -> str:
    return " ".join(printable(clipped(text, length)).split())


def _blocks(run: Run, records: Sequence[Record]) -> Iterator[str]:
    yield "# edge-cts: can I ship?"
    yield from (f"> **{escaped(alert)}**" for alert in alerts(run))
    for answer in answers(run, records):
        yield from _answer(answer)
    yield from _models(run, records)
    if causes := group_failures(run, records):
        yield "## Failures"
        yield from map(_cause, causes[:_CAUSES])
        if rest := causes[_CAUSES:]:
            failures = counted(sum(len(cause.failures) for cause in rest), "failure")
            yield f"The HTML report has {counted(len(rest), 'more group')}, with {failures}."
    yield from _timings(run, records)
    yield "## This run"
    yield "\n".join(f"- {escaped(note)}" for note in (provenance(run), *conditions(run)))


def _answer(answer: Answer) -> Iterator[str]:
    yield f"## {_MARKS[answer.outcome]} {escaped(f'{answer.backend} {answer.options}')}: {answer.headline}"
    yield answer.reason + (f" **Limits: {'; '.join(map(escaped, answer.limits))}.**" if answer.limits else "")
    if answer.quantized:
        yield "\n".join(f"- {escaped(line)}" for line in answer.quantized)
    lines = ["| | Passed | Declined | Failed | of them known | Invalid |", "| --- |" + " ---: |" * 5]
    for row in answer.rows:
        counts = " | ".join(f"{n:,}" for n in (row.passed, row.declined, row.failed, row.known, row.invalid))
        lines.append(f"| {escaped(row.label)}{' (emulated)' if row.emulated else ''} | {counts} |")
    if answer.rows:
        yield "\n".join(lines)


def _models(run: Run, records: Sequence[Record]) -> Iterator[str]:
    for choice in choices(run, records):
        yield f"## Which to ship: {escaped(choice.model)}"
        yield _table(choice.headings, choice.rows)
        yield from map(escaped, choice.advice)
    if rows := accuracy_rows(records):
        yield "## Accuracy"
        yield _table(ACCURACY_HEADINGS, rows)
    if notes := scope_notes(records):
        yield "## What was judged"
        yield "\n".join(f"- {escaped(note)}" for note in notes)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(map(escaped, row))} |" for row in (headings, *rows))
    return "\n".join([head, "|" + " --- |" * len(headings), *body])


def _cause(cause: Cause) -> str:
    example = cause.failures[0]
    worst = worst_element(example)
    standing = "known defect" if cause.known else "new"
    facts = [
        escaped(cause.summary),
        f"{example.verdict} in {code(example.id)} on {code(str(example.setup))}",
        f"worst element {code(worst)}" if worst else example.headline and code(clipped(example.headline, 300)),
        example.culprit and f"culprit {code(example.culprit)}",
        example.command and code(example.command),
    ]
    heading = f"- **{counted(len(cause.failures), 'case')}, {standing}:** {code(cause.title)}"
    return "\n".join([heading, *(f"  - {fact}" for fact in facts if fact)])


def _timings(run: Run, records: Sequence[Record]) -> Iterator[str]:
    measured = [
        (record, text)
        for record in records
        if (text := latency_text(record) if has_latency(run, record) else cost_text(record))
    ]
    if measured:
        yield "## Speed"
        rows = [f"| {escaped(r.id)} | {escaped(str(r.setup))} | {text} |" for r, text in measured[:_TIMINGS]]
        yield "\n".join(["| Case | On | Measured |", "| --- | --- | --- |", *rows])
    if len(measured) > _TIMINGS:
        yield f"The HTML report has {len(measured) - _TIMINGS:,} more."
