"""Lowers cases, runs the program with each delegate interpreted, and judges that run as a real one is judged."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.export import ExportedProgram

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.builder_audit import Fault, first_fault
from edge_cts.backends.inspection.builders import Builder
from edge_cts.backends.inspection.interpreted import InterpretedProgram, Trace
from edge_cts.backends.xnnpack_partitions import Partition, capture_partitions, op_set_of
from edge_cts.conformance.case import Case
from edge_cts.conformance.diagnosis.lowerings import Agreement, LoweringFinding
from edge_cts.conformance.errors import first_line
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.adapters import arithmetic_of
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reports.records import Verdict


class BuilderRaised(Exception):
    def __init__(self, builder: Builder, error: Exception) -> None:
        super().__init__(f"{builder} raised {first_line(error)}")
        self.builder = builder


@dataclass(frozen=True)
class Captured:
    lowered: pipeline.Lowered
    edge: ExportedProgram
    partitions: Mapping[bytes, Partition]
    working: torch.dtype

    @property
    def op_types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(op.type for partition in self.partitions.values() for op in partition.graph.ops))


def interpret_together(cases: Sequence[Case], backend: Backend, precision: str, seed: int) -> list[LoweringFinding]:
    """Several cases become one program, so only agreement says something about each."""
    if op_set_of(backend) is None:
        return [_undetermined(f"{type(backend).__name__} emits neither XNNPACK's nor QNN's ops")] * len(cases)
    try:
        captured = capture(cases, backend, precision, seed)
    except BuilderRaised as error:
        return [LoweringFinding(Agreement.RAISED, str(error), error.builder)] * len(cases)
    except Exception as error:
        return [_undetermined(f"there is no graph to read, and no builder raised: {first_line(error)}")] * len(cases)
    return examine(captured)


def capture(cases: Sequence[Case], backend: Backend, precision: str, seed: int) -> Captured:
    with capture_partitions(backend) as seen:
        try:
            lowered = pipeline.lower(cases, backend, precision, seed)
        except Exception as error:
            if call := seen.raised(error):
                raise BuilderRaised(call.builder, call.error or error) from error
            raise
    if seen.edge is None:
        raise NotInterpretable(f"{type(backend).__name__} lowers without calling its to_edge()")
    return Captured(lowered, seen.edge, seen.partitions(lowered.program), arithmetic_of(backend, precision).working)


def examine(captured: Captured) -> list[LoweringFinding]:
    """A finding for each case."""
    if not captured.partitions:
        return [_undetermined("nothing was delegated")] * len(captured.lowered.parts)
    findings = _judge(captured, half=False)
    if captured.working is torch.float16 and any(each.op_set == "qnn" for each in captured.partitions.values()):
        # The HTP runs float32 tensors in float16, but may fuse ops. If that decides, nobody can be cleared or accused.
        findings = [
            _undetermined(f"right in float32, but not if each op rounds to float16: {rounded.detail}")
            if finding.status is Agreement.AGREES and rounded.status is Agreement.DIFFERS
            else finding
            for finding, rounded in zip(findings, _judge(captured, half=True), strict=True)
        ]
    if any(finding.status is Agreement.DIFFERS for finding in findings):
        fault = _audit(captured)
        findings = [_charged(each, fault) if each.status is Agreement.DIFFERS else each for each in findings]
    return [dataclasses.replace(finding, op_types=captured.op_types) for finding in findings]


def _judge(captured: Captured, half: bool) -> list[LoweringFinding]:
    lowered = captured.lowered
    try:
        results = pipeline.call_program(InterpretedProgram(captured.edge, captured.partitions, half), lowered.calls)
    except InvalidGraph as error:
        return [LoweringFinding(Agreement.DIFFERS, f"the emitted graph is invalid: {error}")] * len(lowered.parts)
    except NotInterpretable as error:
        return [_undetermined(str(error))] * len(lowered.parts)
    except Exception as error:
        return [_undetermined(f"the program could not be interpreted: {first_line(error)}")] * len(lowered.parts)
    findings = []
    for part in lowered.parts:
        # The quantize/dequantize graph is what a lowering must keep, however poor it is.
        outcome = pipeline.conclude(
            lowered, dataclasses.replace(part, quantizer_fault=None, accuracy=None, declined=""), results
        )
        if outcome.verdict is Verdict.WRONG_RESULT:
            findings.append(LoweringFinding(Agreement.DIFFERS, outcome.detail.partition("\n")[0]))
        elif outcome.verdict is Verdict.INVALID:
            findings.append(_undetermined(outcome.detail))
        else:
            findings.append(LoweringFinding(Agreement.AGREES, "interpreted, the emitted graph is within bounds"))
    return findings


def _audit(captured: Captured) -> Fault | None:
    faults: list[Fault | None] = []
    last: list[Trace] = []

    def watch(trace: Trace) -> None:
        last[:] = [trace]
        if not any(faults):
            faults.append(first_fault(trace, captured.working, invalid=False))

    program = InterpretedProgram(captured.edge, captured.partitions, watch=watch)
    try:
        pipeline.call_program(program, captured.lowered.calls)
    except InvalidGraph:
        faults.append(first_fault(last[0], captured.working, invalid=True))
    return next(filter(None, faults), None)


def _charged(finding: LoweringFinding, fault: Fault | None) -> LoweringFinding:
    if fault is None:
        cleared = "No builder departs from the graph that it was given, so the fault lies before or around them."
        return dataclasses.replace(finding, detail=f"{finding.detail}\n{cleared}")
    step = fault.step
    emitted = ", ".join(op.type for op in step.ops)
    headline = f"{step.builder} emits {emitted} for '{step.node.name}': {fault.detail or finding.detail}"
    lines = [headline, *([f"In the end, {finding.detail}"] if fault.detail else []), *map(str, step.ops)]
    return LoweringFinding(Agreement.DIFFERS, "\n".join(lines), step.builder)


def _undetermined(detail: str) -> LoweringFinding:
    return LoweringFinding(Agreement.UNDETERMINED, detail)
