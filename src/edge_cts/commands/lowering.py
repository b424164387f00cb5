from functools import partial
from typing import Annotated

import typer

from edge_cts.commands import options
from edge_cts.conformance.errors import UsageError


def lowering(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL-or-case-id", help="A .pt2, a .py with build(), hf:NAME, or the id of a case or of a check."
        ),
    ],
    backend: Annotated[str, typer.Option(metavar="B", help="xnnpack, qnn, or a module:Class derived from one.")],
    precision: options.Precision = None,
    backend_option: options.BackendOptions = None,
    seed: options.Seed = 0,
    case_timeout: options.CaseTimeout = 1800,
    case_memory: options.CaseMemory = 16384,
    in_process: options.InProcess = False,
) -> None:
    """Print the graph that a backend emits, the one that the reference emits, and whether the first is right."""
    from edge_cts.backends.registry import spelled
    from edge_cts.conformance.diagnosis.lowerings import Agreement
    from edge_cts.conformance.harness import selection, verdicts
    from edge_cts.conformance.harness.isolation import Limits
    from edge_cts.conformance.harness.runner import Runner
    from edge_cts.conformance.harness.settings import Settings
    from edge_cts.conformance.suites.lowerings.listing import address_of_check, listing_of
    from edge_cts.reduction.command import address_of

    for option, value in (("--backend", backend), ("--precision", precision)):
        if value is not None and len(selection.split_commas([value])) != 1:
            raise UsageError(f"{option} takes one name here, not {value!r}")
    backend, precisions = spelled(backend), [precision] if precision else []
    selection.check_names([backend], precisions, [])
    address = address_of_check(model) or address_of(model)
    settings = Settings(
        seed=seed,
        backend_options=selection.parse_backend_options(backend_option),
        limits=Limits(case_timeout, case_memory),
        in_process=in_process,
    )
    with Runner(settings) as runner:
        ((_, precision),) = selection.select(runner, [backend], precisions).pairs
        process = runner.process(backend)
        reply = process.call(partial(listing_of, address, process.spec, precision, seed))
    if reply.refusal:
        raise UsageError(str(reply.refusal))
    if not reply.ok:
        outcome = verdicts.outcome_of_trouble(reply, settings.limits)
        print(f"{outcome.verdict}: {outcome.detail}")
        raise typer.Exit(1 if outcome.verdict.failed else 2)
    listing = reply.value
    for number, graph in enumerate(listing.emitted, 1):
        print(f"Emitted, delegate {number} of {len(listing.emitted)}:\n{graph}\n")
    print(f"Reference, for the whole model in floating point:\n{listing.reference}\n")
    print(f"{listing.finding.status}: {listing.finding.detail}")
    raise typer.Exit(int(listing.finding.status in (Agreement.DIFFERS, Agreement.RAISED)))
