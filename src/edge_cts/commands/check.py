from pathlib import Path
from typing import Annotated

import typer

from edge_cts.commands import options


def check(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="A .pt2, a .py with build(), or hf:NAME.")],
    program: options.Program = None,
    weights: options.Weights = None,
    data: options.Data = None,
    max_loss: options.MaxLoss = None,
    imports: options.Imports = None,
    backend: options.Backends = None,
    precision: options.Precisions = None,
    target: options.Targets = None,
    runner: options.Runners = None,
    backend_option: options.BackendOptions = None,
    results: options.Results = None,
    resume: options.Resume = False,
    save_failures: options.SaveFailures = None,
    save_program: Annotated[
        Path | None, typer.Option(metavar="FILE.pte|DIR", help="Write the program if it passes. Several need a folder.")
    ] = None,
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Name each failure's culprit, and look for a way round it.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say what the partitioner left on the CPU, and why.")
    ] = False,
    after_pass: options.AfterPass = None,
    threads: Annotated[int, typer.Option(min=1, help="For latency, on both the backend and eager.")] = 1,
    lift_limits: options.LiftLimits = False,
    cores: options.Cores = "fastest",
    seed: options.Seed = 0,
    case_timeout: options.CaseTimeout = 1800,
    case_memory: options.CaseMemory = 16384,
    in_process: options.InProcess = False,
) -> None:
    """Check your own models on each backend: result, share delegated and latency. Model files are code: trust them."""
    from edge_cts.checking.model_check import check_models

    raise typer.Exit(check_models(options.request(locals()), models, threads, explain, diagnose, save_program))
