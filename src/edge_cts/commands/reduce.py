from pathlib import Path
from typing import Annotated

import typer

from edge_cts.commands import options


def reduce(
    model: Annotated[
        str, typer.Argument(metavar="MODEL-or-case-id", help="A .pt2, a .py with build(), hf:NAME, or a case's id.")
    ],
    backend: options.Backend,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The .py to write. It always holds the best so far.")],
    imports: options.Imports = None,
    precision: options.Precision = None,
    target: Annotated[str, typer.Option(metavar="T", help="Where programs run.")] = "host",
    runner: options.Runners = None,
    backend_option: options.BackendOptions = None,
    minutes: Annotated[float, typer.Option(help="How long to search.")] = 10,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    cases: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="Look for the id in your own cases too.")
    ] = None,
    after_pass: options.AfterPass = None,
    lift_limits: options.LiftLimits = False,
    seed: options.Seed = 0,
    case_timeout: options.CaseTimeout = 1800,
    case_memory: options.CaseMemory = 16384,
    in_process: options.InProcess = False,
) -> None:
    """Shrink a failing model to a few lines that fail in the same way, and name the culprit."""
    from edge_cts.reduction.command import reduce_model

    request = options.request(locals())
    raise typer.Exit(reduce_model(request, model, cases or (), output, force, options.positive_minutes(minutes)))
