import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from edge_cts.conformance.errors import UsageError
from edge_cts.reports.text import printable


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A results folder, or a folder of a run's shards.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, of the run in question.")],
    format: Annotated[Format, typer.Option(case_sensitive=False)] = Format.TEXT,
    drift: Annotated[
        float, typer.Option(metavar="FACTOR", help="An error that grows more has drifted; inf allows any.")
    ] = 2.0,
    latency: Annotated[
        bool, typer.Option(help="Compare latencies. Those too noisy to judge give exit status 3.")
    ] = True,
    everything: Annotated[bool, typer.Option("--all", help="List every change, and not 20 of each kind.")] = False,
) -> None:
    """List new failures, fixes, cases newly declined, accuracy drift and slowdowns. Exits 1 on a regression."""
    from edge_cts.reports import comparison_text
    from edge_cts.reports.comparison import compare_runs
    from edge_cts.reports.merging import merge_results, shards_in
    from edge_cts.reports.status import Status

    if not drift > 1:
        raise UsageError("--drift must be greater than 1")
    (old_run, before), (new_run, after) = merge_results(shards_in(old)), merge_results(shards_in(new))
    comparison = compare_runs(old_run, before, new_run, after, drift, latency)
    if not comparison.shared:
        first, second = ("; ".join(sorted({str(r.setup) for r in own})[:4]) or "nothing" for own in (before, after))
        raise UsageError(f"the runs share no case on one backend, precision and target: OLD ran {first}, NEW {second}")
    if format is Format.JSON:
        text = comparison_text.as_json(comparison)
    else:
        render = comparison_text.as_text if format is Format.TEXT else comparison_text.as_markdown
        text = render(comparison, everything)
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.flush()
    if (why := comparison_text.why_unproven(comparison)) and format is not Format.TEXT:
        typer.echo(printable(why), err=True)
    raise typer.Exit(Status.FAILED if comparison.regressions else Status.UNPROVEN if why else Status.PROVEN)
