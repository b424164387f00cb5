from pathlib import Path
from typing import Annotated

import typer

from edge_cts.commands import options
from edge_cts.conformance.errors import UsageError


def fuzz(
    backend: options.Backend,
    minutes: Annotated[float, typer.Option(min=0, help="How long to search.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same graphs, in the same order.")] = 0,
    precision: options.Precision = None,
    backend_option: options.BackendOptions = None,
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
    from edge_cts.conformance.harness import selection
    from edge_cts.conformance.harness.isolation import Limits
    from edge_cts.conformance.harness.resuming import reserved
    from edge_cts.conformance.harness.settings import Settings, default_results_folder
    from edge_cts.fuzzing.search import search

    if not 0 < minutes < float("inf"):
        raise UsageError("--minutes must be a positive number")
    precisions, targets = [precision] if precision else [], selection.split_commas(target)
    selection.check_names([backend], precisions, targets)
    runners = selection.parse_runners(runner, targets)
    settings = Settings(seed, selection.parse_backend_options(backend_option), Limits(case_timeout), runners=runners)
    with reserved(results, resume):
        folder = results or default_results_folder()
        raise typer.Exit(search(backend, precisions, settings, minutes, folder, output or folder, targets, resume))
