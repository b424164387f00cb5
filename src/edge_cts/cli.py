"""The edge-cts command. Exit status: 0 nothing failed, 1 something did, 2 a wrong call or something unavailable."""

import io
import sys
from pathlib import Path

import typer

from edge_cts.commands import bench, certify, check, compare, doctor, fuzz, lowering, reduce, report, run, verify
from edge_cts.conformance.errors import UsageError

app = typer.Typer(
    help="Conformance and benchmarks for PyTorch's edge backends.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(add_help_option=False, context_settings=run.PASS_THROUGH)(run.run)
app.command()(check.check)
app.command()(doctor.doctor)
app.command()(fuzz.fuzz)
app.command()(reduce.reduce)
app.command()(lowering.lowering)
app.command()(bench.bench)
app.command()(report.report)
app.command()(compare.compare)
app.command()(certify.certify)
app.command()(verify.verify)


def main() -> None:
    # As with `python -m`, module:Class may name a module in the current folder.
    sys.path.append(str(Path.cwd()))
    # A backend's or vendor's text must not end a command in a locale that cannot spell it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except UsageError as error:
        print(f"edge-cts: {error}", file=sys.stderr)
        sys.exit(2)
