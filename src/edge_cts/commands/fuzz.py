from pathlib import Path
from typing import Annotated

import typer

from edge_cts.commands import options


def fuzz(
    backend: options.Backend,
    minutes: Annotated[float, typer.Option(min=0, help="How long to search.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same graphs, in the same order.")] = 0,
    precision: options.Precision = None,
    backend_option: options.BackendOptions = None,
    lift_limits: options.LiftLimits = False,
    results: options.Results = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For model files. Default: with the results.")
    ] = None,
    case_timeout: options.CaseTimeout = 120,
    target: options.Targets = None,
    runner: options.Runners = None,
    resume: options.Resume = False,
) -> None:
    """Try random graphs of what a backend accepts, and save a small model file for each distinct failure."""
    from edge_cts.fuzzing.search import search

    raise typer.Exit(search(options.request(locals()), options.positive_minutes(minutes), output))
