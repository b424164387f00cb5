"""The graph that a lowering emits must keep its library's rules, and compute the case within the case's own bounds.

Graphs are interpreted, so no kernel runs. One that cannot be interpreted proves nothing, and is `invalid`.
`reference` is a function from a program to one graph. `builders` is the adapter's whole flow up to the library.
At a quantized precision, both are given the adapter's quantize/dequantize graph, and are held to that.
`--lowering` takes a function like the first, or an adapter with builders of its own.
"""

import inspect
from collections import Counter
from collections.abc import Sequence
from typing import Any

from parameterized import parameterized

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.builder_inspector import BuilderInspector, Call
from edge_cts.conformance.case import Case
from edge_cts.conformance.diagnosis.lowerings import (
    Agreement,
    BuilderRaised,
    builders_of,
    capture,
    examine,
    program_to_lower,
    reference_listing,
)
from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.harness.checks.emitted import THE_ADAPTERS_OWN, graph_from, results_of
from edge_cts.conformance.harness.checks.rules import check
from edge_cts.conformance.harness.preparation import prepare
from edge_cts.conformance.suites.lowerings import ROWS
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.lowerings import lower
from edge_cts.reports.records import Verdict


@parameterized.expand(ROWS)
@check("--lowering", {"reference": lower, "builders": THE_ADAPTERS_OWN})
def test_emitted_graph_computes_the_case(case: Case, lowering: Any, context: Context) -> None:
    builders = builders_of(context.backend)
    if lowering is THE_ADAPTERS_OWN:
        _assert_builders(case, context.backend, context)
    elif inspect.isclass(lowering):
        _assert_builders(case, _vendors_adapter(lowering, builders.op_set, context), context)
    else:
        _assert_function(case, lowering, builders, context)


def _assert_function(case: Case, lowering: Any, builders: BuilderInspector, context: Context) -> None:
    prepared = prepare(case, context.backend, context.precision, context.seed)
    program, expectation = program_to_lower(prepared, context.backend, context.precision)
    graph = graph_from(lambda: lowering(program, builders.op_set), prepared.ops, context)
    try:
        results = results_of(graph, builders.library, prepared.model.inputs, expectation)
    except NotInterpretable as error:
        context.conclude(Verdict.INVALID, f"the graph cannot be checked: {error}")
    except (InvalidGraph, ValueError) as error:
        context.conclude(Verdict.WRONG_RESULT, f"the emitted graph is invalid: {error}\nEmitted:\n{graph}")
    faults = judge(expectation, results).faults
    context.fail_if(faults and f"{faults[0]}\nEmitted:\n{graph}")


def _assert_builders(case: Case, backend: Backend, context: Context) -> None:
    context.decline_beyond_limits(context.model(case))
    try:
        captured = capture(case, backend, context.precision, context.seed)
    except BuilderRaised as error:
        context.note(prepare(case, backend, context.precision, context.seed).ops)
        _count(error.calls, context)
        context.conclude(Verdict.LOWERING_ERROR, str(error))
    (part,), finding = captured.lowered.parts, examine(captured)
    context.note(part.ops, part.delegated)
    _count(captured.calls, context)
    if finding.status is Agreement.DIFFERS:
        emitted = [f"Emitted:\n{partition.graph}" for partition in captured.partitions.values()]
        reference = reference_listing(case, backend, context.precision, context.seed)
        context.conclude(Verdict.WRONG_RESULT, "\n".join([finding.detail, *emitted, f"Reference:\n{reference}"]))
    context.decline_if(part.declined)
    context.invalid_if(finding.status is not Agreement.AGREES and finding.detail)


def _vendors_adapter(adapter_class: type, op_set: str, context: Context) -> Backend:
    with context.under_test():
        if not issubclass(adapter_class, Backend):
            raise TypeError(f"{context.implementation} is no function, and no adapter")
        backend = adapter_class(context.backend.options)
        emits_others = builders_of(backend).op_set != op_set
        context.decline_if(emits_others and f"{context.implementation} does not emit {op_set}'s ops")
        backend.prepare()
    return backend


def _count(calls: Sequence[Call], context: Context) -> None:
    """For the page on coverage."""
    context.metrics.update(Counter(f"built {call.builder.name}" for call in calls))
