"""`check --diagnose`: the culprit of a failure and, for a wrong result, where in the model it starts."""

from collections.abc import Iterator
from dataclasses import replace

from edge_cts.conformance.diagnosis.capture import sketch_of
from edge_cts.conformance.diagnosis.culprits import Part, diagnose
from edge_cts.conformance.diagnosis.layers import Growth, error_growth
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import own_work
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.records import Record, Verdict


@own_work("diagnosing the failure")  # so that the caller keeps the record
def diagnosed(trials: Trials, address: Address, record: Record) -> Record:
    """The record with its `culprit`, and with the evidence in its `detail`. One that is no failure is left as it is."""
    found = diagnose(trials, address, record)
    if record.verdict is not Verdict.WRONG_RESULT or found.part is Part.QUANTIZER:
        return found.noted_in(record)
    sketch = sketch_of(trials, address)
    if isinstance(sketch, str) or len(sketch.operators) < 2:
        return found.noted_in(record)
    growth = error_growth(trials, sketch)
    return replace(found, evidence="\n".join([found.evidence, *_table(growth)])).noted_in(record)


def _table(growth: Growth) -> Iterator[str]:
    first = growth.first_wrong
    if first is None:
        yield "No one operator could be found whose result is out of its bound."
    else:
        yield f"The first operator out of its bound is number {first.number} of {growth.operators}: {first.label}"
    if growth.layers:
        yield "     #  relative error  bound used  operator"
    for layer in growth.layers:
        error, used = (f"{x:.2g}" if x is not None else "-" for x in (layer.relative_error, layer.bound_used))
        mark = ">" if layer is first else "!" if layer.wrong else " "
        yield f"{mark}{layer.number:>5}  {error:>14}  {used:>10}  {layer.label}"
