import os
from pathlib import Path

import typer

from edge_cts import conformance

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}


def run(context: typer.Context) -> None:
    """Run the suite. It takes the options of `pytest conformance`; see them with --help."""
    import pytest

    suite = Path(conformance.__file__).parent
    # No configuration of the project around the current folder applies.
    isolated = ["-c", os.devnull, f"--rootdir={suite}", "--noconftest", "-p", "no:cacheprovider"]
    modules = [str(path) for path in sorted(suite.glob("test_*.py"))]
    status = pytest.main(
        [*isolated, "--import-mode=importlib", "-p", "edge_cts.conformance.plugin", *modules, *context.args]
    )
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        typer.echo("edge-cts: the selection holds no case", err=True)
    raise typer.Exit(int(status) if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) else 2)
