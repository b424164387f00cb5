"""What a backend emitted for a model, beside what the reference emits."""

from dataclasses import dataclass

from edge_cts.conformance.diagnosis.lowerings import Agreement, LoweringFinding
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.selection import unknown
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.suites.lowerings import cases
from edge_cts.conformance.suites.lowerings.judging import reference_listing


@dataclass(frozen=True)
class Listing:
    emitted: list[str]  # a graph for each delegate
    reference: str
    finding: LoweringFinding


def address_of_check(name: str) -> Address | None:
    """The case of a check such as lowerings/qnn/softmax/last."""
    if not name.startswith(("lowerings/xnnpack/", "lowerings/qnn/")):
        return None
    if (case := name.split("/", 2)[2]) not in cases.BY_NAME:
        raise unknown("case", case, cases.BY_NAME)
    return Address(case, cases.__name__)


def listing_of(address: Address, backend_name: str, precision: str, seed: int) -> Listing:
    """It lowers, so it belongs in a child process."""
    from edge_cts.backends.xnnpack_partitions import op_set_of
    from edge_cts.conformance.diagnosis.interpretation import BuilderRaised, capture, examine

    case, backend = address.case(), adapter_named(backend_name)
    if op_set_of(backend) is None:
        raise UsageError(f"backend {backend_name} is not xnnpack or qnn, nor derived from their adapters")
    if not case.applies_to(backend.precision(precision)):
        raise UsageError(f"the case {case.id} is not run at {precision}")
    reference = reference_listing(case, backend, precision, seed)
    try:
        captured = capture([case], backend, precision, seed)
    except BuilderRaised as error:
        return Listing([], reference, LoweringFinding(Agreement.RAISED, str(error), error.builder))
    return Listing([str(each.graph) for each in captured.partitions.values()], reference, examine(captured)[0])
