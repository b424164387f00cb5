"""The report as GitHub-flavoured Markdown, short enough for a job summary."""

import re
from collections.abc import Iterator, Sequence

from edge_cts.reports.answers import Answer, answers
from edge_cts.reports.causes import Cause, group_failures, worst_element
from edge_cts.reports.confirmations import Remedy
from edge_cts.reports.models import Cells, model_records, standalone_cells
from edge_cts.reports.next_steps import next_steps, repeat_command
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run
from edge_cts.reports.shipping import choices
from edge_cts.reports.summary import (
    ACCURACY_HEADINGS,
    STAND_IN,
    accuracy_rows,
    alerts,
    cost_text,
    has_latency,
    has_own_latency,
    latency_text,
    provenance,
    scope_notes,
    untested,
)
from edge_cts.reports.text import clipped, counted, printable, some_of

SUMMARY_LIMIT = 2**20  # bytes that GitHub takes from one step
_CAUSES, _ROWS, _EXAMPLES, _NAMES, _TEXT_LENGTH = 50, 50, 5, 6, 600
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
    yield from map(escaped, untested(run))
    yield from _models(run, records)
    if causes := group_failures(run, records):
        yield "## Failures"
        yield from map(_cause, causes[:_CAUSES])
        if rest := causes[_CAUSES:]:
            failures = counted(sum(len(cause.failures) for cause in rest), "failure")
            yield f"The HTML report has {counted(len(rest), 'more group')}, with {failures}."
    yield from _timings(run, records)
    yield "## This run"
    yield escaped(provenance(run))


def _answer(answer: Answer) -> Iterator[str]:
    yield f"## {_MARKS[answer.outcome]} {escaped(f'{answer.backend} {answer.options}')}: {answer.headline}"
    yield answer.reason + (f" **Limits: {'; '.join(map(escaped, answer.limits))}.**" if answer.limits else "")
    wrong = {"Wrong results in": answer.wrong.operators, "Wrong in graphs such as": answer.wrong.graphs}
    facts = [*answer.models, *answer.quantized, *map(": ".join, answer.scope.items())]
    if facts := facts + [f"{label} {some_of(names, _NAMES)}" for label, names in wrong.items() if names]:
        yield "\n".join(f"- {escaped(fact)}" for fact in facts)
    lines = ["| | Passed | Declined | Failed | of them known | Invalid |", "| --- |" + " ---: |" * 5]
    for row in answer.rows:
        counts = " | ".join(f"{n:,}" for n in (row.passed, row.declined, row.failed, row.known, row.invalid))
        lines.append(f"| {escaped(row.label)}{' (emulated)' if row.emulated else ''} | {counts} |")
    if answer.rows:
        yield "\n".join(lines)


def _models(run: Run, records: Sequence[Record]) -> Iterator[str]:
    if models := model_records(run, records):
        yield "## Models"
        yield from _first_rows(("model", *Cells._fields), [(each.id, *standalone_cells(run, each)) for each in models])
    for choice in choices(run, records):
        yield f"## Which to ship: {escaped(choice.model)}"
        yield from map(escaped, choice.advice)
    if rows := accuracy_rows(records):
        yield "## Accuracy"
        yield table(ACCURACY_HEADINGS, rows)
    if notes := scope_notes(records):
        yield "## What was judged"
        yield "\n".join(f"- {escaped(note)}" for note in notes)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(map(escaped, row))} |" for row in (headings, *rows))
    return "\n".join([head, "|" + " --- |" * len(headings), *body])


def _first_rows(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield table(headings, rows[:_ROWS])
    if len(rows) > _ROWS:
        yield f"The HTML report has {len(rows) - _ROWS:,} more."


def _cause(cause: Cause) -> str:
    """One example speaks for the suite's cases, but each model has its own next step."""
    first, *others = cause.failures
    examples = [first, *(each for each in others if each.of_model or each.remedies)][:_EXAMPLES]
    facts = [escaped(cause.summary), *(fact for example in examples for fact in _failure(example))]
    standing = "known defect" if cause.standing == "known" else cause.standing
    heading = f"- **{counted(len(cause.failures), 'case')}, {standing}:** {code(cause.title)}"
    return "\n".join([heading, *(f"  - {fact}" for fact in facts if fact)])


def _failure(record: Record) -> Iterator[str]:
    yield f"{record.verdict} in {code(record.id)} on {code(str(record.setup))}"
    if worst := worst_element(record):
        yield f"worst element {code(worst)}"
    elif record.headline:
        yield code(clipped(record.headline, 300))
    if record.culprit:
        yield f"culprit {code(record.culprit)}" + (f": {escaped(str(found))}" if (found := record.confirmation) else "")
    yield from (
        f"first wrong at operator {each.number}, {code(each.label)}" for each in record.layers if each.first_wrong
    )
    yield from (f"resembles the known defect {escaped(str(each))}" for each in record.resembles)
    yield from map(_remedy, record.remedies)
    if command := repeat_command(record):
        yield f"Repeat it: {code(command)}"
    yield from (f"{step.purpose}: {code(step.command)}" for step in next_steps(record))


def _remedy(remedy: Remedy) -> str:
    """Its lines are an indented block, which no text within it can close."""
    lines = (" " * 8 + line for line in printable(remedy.script).splitlines())
    return "\n".join([f"remedy: {escaped(str(remedy))}", "", *lines, ""])


def _timings(run: Run, records: Sequence[Record]) -> Iterator[str]:
    """What is no latency of the backend never shares a table with one that is."""
    tables: dict[str, list[Sequence[str]]] = {"Speed": [], STAND_IN: [], "Counted on emulators": []}
    own, stand_ins, counts = tables.values()
    for record in records:
        if has_latency(run, record):
            rows = own if has_own_latency(run, record) else stand_ins
            rows.append((record.id, str(record.setup), latency_text(record)))
        elif cost := cost_text(record):
            counts.append((record.id, str(record.setup), cost))
    for title, rows in tables.items():
        if rows:
            yield f"## {title}"
            yield from _first_rows(("Case", "On", "Measured"), rows)
