"""Tells a wrong lowering from a wrong kernel, by interpreting the graphs that the delegates were really given.

It lowers with the adapter, so it belongs in a child process. The controller reads its findings, so whatever imports
executorch is imported late.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.builder_inspector import Builder, BuilderInspector, Call, Recording
from edge_cts.backends.inspection.interpreted import Partition, Trace, Watch, interpreted
from edge_cts.conformance.case import Case, copy_of
from edge_cts.conformance.errors import first_line
from edge_cts.conformance.harness import pipeline, stages
from edge_cts.conformance.harness.adapters import arithmetic_of
from edge_cts.conformance.harness.calling import call_program
from edge_cts.conformance.harness.preparation import Prepared, prepare
from edge_cts.conformance.harness.quantized_run import run_quantized
from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable, Refused
from edge_cts.reference.emitted.interpreter import Library
from edge_cts.reference.judging.expected import Expectation
from edge_cts.reference.lowerings import lower
from edge_cts.reference.programs.running import Instance, cloned
from edge_cts.reports.records import Verdict


class Agreement(StrEnum):
    AGREES = "agrees"  # interpreted, the program is within the case's bounds: a real failure lies after the lowering
    DIFFERS = "differs"  # it is outside them, or its graph breaks a rule of the library
    RAISED = "raised"  # a builder raised
    UNDETERMINED = "undetermined"

    @property
    def accuses(self) -> bool:
        return self in (Agreement.DIFFERS, Agreement.RAISED)


@dataclass(frozen=True)
class LoweringFinding:
    status: Agreement
    detail: str = ""
    # Whose ops first go wrong. None if each builder is true to the graph that it was given, which was wrong already.
    builder: Builder | None = None
    # The op types that may be at fault if only the real run differs. Reduce the model to leave just one.
    kernels: tuple[str, ...] = ()


class BuilderRaised(Exception):
    def __init__(self, builder: Builder, error: Exception, calls: Sequence[Call]) -> None:
        super().__init__(f"{builder} raised {first_line(error)}")
        self.finding, self.calls = LoweringFinding(Agreement.RAISED, str(self), builder), calls


@dataclass(frozen=True)
class Captured:
    inspector: BuilderInspector
    calls: Sequence[Call]
    lowered: pipeline.Lowered
    edge: ExportedProgram  # the whole program, with its calls of delegates
    partitions: Mapping[bytes, Partition]
    arithmetic: Arithmetic

    def program(self, library: Library | None = None, watch: Watch = lambda trace: None) -> Instance:
        return interpreted(self.edge, self.partitions, library or self.inspector.library, watch)


def interpret_delegates(case: Case, backend: Backend, precision: str, seed: int) -> LoweringFinding:
    """Lower the case, run it with each delegate interpreted, and judge the results by the case's own bounds."""
    try:
        captured = capture(case, backend, precision, seed)
    except BuilderRaised as error:
        return error.finding
    except Exception as error:
        return _undetermined(f"there is no graph to read, and no builder raised: {first_line(error)}")
    return examine(captured)


def builders_of(backend: Backend) -> BuilderInspector:
    if (inspector := backend.inspector().builders) is None:
        raise NotInterpretable(f"the inspector of {type(backend).__name__} has no builders")
    return inspector


def capture(case: Case, backend: Any, precision: str, seed: int) -> Captured:
    inspector = builders_of(backend)
    from edge_cts.backends.edge_graph import to_aten

    recording = Recording(announce=lambda builder: stages.note(current_builder=builder))
    edges, to_edge, edge_of = [], backend.to_edge, backend._edge_of

    def kept(edge: Any) -> Any:
        edges.append(to_aten(edge.exported_program()))  # A copy, since serializing rewrites the original.
        return edge

    def by_recipe(*args: Any) -> Any:
        """An ExportRecipe goes around the adapter's to_edge. Several methods are not interpreted."""
        edge = edge_of(*args)
        return kept(edge) if backend.recipe.export_recipe and not backend.recipe.schedule else edge

    try:
        with (
            inspector.watching(recording),
            patch.object(backend, "to_edge", lambda *args, **kwargs: kept(to_edge(*args, **kwargs))),
            patch.object(backend, "_edge_of", by_recipe),
        ):
            lowered = pipeline.lower([case], backend, precision, seed)
    except Exception as error:
        if call := _raiser_of(error, recording.calls):
            raise BuilderRaised(call.builder, call.error or error, recording.calls) from error
        raise
    if not edges:
        raise NotInterpretable(f"{type(backend).__name__} lowers without calling its to_edge()")
    graphs = inspector.graphs(recording, lowered.program.files)
    partitions = {key: Partition.of(inspector, graph, recording.partitions[key]) for key, graph in graphs.items()}
    return Captured(inspector, recording.calls, lowered, edges[-1], partitions, arithmetic_of(backend, precision))


def examine(captured: Captured) -> LoweringFinding:
    if not captured.partitions:
        return _undetermined("nothing was delegated")
    inspector, working = captured.inspector, captured.arithmetic.working
    finding = _judge(captured, inspector.library)
    if finding.status is Agreement.DIFFERS:
        finding = _charged(finding, captured)
    elif finding.status is Agreement.AGREES and working in inspector.rounding:
        # The library may fuse ops, and so round less often. If that decides, nobody can be cleared or accused.
        rounded = _judge(captured, inspector.rounding[working])
        if rounded.status is Agreement.DIFFERS:
            narrow = str(working).removeprefix("torch.")
            finding = _undetermined(f"right in float32, but not if each op rounds to {narrow}: {rounded.detail}")
    emitted = dict.fromkeys(op.type for partition in captured.partitions.values() for op in partition.graph.ops)
    return replace(finding, kernels=kernels_among(list(emitted), inspector))


def program_to_lower(prepared: Prepared, backend: Any, precision: str) -> tuple[ExportedProgram, Expectation]:
    """The case's program and what it must give or, at a quantized precision, its quantize/dequantize graph's."""
    if not backend.precision_row(precision).quantized:
        return prepared.exported, prepared.expectation
    model = prepared.model
    with backend.with_settings(model.settings, model.recipe):
        program, graph = backend.export(copy_of(model.module), cloned(model.inputs[0]), model.dynamic_shapes, precision)
    updated = list(prepared.expectation.updated_inputs)
    return program, run_quantized(graph, model, updated, arithmetic_of(backend, precision)).expectation


def reference_listing(case: Case, backend: Backend, precision: str, seed: int) -> str:
    """The reference's graph for the whole case, or why there is none."""
    if (op_set := builders_of(backend).reference_op_set) is None:
        return "there is none in this backend's ops"
    try:
        return str(lower(program_to_lower(prepare(case, backend, precision, seed), backend, precision)[0], op_set))
    except Refused as refusal:
        return first_line(refusal)


def kernels_among(op_types: Sequence[str], inspector: BuilderInspector) -> tuple[str, ...]:
    return tuple([each for each in op_types if each not in inspector.glue] or op_types)


def _raiser_of(error: BaseException | None, calls: Sequence[Call]) -> Call | None:
    while error is not None:
        if raiser := next((call for call in calls if call.error is error), None):
            return raiser
        error = error.__cause__ or error.__context__
    return None


def _judge(captured: Captured, library: Library) -> LoweringFinding:
    try:
        results = call_program(captured.program(library), captured.lowered.calls)
    except InvalidGraph as error:
        return LoweringFinding(Agreement.DIFFERS, f"the emitted graph is invalid: {error}")
    except NotInterpretable as error:
        return _undetermined(str(error))
    except Exception as error:
        return _undetermined(f"the program could not be interpreted: {first_line(error)}")
    # The quantize/dequantize graph is what a lowering must keep, however poor it is.
    part = replace(captured.lowered.parts[0], quantizer_fault=None, accuracy=None, declined="")
    outcome = pipeline.conclude(captured.lowered, part, results)
    if outcome.verdict is Verdict.WRONG_RESULT:
        return LoweringFinding(Agreement.DIFFERS, outcome.headline)
    if outcome.verdict is Verdict.INVALID:
        return _undetermined(outcome.detail)
    return LoweringFinding(Agreement.AGREES, "interpreted, the emitted graph is within bounds")


def _charged(finding: LoweringFinding, captured: Captured) -> LoweringFinding:
    """To the first builder that is not true to its node."""
    from edge_cts.backends.inspection.builder_audit import BuilderFault, first_fault

    fault: BuilderFault | None = None
    last: Trace

    def watch(trace: Trace) -> None:
        nonlocal fault, last
        fault, last = fault or first_fault(trace, captured.arithmetic, invalid=False), trace

    try:
        call_program(captured.program(watch=watch), captured.lowered.calls)
    except InvalidGraph:
        fault = fault or first_fault(last, captured.arithmetic, invalid=True)
    if fault is None:
        cleared = "No builder departs from the graph that it was given, so the fault lies before or around them."
        return replace(finding, detail=f"{finding.detail}\n{cleared}")
    call, ops = fault.emission.call, fault.emission.ops
    emitted = ", ".join(op.type for op in ops)
    headline = f"{call.builder} emits {emitted} for '{call.node.name}': {fault.detail or finding.detail}"
    lines = [headline, *([f"In the end, {finding.detail}"] if fault.detail else []), *map(str, ops)]
    return LoweringFinding(Agreement.DIFFERS, "\n".join(lines), call.builder)


def _undetermined(detail: str) -> LoweringFinding:
    return LoweringFinding(Agreement.UNDETERMINED, detail)
