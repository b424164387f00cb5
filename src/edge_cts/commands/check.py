from typing import Annotated

import typer

from edge_cts.commands import options


def check(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="A .pt2, a .py with build(), or hf:NAME.")],
    backend: options.Backends = None,
    precision: options.Precisions = None,
    target: options.Targets = None,
    runner: options.Runners = None,
    backend_option: options.BackendOptions = None,
    results: options.Results = None,
    resume: options.Resume = False,
    save_failures: options.SaveFailures = None,
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Name each failure's culprit, and the first operator that goes wrong.")
    ] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Say what XNNPACK left on the CPU, and why.")] = False,
    after_pass: Annotated[str | None, typer.Option(metavar="NAME", help="Fold constants with this pass first.")] = None,
    threads: Annotated[int, typer.Option(min=1, help="For latency, on both the backend and eager.")] = 1,
    seed: options.Seed = 0,
    case_timeout: options.CaseTimeout = 1800,
    case_memory: options.CaseMemory = 16384,
    in_process: options.InProcess = False,
) -> None:
    """Check your own models on each backend: result, share delegated and latency. Model files are code: trust them."""
    from edge_cts.checking.model_check import check_models
    from edge_cts.conformance.harness import selection
    from edge_cts.conformance.harness.isolation import Limits
    from edge_cts.conformance.harness.settings import Settings

    backends, precisions = selection.parse_backends(backend), selection.parse_precisions(precision)
    targets = selection.split_commas(target)
    selection.check_names(backends, precisions, targets)
    settings = Settings(
        seed=seed,
        backend_options=selection.parse_backend_options(backend_option),
        limits=Limits(case_timeout, case_memory),
        in_process=in_process,
        save_failures=save_failures,
        after_pass=after_pass,
        runners=selection.parse_runners(runner, targets),
    )
    raise typer.Exit(
        check_models(models, backends, precisions, settings, results, threads, explain, targets, resume, diagnose)
    )
