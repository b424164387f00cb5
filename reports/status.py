"""The exit status of a command that makes or reads results. docs/lookup/commands.md has the table."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.summary import is_model
from edge_cts.reports.text import counted

_SHOWN = 3


class Status(IntEnum):
    PROVEN = 0
    FAILED = 1
    ERROR = 2
    UNPROVEN = 3


def status_of(run: Run, records: Sequence[Record]) -> Status:
    if any(record.verdict.failed and not record.known_defect for record in records):
        return Status.FAILED
    return Status.UNPROVEN if gaps(run, records) else Status.PROVEN


def gaps(run: Run, records: Sequence[Record]) -> list[str]:
    """Why a run is no success even if nothing in it failed."""
    found = [] if run.complete else ["the run is incomplete"]
    return found + (unjudged_models(run, records) or list(_without_a_pass(records)))


def unjudged_models(run: Run, records: Sequence[Record]) -> list[str]:
    found = [
        f"{record.id} is {record.verdict} on {record.variant}"
        + f", as it is beyond the declared limit {' and '.join(record.beyond_limits)}" * bool(record.beyond_limits)
        for record in records
        if record.verdict in (Verdict.INVALID, Verdict.DECLINED) and is_model(run, record)
    ]
    return found if len(found) <= _SHOWN else [*found[:_SHOWN], f"and {len(found) - _SHOWN:,} more"]


def not_proven(reasons: Sequence[str]) -> str:
    """The last line of a command that exits with UNPROVEN."""
    return f"Not proven: {'; '.join(reasons)}."


def _without_a_pass(records: Sequence[Record]) -> Iterator[str]:
    # A baseline and the suite's own reference say nothing of what was asked about.
    asked = [record for record in records if not record.is_baseline and record.implementation != "reference"]
    verdicts = [record.verdict for record in asked or records]
    if not verdicts:
        yield "no case was run"
    elif Verdict.PASS not in verdicts:
        counts = ", ".join(f"{verdicts.count(verdict):,} {verdict}" for verdict in Verdict if verdict in verdicts)
        yield f"no pass in {counted(len(verdicts), 'case')} ({counts})"
