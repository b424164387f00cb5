"""Tells a wrong lowering from a wrong kernel, by interpreting the graphs that the delegates were really given.

It lowers with the adapter, so it belongs in a child process.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import torch
from torch.export import ExportedProgram

from edge_cts.backends.base import Backend
from edge_cts.backends.builder_audit import Fault, first_fault
from edge_cts.backends.builders import Builder
from edge_cts.backends.interpreted import InterpretedProgram, Trace
from edge_cts.backends.partitions import Partition, capture_partitions, op_set_of
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import first_line
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.adapters import arithmetic_of
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reports.records import Verdict

__all__ = ["Agreement", "LoweringFinding", "interpret_delegates"]

# Ops that a lowering puts around the one that does the work.
_GLUE = {
    "Cast",
    "Convert",
    "Copy",
    "Dequantize",
    "Quantize",
    "Reshape",
    "StaticReshape",
    "StaticTranspose",
    "Transpose",
}


class Agreement(StrEnum):
    AGREES = "agrees"  # interpreted, the program is within the case's bounds: a real failure lies after the lowering
    DIFFERS = "differs"  # it is outside them, or its graph breaks a rule of the library
    RAISED = "raised"  # a builder raised
    UNDETERMINED = "undetermined"


@dataclass(frozen=True)
class LoweringFinding:
    status: Agreement
    detail: str = ""
    # Whose ops first go wrong. None if each builder is true to the graph that it was given, which was wrong already.
    builder: Builder | None = None
    op_types: tuple[str, ...] = ()  # that were emitted, in order of first use

    @property
    def kernels(self) -> tuple[str, ...]:
        """The op types that may be at fault if only the real run differs. Reduce the model to leave just one."""
        return tuple(op for op in self.op_types if op not in _GLUE) or self.op_types


@dataclass(frozen=True)
class Captured:
    lowered: pipeline.Lowered
    edge: ExportedProgram
    partitions: Mapping[bytes, Partition]
    working: torch.dtype

    @property
    def op_types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(op.type for partition in self.partitions.values() for op in partition.graph.ops))


def interpret_delegates(case: Case, backend: Backend, precision: str, seed: int) -> LoweringFinding:
    """Lower the case, run it with each delegate interpreted, and judge the results by the case's own bounds."""
    captured = capture([case], backend, precision, seed)
    return captured if isinstance(captured, LoweringFinding) else examine(captured)[0]


def capture(cases: Sequence[Case], backend: Backend, precision: str, seed: int) -> Captured | LoweringFinding:
    """Several cases become one program. It gives a finding if there is no program to interpret."""
    if op_set_of(backend) is None:
        return _undetermined(f"{type(backend).__name__} emits neither XNNPACK's nor QNN's ops")
    with capture_partitions(backend) as seen:
        try:
            lowered = pipeline.lower(cases, backend, precision, seed)
        except Exception as error:
            if builder := seen.raised(error):
                raised = next(call.error for call in seen.calls if call.error and call.builder == builder)
                return LoweringFinding(Agreement.RAISED, f"{builder} raised {first_line(raised)}", builder)
            return _undetermined(f"no program was made, and no builder raised: {first_line(error)}")
    try:
        partitions = seen.partitions(lowered.program)
    except (NotInterpretable, InvalidGraph) as error:
        return _undetermined(str(error))
    if seen.edge is None or not partitions:
        return _undetermined("nothing was delegated")
    return Captured(lowered, seen.edge, partitions, arithmetic_of(backend, precision).working)


def examine(captured: Captured) -> list[LoweringFinding]:
    """A finding for each case."""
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
        outcome = pipeline.conclude(lowered, dataclasses.replace(part, quantizer_fault="", declined=""), results)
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
