import os
from pathlib import Path
from typing import Any

import typer

from edge_cts import conformance

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}


class _Listener:
    """A pytest plugin that gets hold of the suite's recorder."""

    recorder: Any = None

    def pytest_plugin_registered(self, plugin: object, plugin_name: str) -> None:
        if plugin_name == "edge-cts-recorder":
            self.recorder = plugin


def run(context: typer.Context) -> None:
    """Run the suite. It takes the options of `pytest conformance`; see them with --help."""
    import pytest

    from edge_cts.reports.text import printable

    suite = Path(conformance.__file__).parent
    # No configuration of the project around the current folder applies.
    isolated = ["-c", os.devnull, f"--rootdir={suite}", "--noconftest", "-p", "no:cacheprovider"]
    modules = [str(path) for path in sorted(suite.glob("test_*.py"))]
    arguments = [*isolated, "--import-mode=importlib", "-p", "edge_cts.conformance.plugin", *modules, *context.args]
    status = pytest.main(arguments, plugins=[listener := _Listener()])
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        typer.echo("edge-cts: the selection holds no case", err=True)
    if listener.recorder is None:  # as with --help, or a wrong option
        raise typer.Exit(0 if status == pytest.ExitCode.OK else 2)
    concluded, last_line = listener.recorder.conclusion(status)
    if last_line:
        typer.echo(printable(last_line))
    raise typer.Exit(concluded)
