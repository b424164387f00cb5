from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from edge_cts.conformance.errors import UsageError


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results folders, such as a run's shards.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="The HTML page to write.")] = Path("report.html"),
) -> None:
    """Merge results folders into one summary and one page. Exits 1 if they hold a failure that is no known defect."""
    from edge_cts.reports.html import write_html
    from edge_cts.reports.merging import merge_results
    from edge_cts.reports.runs import UnreadableResults
    from edge_cts.reports.terminal import plain, print_summary

    try:
        run, records = merge_results(folders)
        write_html(output, run, records)
    except UnreadableResults as error:
        raise UsageError(str(error)) from error
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from error
    console = Console()
    print_summary(console, run, records)
    console.print(plain(f"Report: {output}"), soft_wrap=True)
    raise typer.Exit(int(any(record.verdict.failed and not record.known_defect for record in records)))
