from pathlib import Path
from typing import Annotated

import typer

from edge_cts.commands import options
from edge_cts.conformance.errors import UsageError


def reduce(
    model: Annotated[
        str, typer.Argument(metavar="MODEL-or-case-id", help="A .pt2, a .py with build(), hf:NAME, or a case's id.")
    ],
    backend: options.Backend,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The .py to write. It always holds the best so far.")],
    precision: options.Precision = None,
    target: Annotated[str, typer.Option(metavar="T", help="Where programs run.")] = "host",
    runner: options.Runners = None,
    backend_option: options.BackendOptions = None,
    minutes: Annotated[float, typer.Option(help="How long to search.")] = 10,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    cases: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="Look for the id in your own cases too.")
    ] = None,
    after_pass: Annotated[str | None, typer.Option(metavar="NAME", help="Fold constants with this pass first.")] = None,
    seed: options.Seed = 0,
    case_timeout: options.CaseTimeout = 1800,
    case_memory: options.CaseMemory = 16384,
    in_process: options.InProcess = False,
) -> None:
    """Shrink a failing model to a few lines that fail in the same way, and name the culprit."""
    from edge_cts.conformance.harness import selection
    from edge_cts.conformance.harness.isolation import Limits
    from edge_cts.conformance.harness.settings import Settings
    from edge_cts.reduction.command import address_of, check_output, reduce_model

    if not 0 < minutes < float("inf"):
        raise UsageError("--minutes must be a positive number")
    for option, value in (("--backend", backend), ("--precision", precision), ("--target", target)):
        if value is not None and len(selection.split_commas([value])) != 1:
            raise UsageError(f"reduce follows one failure, so {option} takes one name, not {value!r}")
    selection.check_names([backend], [precision] if precision else [], [target])
    settings = Settings(
        seed=seed,
        backend_options=selection.parse_backend_options(backend_option),
        limits=Limits(case_timeout, case_memory),
        in_process=in_process,
        after_pass=after_pass,
        runners=selection.parse_runners(runner, [target]),
    )
    address = address_of(model, cases or ())
    check_output(output, address, force)
    raise typer.Exit(reduce_model(address, backend, precision, target, settings, output, minutes))
