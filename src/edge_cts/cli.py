"""The edge-cts command. docs/lookup/commands.md has its exit statuses."""

import io
import os
import sys
import traceback
from pathlib import Path

import typer

from edge_cts.commands import (
    bench,
    certify,
    check,
    compare,
    doctor,
    fuzz,
    install,
    lowering,
    reduce,
    report,
    run,
    verify,
)
from edge_cts.commands.starting import restart_for_servers, with_backends
from edge_cts.conformance.errors import SuiteError, UsageError
from edge_cts.reports.full_disk import full_disk
from edge_cts.reports.own_files import CannotWrite
from edge_cts.reports.text import printable

app = typer.Typer(
    help="Conformance and benchmarks for PyTorch's edge backends.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(add_help_option=False, context_settings=run.PASS_THROUGH)(with_backends(run.run))
app.command()(with_backends(check.check))
app.command()(with_backends(doctor.doctor))
app.command()(install.install)
app.command()(with_backends(fuzz.fuzz))
app.command()(with_backends(reduce.reduce))
app.command()(with_backends(lowering.lowering))
app.command()(with_backends(bench.bench))
app.command()(report.report)
app.command()(compare.compare)
app.command()(with_backends(certify.certify))
app.command()(verify.verify)


def main() -> None:
    restart_for_servers()
    # As with `python -m`, module:Class may name a module in the current folder.
    sys.path.append(str(Path.cwd()))
    # A backend's or vendor's text must not end a command in a locale that cannot spell it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app()
        finally:
            sys.stdout.flush()  # here, a full disk can still be told
    except Exception as error:
        # Python's own status for an exception is 1, which would read as a failure of the backend.
        print(f"edge-cts: {printable(_message(error))}", file=sys.stderr)
        _drop_unwritable_output()
        sys.exit(2)


def _message(error: Exception) -> str:
    from edge_cts.reports.runs import UnreadableResults

    if isinstance(error, UsageError | CannotWrite | UnreadableResults):
        return str(error)
    text = str(error) if isinstance(error, SuiteError) else "\n" + "".join(traceback.format_exception(error)).rstrip()
    return full_disk(error) or f"the suite's own code failed, which says nothing of the backend: {text}"


def _drop_unwritable_output() -> None:
    """Else Python tries it again on its way out, prints that error too, and exits 120."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
