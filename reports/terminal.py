"""Results for a terminal. Whatever a backend wrote is printed as text: no markup, no control characters."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.shipping import choices
from edge_cts.reports.status import Status, gaps, not_proven, status_of
from edge_cts.reports.summary import caveats, cost_text, count_verdicts, error_text, faithful_models, latency_text
from edge_cts.reports.text import printable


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
    for note in notes + faithful_models(run, records) + caveats(run):
        console.print(plain(note), soft_wrap=True)
    print_choices(console, run, records)


def print_choices(console: Console, run: Run, records: Sequence[Record]) -> None:
    for choice in choices(run, records):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for number, heading in enumerate(choice.headings):
            table.add_column(heading, justify="left" if number < 2 else "right", overflow="fold")
        for row in choice.rows:
            table.add_row(*map(plain, row))
        console.print(plain(f"\nWhich to ship: {choice.model}", "bold"), soft_wrap=True)
        console.print(table)
        for line in choice.advice:
            console.print(plain(line), soft_wrap=True)


def conclude(console: Console, run: Run, records: Sequence[Record]) -> Status:
    """Gives the exit status. Call it last: if nothing failed and yet it is no success, it prints why."""
    status = status_of(run, records)
    if status is Status.UNPROVEN:
        console.print(plain(not_proven(gaps(run, records)), "yellow"), soft_wrap=True)
    return status


def print_record(console: Console, record: Record) -> None:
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
        "cached": "the lowering came from the cache; the program was run anew" if record.cached else "",
        "blame": record.blame,
        "culprit": record.culprit,
        "why": record.detail.replace("\n", "\n" + " " * 13),
        "repeat": record.command if record.verdict.failed else None,
    }
    for label, text in facts.items():
        if text:
            console.print(plain(f"  {label:<10} {text}"), soft_wrap=True)


def _style(verdict: Verdict) -> str:
    return "bold red" if verdict.failed else "green" if verdict is Verdict.PASS else "yellow"
