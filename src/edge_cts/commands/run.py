import typer

from edge_cts.reports.text import printable

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}


def run(context: typer.Context) -> None:
    """Run the suite. It takes the options of `pytest conformance`; see them with --help."""
    from edge_cts.conformance.plugin.launching import run_suite

    status, last_line = run_suite(context.args)
    if last_line:
        typer.echo(printable(last_line))
    raise typer.Exit(status)
