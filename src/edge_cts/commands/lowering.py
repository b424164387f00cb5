from typing import Annotated

import typer

from edge_cts.commands import options


def lowering(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL-or-case-id", help="A .pt2, a .py with build(), hf:NAME, or the id of a case or of a check."
        ),
    ],
    backend: options.Backend,
    imports: options.Imports = None,
    precision: options.Precision = None,
    backend_option: options.BackendOptions = None,
    seed: options.Seed = 0,
    case_timeout: options.CaseTimeout = 1800,
    case_memory: options.CaseMemory = 16384,
    in_process: options.InProcess = False,
) -> None:
    """Print the graph that a backend emits, the one that the reference emits, and whether the first is right."""
    from edge_cts.reduction.lowering import show_lowering

    raise typer.Exit(show_lowering(options.request(locals() | {"lift_limits": True}), model))  # it only shows
