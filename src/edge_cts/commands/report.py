import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from edge_cts.conformance.errors import UsageError
from edge_cts.reports import own_files


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    JUNIT = "junit"
    CSV = "csv"
    JSON = "json"


_BY_SUFFIX = {".md": Format.MARKDOWN, ".xml": Format.JUNIT, ".csv": Format.CSV, ".json": Format.JSON}
_KINDS = {
    Format.HTML: own_files.HTML,
    Format.MARKDOWN: own_files.MARKDOWN,
    Format.JUNIT: own_files.JUNIT,
    Format.CSV: own_files.CSV,
    Format.JSON: own_files.JSON,
}
_STANDARD_OUTPUT = Path("-")


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results folders, such as a run's shards.")],
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: report.html or scoreboard.html, else standard output (-)."),
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="Default: by the suffix of --output, else html.")
    ] = None,
    scoreboard: Annotated[
        bool, typer.Option("--scoreboard", help="Set backends and their versions side by side, in html or markdown.")
    ] = False,
) -> None:
    """Merge results folders into one report. Exits 1 on a failure that is no known defect, 3 if nothing is proven."""
    format = format or _BY_SUFFIX.get(output.suffix.lower() if output else "", Format.HTML)
    page = Path("scoreboard.html" if scoreboard else "report.html")
    output = output or (page if format is Format.HTML else _STANDARD_OUTPUT)
    raise typer.Exit((_scoreboard if scoreboard else _report)(folders, format, output))


def _report(folders: list[Path], format: Format, output: Path) -> int:
    from rich.console import Console

    from edge_cts.reports import exports, html, junit, markdown
    from edge_cts.reports.merging import merge_results
    from edge_cts.reports.summary import alerts
    from edge_cts.reports.terminal import conclude, plain, print_failed_models, print_summary

    render = {
        Format.HTML: html.render_html,
        Format.MARKDOWN: markdown.render_markdown,
        Format.JUNIT: junit.render_junit,
        Format.CSV: exports.render_csv,
        Format.JSON: exports.render_json,
    }[format]
    run, records = merge_results(folders)
    _write(render(run, records), format, output)
    console = Console(stderr=output == _STANDARD_OUTPUT)
    if output == _STANDARD_OUTPUT:
        for alert in alerts(run):
            console.print(plain(alert), soft_wrap=True)
    else:
        print_failed_models(console, run, records)
        print_summary(console, run, records)
        console.print(plain(f"Report: {output}"), soft_wrap=True)
    return conclude(console, run, records)


def _scoreboard(folders: list[Path], format: Format, output: Path) -> int:
    """It gates nothing: most releases on it have failures."""
    from rich.console import Console

    from edge_cts.reports.scoreboard import board, formats
    from edge_cts.reports.terminal import plain

    render = {Format.HTML: formats.render_html, Format.MARKDOWN: formats.render_markdown}.get(format)
    if render is None:
        raise UsageError(f"--scoreboard is written as html or markdown, not {format}")
    entries = board.scoreboard(folders)
    _write(render(entries), format, output)
    if output != _STANDARD_OUTPUT:
        formats.print_scoreboard(console := Console(), entries)
        console.print(plain(f"Scoreboard: {output}"), soft_wrap=True)
    return 0


def _write(text: str, format: Format, output: Path) -> None:
    content = text.encode(errors="replace")
    if output == _STANDARD_OUTPUT:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    else:
        own_files.write_own(output, _KINDS[format], content)
