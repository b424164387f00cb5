"""The one way through: export, quantize, lower, run, judge. Each step here runs in a child process.

`lower` takes one case, or several that become the independent parts of one module.
"""

import dataclasses
import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend, Node, Program, Runnable
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.checks import Outcome
from edge_cts.conformance.harness import delegation, stages
from edge_cts.conformance.harness.adapters import arithmetic_of, chosen_adapter
from edge_cts.conformance.harness.preparation import Prepared, fresh, prepare
from edge_cts.conformance.harness.quantized_run import QuantizedRun, run_quantized
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.operands import with_arity
from edge_cts.reference.graphs import module_path
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expectation, Results, Value
from edge_cts.reference.judging.quantized import SQNR_FLOOR_DB, expect_quantized
from edge_cts.reference.precision import is_quantized
from edge_cts.reports.records import Verdict

_SHOWN_FAULTS = 4


@dataclass(frozen=True)
class Part:
    """One case's share of a program, and what is expected of it."""

    id: str
    ops: list[str]
    nodes: list[Node]
    inputs: range  # positions among the program's flat inputs
    outputs: range
    expectation: Expectation
    declined: str = ""  # why a right result is no pass
    must_run: bool = True
    quantizer_fault: str = ""
    stateful: bool = False  # its calls update buffers or parameters

    @property
    def delegated(self) -> float:
        return sum(node.delegated for node in self.nodes) / max(len(self.nodes), 1)

    def outcome(self, verdict: Verdict, detail: str = "", **fields: Any) -> Outcome:
        return Outcome(verdict, detail, self.ops, self.delegated, **fields)


@dataclass(frozen=True)
class Lowered:
    program: Program
    calls: list[list[Any]] = field(repr=False)  # the flat inputs of each call
    parts: list[Part]
    seconds: float = 0.0  # that the backend took to lower it


def lower(cases: Sequence[Case], backend: Backend, precision: str, seed: int) -> Lowered:
    stages.enter(Stage.PREPARE)
    prepared, subjects = [], []
    for case in cases:
        stages.enter(Stage.PREPARE, case=case.id)
        prepared.append(prepare(case, backend, precision, seed))
        subjects.append(delegation.subject_of(prepared[-1]))
    model = prepared[0].model if len(cases) == 1 else _packed([each.model for each in prepared])

    stages.enter(Stage.LOWER, ops=prepared[0].ops)
    started = time.perf_counter()
    with backend.with_settings(model.settings):
        program = backend.lower(model.module, fresh(model.inputs[0]), model.dynamic_shapes, precision)
    seconds = time.perf_counter() - started
    if is_quantized(precision) and program.quantized is None:
        raise TypeError(f"at {precision}, lower() must give its quantize/dequantize graph as Program.quantized")
    stages.enter(Stage.JUDGE)

    inputs = _ranges([len(tree_leaves(each.model.inputs[0])) for each in prepared])
    outputs = _ranges([len(e.expectation.calls[0]) - len(e.expectation.updated_inputs) for e in prepared])
    quantized = program.quantized and run_quantized(program.quantized, model, arithmetic_of(backend, precision))
    parts = []
    for index, (each, subject) in enumerate(zip(prepared, subjects, strict=True)):
        prefix = "" if len(cases) == 1 else f"parts.{index}."
        # A node of unknown origin counts against every part.
        nodes = [n for n in program.nodes if n.module is None or f"{n.module}.".startswith(prefix)]
        nodes = [n for n in nodes if n.module is not None or not prefix or not n.delegated]
        spans = inputs[index], outputs[index]
        part = Part(each.case.id, each.ops, nodes, *spans, each.expectation, stateful=bool(each.updated_state))
        part = _with_delegation(part, each, subject) if backend.delegates else part
        part = _with_quantization(part, each, subject, quantized, prefix, precision) if quantized else part
        parts.append(_with_doubt(part, each.untried))
    calls = [tree_leaves(inputs) for inputs in model.inputs]
    return Lowered(dataclasses.replace(program, quantized=None), calls, parts, seconds)


def execute(lowered: Lowered, backend: Backend) -> Results:
    stages.enter(Stage.LOAD)
    runnable = backend.load(lowered.program)
    stages.enter(Stage.RUN)
    return call_program(runnable, lowered.calls)


def call_program(runnable: Runnable, calls: Sequence[Sequence[Any]]) -> Results:
    with torch.no_grad():
        return [[Value.of(value) for value in (*tree_leaves(runnable(*inputs)), *inputs)] for inputs in fresh(calls)]


def conclude(lowered: Lowered, part: Part, results: Results) -> Outcome:
    """Judge one part of a program by what the program gave."""
    judgement = judge(part.expectation, _share(part, results, len(lowered.calls[0]), len(lowered.parts) == 1))
    faults = judgement.faults or _overwritten_inputs(lowered, part, results)
    metrics = part.expectation.metrics | judgement.metrics
    if part.quantizer_fault:
        return part.outcome(Verdict.WRONG_RESULT, part.quantizer_fault, blame="quantizer", metrics=metrics)
    if faults:
        return part.outcome(Verdict.WRONG_RESULT, "\n".join(faults[:_SHOWN_FAULTS]), metrics=metrics)
    if part.declined:
        return part.outcome(Verdict.DECLINED, part.declined, metrics=metrics)
    if part.expectation.doubt:
        return part.outcome(Verdict.INVALID, part.expectation.doubt, metrics=metrics)
    return part.outcome(Verdict.PASS, metrics=metrics)


def run_here(case: Case, backend: Backend | str, precision: str = "fp32", seed: int = 0) -> Outcome:
    """The whole pipeline, for a caller that is in a child process already. What a stage raises is left to it."""
    chosen = chosen_adapter(backend) if isinstance(backend, str) else backend
    lowered = lower([case], chosen, precision, seed)
    (part,) = lowered.parts
    if not part.must_run:
        return part.outcome(Verdict.DECLINED, part.declined)
    results = execute(lowered, chosen)
    stages.enter(Stage.JUDGE)
    return conclude(lowered, part, results)


class _Pack(torch.nn.Module):
    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList(model.module for model in models)
        self.spans = _ranges([len(model.inputs[0]) for model in models])

    def forward(self, *inputs: Any) -> list[Any]:
        return [part(*inputs[span.start : span.stop]) for part, span in zip(self.parts, self.spans, strict=True)]


def _packed(models: Sequence[Model]) -> Model:
    calls = [tuple(itertools.chain(*inputs)) for inputs in zip(*(model.inputs for model in models), strict=True)]
    shapes = [
        {axis: torch.export.Dim(f"{dim.__name__}_{index}", min=dim.min, max=dim.max) for axis, dim in dims.items()}
        for index, model in enumerate(models)
        for dims in model.dynamic_shapes or [{}] * len(model.inputs[0])
    ]
    return Model(with_arity(_Pack, len(calls[0]))(models).eval(), calls, tuple(shapes) if any(shapes) else None)


def _ranges(lengths: Sequence[int]) -> list[range]:
    return [range(start, stop) for start, stop in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def _share(part: Part, results: Results, input_count: int, alone: bool) -> Results:
    """A part's outputs and updated inputs. Alone, it has all the outputs, however many came."""
    shares = []
    for values in results:
        outputs, inputs = values[: len(values) - input_count], values[len(values) - input_count :]
        own = outputs if alone else outputs[part.outputs.start : part.outputs.stop]
        shares.append([*own, *(inputs[part.inputs[position]] for position in part.expectation.updated_inputs)])
    return shares


def _overwritten_inputs(lowered: Lowered, part: Part, results: Results) -> list[str]:
    return [
        f"call {call}: input {position} was changed, though the model does not write to it"
        for call, (inputs, values) in enumerate(zip(lowered.calls, results, strict=True), 1)
        for position, flat in enumerate(part.inputs)
        if position not in part.expectation.updated_inputs
        and Value.of(inputs[flat]).array.tobytes() != values[flat - len(inputs)].array.tobytes()
    ]


def _with_doubt(part: Part, doubt: str) -> Part:
    doubts = "; ".join(filter(None, (part.expectation.doubt, doubt)))
    return dataclasses.replace(part, expectation=dataclasses.replace(part.expectation, doubt=doubts))


def _with_delegation(part: Part, prepared: Prepared, subject: Sequence[str]) -> Part:
    whole_model = "model" in prepared.case.tags
    if not part.delegated:
        return dataclasses.replace(part, declined="nothing was delegated", must_run=whole_model)
    outside = [] if whole_model else delegation.left_outside(subject, part.nodes)
    return dataclasses.replace(part, declined=f"not delegated: {', '.join(outside)}") if outside else part


def _with_quantization(
    part: Part, prepared: Prepared, subject: Sequence[str], run: QuantizedRun, prefix: str, precision: str
) -> Part:
    graph, updated_state = run.graph, run.updated_state
    returned = tree_leaves(graph.output_node().args[0])
    own = [*returned[part.outputs.start : part.outputs.stop], *[None] * len(part.expectation.updated_inputs)]
    input_count = len(run.results[0]) - len(returned)
    share, *nudged = (_share(part, results, input_count, alone=False) for results in (run.results, *run.nudged))
    expectation = expect_quantized(own, share, part.expectation, nudged)

    whole_model = "model" in prepared.case.tags
    in_float = delegation.left_in_float(subject, [n for n in graph.nodes if f"{module_path(n)}.".startswith(prefix)])
    nothing_quantized = len(in_float) == len(subject)
    declined = f"not quantized: {', '.join(in_float)}" if nothing_quantized or (in_float and not whole_model) else ""
    sqnr, floor, fault = expectation.metrics.get("sqnr_db", math.inf), SQNR_FLOOR_DB[precision], ""
    if lost := [name for name in prepared.updated_state if prefix + name not in updated_state]:
        fault = f"the model updates {', '.join(lost)}, and its quantized graph no longer does"
    elif sqnr < floor and not whole_model:
        fault = f"the quantized graph has an SQNR of {sqnr:.1f} dB against float; the floor is {floor:.0f} dB"
    must_run = part.must_run or bool(fault)
    return dataclasses.replace(
        part, expectation=expectation, declined=part.declined or declined, quantizer_fault=fault, must_run=must_run
    )
