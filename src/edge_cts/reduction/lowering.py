"""`edge-cts lowering`: what a backend emitted for a model, beside what the reference emits."""

from dataclasses import replace

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case
from edge_cts.conformance.diagnosis.lowerings import BuilderRaised, LoweringFinding, capture, examine, reference_listing
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request, unknown
from edge_cts.conformance.harness.sources import Address, cases_in
from edge_cts.conformance.harness.verdicts import outcome_of_trouble
from edge_cts.conformance.suites import lowerings
from edge_cts.reduction.command import address_of


def show_lowering(request: Request, model: str) -> int:
    """Gives the exit status."""
    address = replace(_address_of_check(model) or address_of(model), given=request.given)
    if not request.precisions:
        request = replace(
            request, precisions=[row.precision for row in lowerings.ROWS if row.id == model and row.precision]
        )
    with Runner(request.settings) as runner:
        ((backend, precision),) = request.select(runner).pairs
        reply = Trials(runner, backend, precision).probe(_listing, address)
    if not reply.ok:
        outcome = outcome_of_trouble(reply, request.settings.limits)
        print(f"{outcome.verdict}: {outcome.detail}")
        return 1 if outcome.verdict.failed else 2
    listing, finding = reply.value
    print(f"{listing}\n\n{finding.status}: {finding.detail}")
    return int(finding.status.accuses)


def _address_of_check(name: str) -> Address | None:
    """The case of a check of test_lowerings.py."""
    if not name.startswith(tuple(f"lowerings/{backend}/" for backend in lowerings.PRECISIONS)):
        return None
    if (case := name.split("/", 2)[2]) not in (cases := cases_in(lowerings.__name__)):
        raise unknown("case", case, cases)
    return Address(case, lowerings.__name__)


def _listing(case: Case, backend: Backend, precision: str, seed: int) -> tuple[str, LoweringFinding]:
    if backend.inspector().builders is None:
        raise UsageError(f"{type(backend).__name__} does not show what it emits: its inspector has no builders")
    if not case.applies_to(backend.precision_row(precision)):
        raise UsageError(f"the case {case.id} is not run at {precision}")
    reference = "Reference, for the whole model:\n"
    reference += reference_listing(case, backend, precision, seed)
    try:
        captured = capture(case, backend, precision, seed)
    except BuilderRaised as error:
        return reference, error.finding
    graphs = [partition.graph for partition in captured.partitions.values()]
    emitted = [f"Emitted, delegate {number} of {len(graphs)}:\n{graph}" for number, graph in enumerate(graphs, 1)]
    return "\n\n".join([*emitted, reference]), examine(captured)
