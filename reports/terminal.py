"""Results for a terminal. Whatever a backend wrote is printed as text: no markup, no control characters."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edge_cts.reports.confirmations import Confirmation
from edge_cts.reports.next_steps import next_steps, repeat_command
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.scope import extent
from edge_cts.reports.shipping import choices
from edge_cts.reports.status import Status, gaps, not_proven, status_of
from edge_cts.reports.summary import (
    caveats,
    cost_text,
    count_verdicts,
    error_text,
    faithful_models,
    is_model,
    latency_text,
)
from edge_cts.reports.text import printable

_BELOW = "\n" + " " * 13  # starts a line in the column of a record's facts
_MODELS_SHOWN = 10


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def print_summary(console: Console, run: Run, records: Sequence[Record]) -> None:
    counts = count_verdicts(records)
    shown = [verdict for verdict in Verdict if any(row[verdict] for row in counts.values())]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("backend", overflow="fold")
    for verdict in shown:
        table.add_column(verdict.replace("-", "-\n") if len(shown) > 4 else verdict, justify="right", no_wrap=True)
    for name, row in counts.items():
        table.add_row(plain(name), *(plain(str(row[each]), _style(each) if row[each] else "dim") for each in shown))
    console.print(table)
    failures = [record for record in records if record.verdict.failed]
    known = sum(record.known_defect is not None for record in failures)
    notes = [f"{known} of the {len(failures)} failures are known defects."] if known else []
    for note in notes + faithful_models(run, records) + _extents(run, records) + caveats(run):
        console.print(plain(note), soft_wrap=True)
    print_choices(console, run, records)


def print_failed_models(console: Console, run: Run, records: Sequence[Record]) -> None:
    failed = [record for record in records if record.verdict.failed and is_model(run, record)]
    for record in failed[:_MODELS_SHOWN]:
        print_record(console, record.model_copy(update={"detail": record.headline}), advise=True)
    if len(failed) > _MODELS_SHOWN:
        console.print(f"The report has {len(failed) - _MODELS_SHOWN:,} more failures of models.")


def print_choices(console: Console, run: Run, records: Sequence[Record]) -> None:
    for choice in choices(run, records):
        console.print(plain(f"\nWhich to ship: {choice.model}", "bold"), soft_wrap=True)
        print_table(console, choice.headings, choice.rows, names=2)
        for line in choice.advice:
            console.print(plain(line), soft_wrap=True)


def print_table(console: Console, headings: Sequence[str], rows: Sequence[Sequence[str]], names: int) -> None:
    """Its first columns hold names, and the others figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for number, heading in enumerate(headings):
        table.add_column(heading, justify="left" if number < names else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console.print(table)


def conclude(console: Console, run: Run, records: Sequence[Record]) -> Status:
    """Gives the exit status. Call it last: if nothing failed and yet it is no success, it prints why."""
    status = status_of(run, records)
    if status is Status.UNPROVEN:
        console.print(plain(not_proven(gaps(run, records)), "yellow"), soft_wrap=True)
    return status


def print_record(console: Console, record: Record, advise: bool = False) -> None:
    """`advise` adds the commands that take a failure further."""
    emulated = ", emulated" if record.emulated else ""
    heading = plain(f"{record.id} on {record.variant}{emulated}: ") + plain(record.verdict, _style(record.verdict))
    console.print(heading + plain(", judged only in part" if record.left_out else ""), soft_wrap=True)
    facts = {
        "left out": record.left_out,
        "flow": record.flow,
        "error": error_text(record),
        "accuracy": record.evaluation.scores_text if record.evaluation else "",
        "loss": record.evaluation.loss_text if record.evaluation else "",
        "delegated": "" if record.delegated is None else f"{record.delegated:.0%} of the operators",
        "latency": latency_text(record),
        "cost": cost_text(record),
        "notes": _BELOW.join(record.notes),
        "cached": "the lowering came from the cache; the program was run anew" if record.cached else "",
        "blame": record.blame,
        "culprit": record.culprit,
        "confirmed": _confirmed(record.confirmation),
        "why": record.detail.replace("\n", _BELOW),
        "resembles": _BELOW.join(map(str, record.resembles)),
        "remedy": "\n\n".join(f"{each}\n{each.script.rstrip()}" for each in record.remedies).replace("\n", _BELOW),
        "repeat": repeat_command(record) if record.verdict.failed else None,
        **{step.name: step.command for step in next_steps(record) if advise},
    }
    for label, text in facts.items():
        if text:
            console.print(plain(f"  {label:<10} {text}"), soft_wrap=True)


def _extents(run: Run, records: Sequence[Record]) -> list[str]:
    found = {name: extent(run, name, [each for each in records if each.backend == name]) for name in run.backends}
    told = {name: "; ".join(f"{label.lower()} {text}" for label, text in own.items()) for name, own in found.items()}
    return [f"{name}: {text}" for name, text in told.items() if text]


def _confirmed(found: Confirmation | None) -> str:
    return f"{'yes' if found.confirmed else 'no'}. {found.detail}" if found else ""


def _style(verdict: Verdict) -> str:
    return "bold red" if verdict.failed else "green" if verdict is Verdict.PASS else "yellow"
