"""Interprets what an implementation emits for a case, and judges that by the case's own bounds."""

import inspect
import pkgutil
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.builders import observe_builders
from edge_cts.conformance.case import Case
from edge_cts.conformance.diagnosis.lowerings import Agreement
from edge_cts.conformance.errors import first_line
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.preparation import Prepared, prepare
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.lowerings.cases import BY_NAME
from edge_cts.reference import qnn, xnnpack
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable, Refused
from edge_cts.reference.emitted.graph import Graph
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Value
from edge_cts.reference.lowerings import lower
from edge_cts.reports.records import Verdict

SEED = 0
Lowering = Callable[[ExportedProgram, str], Graph]
_VERDICTS = {Agreement.AGREES: Verdict.PASS, Agreement.DIFFERS: Verdict.WRONG_RESULT}


def check_named(name: str, op_set: str, precision: str, implementation: str) -> Outcome:
    """Check a vendor's `module:name`: a function like the reference, or an adapter with builders of its own."""
    from edge_cts.backends.xnnpack_partitions import op_set_of

    options = adapter_named(op_set).options  # Their module may import Qualcomm's, which must follow the SDK.
    stages.enter(Stage.LOWER)
    given = pkgutil.resolve_name(implementation)
    if not inspect.isclass(given):
        return check_function(name, op_set, precision, given)
    if not issubclass(given, Backend) or op_set_of(adapter := given(options)) is None:
        raise TypeError(f"{implementation} is no function, and no subclass of XnnpackBackend or QnnBackend")
    if op_set_of(adapter) != op_set:
        return Outcome(Verdict.DECLINED, f"{implementation} does not emit {op_set}'s ops")
    adapter.prepare()
    return check_builders(name, op_set, precision, adapter)


def check_function(name: str, op_set: str, precision: str, lowering: Lowering = lower) -> Outcome:
    stages.enter(Stage.PREPARE)
    prepared = prepare(BY_NAME[name], adapter_named(op_set), precision, SEED)
    stages.enter(Stage.LOWER, ops=prepared.ops)
    try:
        graph = lowering(prepared.exported, op_set)
    except Refused as refusal:
        return Outcome(Verdict.DECLINED, str(refusal), prepared.ops, 0.0)
    if not isinstance(graph, Graph):
        raise TypeError(f"a lowering must give an edge_cts.reference.emitted.graph.Graph, not {type(graph).__name__}")
    stages.enter(Stage.JUDGE)
    try:
        faults = faults_of(graph, op_set, prepared)
    except NotInterpretable as error:
        return Outcome(Verdict.INVALID, f"the graph cannot be checked: {error}", prepared.ops, 1.0)
    if faults:
        return Outcome(Verdict.WRONG_RESULT, f"{faults[0]}\nEmitted:\n{graph}", prepared.ops, 1.0)
    return Outcome(Verdict.PASS, "", prepared.ops, 1.0)


def faults_of(graph: Graph, op_set: str, prepared: Prepared) -> list[str]:
    """Of a graph that stands for the whole case."""
    interpret = qnn.interpret if op_set == "qnn" else xnnpack.interpret
    results = []
    for inputs, expected in zip(prepared.model.inputs, prepared.expectation.calls, strict=True):
        try:
            arrays = interpret(graph, [torch.atleast_1d(value).contiguous().numpy() for value in tree_leaves(inputs)])
        except (InvalidGraph, ValueError) as error:
            return [f"the emitted graph is invalid: {error}"]
        scalars = {position for position, each in enumerate(expected) if each.value.array.ndim == 0}
        tensors = [torch.tensor(array.copy()) for array in arrays]
        results.append([Value.of(tensor.squeeze(0) if at in scalars else tensor) for at, tensor in enumerate(tensors)])
    return judge(prepared.expectation, results).faults


def check_builders(name: str, op_set: str, precision: str, adapter: Backend | None = None) -> Outcome:
    """Check ExecuTorch's whole flow, up to the graph that the library is given. No kernel runs."""
    from edge_cts.conformance.diagnosis.interpretation import BuilderRaised, capture, examine

    case, backend = BY_NAME[name], adapter or adapter_named(op_set)
    with observe_builders(op_set) as calls:
        try:
            captured = capture([case], backend, precision, SEED)
        except BuilderRaised as error:
            ops = prepare(case, backend, precision, SEED).ops
            return Outcome(Verdict.LOWERING_ERROR, str(error), ops, metrics=_built(calls))
    (part,), (finding,) = captured.lowered.parts, examine(captured)
    verdict = _VERDICTS.get(finding.status, Verdict.INVALID)
    if verdict.failed:
        listings = [f"Emitted:\n{partition.graph}" for partition in captured.partitions.values()]
        detail = "\n".join([finding.detail, *listings, f"Reference:\n{reference_listing(case, backend, precision)}"])
        return part.outcome(verdict, detail, metrics=_built(calls))
    if part.declined:
        return part.outcome(Verdict.DECLINED, part.declined, metrics=_built(calls))
    return part.outcome(verdict, "" if verdict is Verdict.PASS else finding.detail, metrics=_built(calls))


def reference_listing(case: Case, backend: Backend, precision: str, seed: int = SEED) -> str:
    """The reference's graph for the whole case, or why there is none."""
    from edge_cts.backends.xnnpack_partitions import op_set_of

    prepared, op_set = prepare(case, backend, precision, seed), str(op_set_of(backend))
    try:
        return str(lower(prepared.exported, op_set))
    except Refused as refusal:
        return first_line(refusal)


def _built(calls: Sequence[Any]) -> dict[str, float]:
    return dict(Counter(f"built {call.builder.name}" for call in calls))
