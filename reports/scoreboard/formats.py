"""The scoreboard as a page, as Markdown and for a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Console

from edge_cts.reports.causes import Cause
from edge_cts.reports.html import template
from edge_cts.reports.markdown import escaped, fitted, table
from edge_cts.reports.scoreboard.board import Entry, Line
from edge_cts.reports.terminal import plain, print_table
from edge_cts.reports.text import counted

_HEADINGS = "at", "passed", "declined", "failed", "Core ATen", "open causes", "profiles met"
_KEY = (
    "Core ATen counts the overloads with a pass and no failure. A known defect is an open cause. A profile is met if "
    "all its cases ran and would be certified with no waiver; only a certificate proves that to others."
)


def render_html(entries: Sequence[Entry]) -> str:
    return template("scoreboard.html").render(entries=entries, key=_KEY, counted=counted, described=_described)


def render_markdown(entries: Sequence[Entry]) -> str:
    blocks = ["# edge-cts: scoreboard", _KEY]
    for entry in entries:
        blocks += [f"## {escaped(_heading(entry))}", table(_HEADINGS, list(map(_cells, entry.lines)))]
        blocks += filter(None, ["\n".join(f"- {escaped(note)}" for note in _notes(entry))])
    return fitted(blocks)


def print_scoreboard(console: Console, entries: Sequence[Entry]) -> None:
    for entry in entries:
        console.print(plain(_heading(entry), "bold"), soft_wrap=True)
        print_table(console, _HEADINGS, list(map(_cells, entry.lines)), names=1)
        for note in (*_notes(entry), ""):
            console.print(plain(note), soft_wrap=True)


def _heading(entry: Entry) -> str:
    return f"{entry.name}, {entry.release}: {counted(len(entry.causes), 'open cause')}"


def _cells(line: Line) -> Sequence[str]:
    row = line.row
    states = {each.state for each in line.profiles}
    otherwise = "none proven" if "not proven" in states else "none" if states else ""
    met = ", ".join(each.label for each in line.profiles if each.state == "met") or otherwise
    counts = (f"{count:,}" for count in (row.passed, row.declined, row.failed))
    return row.label + " (emulated)" * row.emulated, *counts, line.core_aten_text, str(line.causes), met


def _notes(entry: Entry) -> Iterator[str]:
    if entry.declared_limits:
        yield entry.declared_limits
    if entry.answer.limits:
        yield f"Limits: {'; '.join(entry.answer.limits)}."
    for line in entry.lines:
        if unproven := [each.label for each in line.profiles if each.state == "not proven"]:
            yield f"Not proven at {line.row.label}: {', '.join(unproven)}."
    if changes := entry.changes:
        yield f"Since {changes.since}: {', '.join(f'{len(own)} {what}' for what, own in changes.by_heading.items())}."
        for what, causes in changes.by_heading.items():
            yield from (f"{what.capitalize()}: {_described(cause)}" for cause in causes)


def _described(cause: Cause) -> str:
    return f"{cause.title} ({counted(len(cause.failures), 'case')})" + f": {cause.summary}" * bool(cause.summary)
