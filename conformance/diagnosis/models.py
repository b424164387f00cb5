"""`check --diagnose`: the culprit of a failure and, for a wrong result, where in the model it starts."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from edge_cts.conformance.diagnosis.capture import sketch_of
from edge_cts.conformance.diagnosis.culprits import Part, diagnose
from edge_cts.conformance.diagnosis.layers import Growth, Layer, error_growth
from edge_cts.conformance.diagnosis.remedies import Lead
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import own_work
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.confirmations import LayerError
from edge_cts.reports.records import Record, Verdict


@own_work("diagnosing the failure")  # so that the caller keeps the record
def diagnosed(
    trials: Trials, address: Address, record: Record, on_lead: Callable[[Lead], None] = lambda lead: None
) -> Record:
    """The record with its `culprit`, and with the evidence in its `detail`. One that is no failure is left as it is.

    `on_lead` is told where to look for a remedy, if another flow may help.
    """
    found, first_wrong = diagnose(trials, address, record), None
    if found.part in (None, Part.QUANTIZER):
        return found.noted_in(record)
    sketch = sketch_of(trials, address) if record.verdict is Verdict.WRONG_RESULT else ""
    if not isinstance(sketch, str) and len(sketch.operators) > 1:
        growth = error_growth(trials, sketch)
        found, first_wrong = replace(found, evidence="\n".join([found.evidence, *_table(growth)])), growth.first_wrong
        record = record.model_copy(update={"layers": [_recorded(each, each is first_wrong) for each in growth.layers]})
    if found.part is not Part.EXPORT:  # A missing setting is its own remedy.
        on_lead(Lead(found, first_wrong.step.target.removeprefix("torch.ops.") if first_wrong else ""))
    return found.noted_in(record)


def _recorded(layer: Layer, first_wrong: bool) -> LayerError:
    return LayerError(
        number=layer.number,
        label=layer.label,
        wrong=layer.wrong,
        first_wrong=first_wrong,
        relative_error=layer.relative_error,
        bound_used=layer.bound_used,
    )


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
