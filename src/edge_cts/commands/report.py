import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from edge_cts.reports import exports, html, junit, markdown, own_files
from edge_cts.reports.merging import merge_results
from edge_cts.reports.summary import alerts
from edge_cts.reports.terminal import conclude, plain, print_summary


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    JUNIT = "junit"
    CSV = "csv"
    JSON = "json"


_RENDERERS = {
    Format.HTML: (html.render_html, own_files.HTML),
    Format.MARKDOWN: (markdown.render_markdown, own_files.MARKDOWN),
    Format.JUNIT: (junit.render_junit, own_files.JUNIT),
    Format.CSV: (exports.render_csv, own_files.CSV),
    Format.JSON: (exports.render_json, own_files.JSON),
}
_BY_SUFFIX = {".md": Format.MARKDOWN, ".xml": Format.JUNIT, ".csv": Format.CSV, ".json": Format.JSON}
_STANDARD_OUTPUT = Path("-")


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results folders, such as a run's shards.")],
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: report.html for HTML, else standard output, which is also -."),
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="Default: by the suffix of --output, else html.")
    ] = None,
) -> None:
    """Merge results folders into one report. Exits 1 on a failure that is no known defect, 3 if nothing is proven."""
    format = format or _BY_SUFFIX.get(output.suffix.lower() if output else "", Format.HTML)
    output = output or (Path("report.html") if format is Format.HTML else _STANDARD_OUTPUT)
    render, kind = _RENDERERS[format]
    run, records = merge_results(folders)
    content = render(run, records).encode(errors="replace")
    if output == _STANDARD_OUTPUT:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
        console = Console(stderr=True)
        for alert in alerts(run):
            console.print(plain(alert), soft_wrap=True)
    else:
        own_files.write_own(output, kind, content)
        console = Console()
        print_summary(console, run, records)
        console.print(plain(f"Report: {output}"), soft_wrap=True)
    raise typer.Exit(conclude(console, run, records))
