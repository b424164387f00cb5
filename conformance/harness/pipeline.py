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

from edge_cts.backends.base import Backend, GraphCannotRun, Program, Runnable
from edge_cts.conformance.case import Case, Model, Usage, copy_of
from edge_cts.conformance.harness import delegation, stages
from edge_cts.conformance.harness.adapters import adapter_named, arithmetic_of
from edge_cts.conformance.harness.calling import Neighbour, call_as_used, on_threads
from edge_cts.conformance.harness.declared_limits import BeyondLimits
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.parts import Part, with_delegation, with_proof, with_quantization
from edge_cts.conformance.harness.preparation import Prepared, at_precision, call_module, prepare
from edge_cts.conformance.harness.programs.standing_in import ProgramCase, StandIn
from edge_cts.conformance.harness.quantized_run import run_quantized
from edge_cts.conformance.harness.undefined_state import undefined_reads
from edge_cts.conformance.operands import with_arity
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.distribution import REFERENCE_RUNS, Distribution
from edge_cts.reference.judging.expected import Results, Value
from edge_cts.reference.judging.faults import Fault, FaultKind
from edge_cts.reference.judging.likeness import Likeness, likeness
from edge_cts.reference.programs.running import cloned
from edge_cts.reports.failures import Failure, Stage
from edge_cts.reports.records import Verdict

_SHOWN_FAULTS = 4
_OF_A_GIVEN_PROGRAM = (
    "The program may have been made from other weights, or without a setting that the model needs. "
    "Without --program, the backend is checked on this very model."
)


@dataclass(frozen=True)
class Lowered:
    program: Program
    calls: list[list[Any]] = field(repr=False)  # the flat inputs of each call
    parts: list[Part]
    seconds: float = 0.0  # that the backend took to lower it
    prompt_tokens: int = 0  # the model's
    usage: Usage = field(default_factory=Usage)
    neighbour: Neighbour | None = field(default=None, repr=False)


def lower(cases: Sequence[Case], backend: Backend, precision: str, seed: int) -> Lowered:
    """A case that is beyond the backend's limits has its part too, but the backend never sees it."""
    given, prepared, subjects, beyond = None, [], [], {}
    for position, case in enumerate(cases):
        stages.enter(Stage.PREPARE, case=case.id)
        try:
            given = StandIn(case, backend, precision, seed) if isinstance(case, ProgramCase) else None
            prepared.append(given.prepared if given else prepare(case, backend, precision, seed, backend.limits))
            subjects.append(delegation.subject_of(prepared[-1]))
        except BeyondLimits as error:
            beyond[position] = Part.left_unlowered(case.id, error.outcome)
    if not prepared:
        return Lowered(Program("none", {}, []), [[]], list(beyond.values()))
    lowered = _lower_prepared(prepared, subjects, given, backend, precision, seed)
    within = iter(lowered.parts)
    return dataclasses.replace(lowered, parts=[beyond.get(position) or next(within) for position in range(len(cases))])


def _lower_prepared(
    prepared: Sequence[Prepared],
    subjects: Sequence[Sequence[str]],
    given: StandIn | None,
    backend: Backend,
    precision: str,
    seed: int,
) -> Lowered:
    model = prepared[0].model if len(prepared) == 1 else _packed([each.model for each in prepared])

    program, seconds = (given.program, 0.0) if given else _lowered_by(backend, model, precision, prepared[0].ops)
    neighbour = _neighbour(prepared[0], program, backend, precision, seed) if model.usage.neighbours else None
    row = backend.precision_row(precision)
    stages.enter(Stage.JUDGE)

    inputs = _ranges([len(tree_leaves(each.model.inputs[0])) for each in prepared])
    outputs = _ranges([len(e.expectation.calls[0]) - len(e.expectation.updated_inputs) for e in prepared])
    updated = [span[at] for each, span in zip(prepared, inputs, strict=True) for at in each.expectation.updated_inputs]
    calls = [tree_leaves(inputs) for inputs in model.inputs]
    quantized, broken = None, None
    try:
        if program.quantized:
            quantized = run_quantized(program.quantized, model, updated, arithmetic_of(backend, precision))
    except GraphCannotRun as error:
        broken = Outcome(Verdict.LOWERING_ERROR, str(error), failure=Verdict.LOWERING_ERROR.plain_failure(str(error)))
    parts = []
    for index, (each, subject) in enumerate(zip(prepared, subjects, strict=True)):
        prefix = "" if len(prepared) == 1 else f"parts.{index}."
        # A node of unknown origin counts against every part.
        nodes = [n for n in program.nodes if n.module is None or f"{n.module}.".startswith(prefix)]
        nodes = [n for n in nodes if n.module is not None or not prefix or not n.delegated]
        spans = inputs[index], outputs[index]
        part = Part(each.case.id, each.ops, nodes, *spans, each.expectation, stateful=bool(each.updated_state))
        part = dataclasses.replace(part, state_fault=undefined_reads(each.model, program.undefined_state))
        part = with_delegation(part, each, subject) if backend.delegates else part
        part = with_quantization(part, each, subject, quantized, prefix, calls[0], row) if quantized else part
        part = with_proof(part, each, row)
        if "distribution" in each.case.tags and part.must_run:
            part = dataclasses.replace(part, distribution=_distribution(each.model, seed))
        if given:
            part, flow = given.judged(part)
            program = dataclasses.replace(program, flow=flow)
        parts.append(dataclasses.replace(part, quantizer_fault=broken, must_run=True) if broken else part)
    program = dataclasses.replace(program, quantized=None)
    return Lowered(program, calls, parts, seconds, model.prompt_tokens, model.usage, neighbour)


def _neighbour(own: Prepared, program: Program, backend: Backend, precision: str, seed: int) -> Neighbour:
    """The case as the next seed draws it, which has the same graph and shapes."""
    stages.enter(Stage.PREPARE)
    model = at_precision(own.case.model(seed + 1), backend, precision)
    if model.usage.neighbours == "other":
        program, _ = _lowered_by(backend, model, precision, own.ops)
    return Neighbour(dataclasses.replace(program, quantized=None), [tree_leaves(inputs) for inputs in model.inputs])


def _distribution(model: Model, seed: int) -> Distribution:
    torch.manual_seed(seed)
    modules = (copy_of(model.module) for _ in range(REFERENCE_RUNS))
    return Distribution.of([[call_module(module, inputs) for inputs in cloned(model.inputs)] for module in modules])


def _lowered_by(backend: Backend, model: Model, precision: str, ops: list[str]) -> tuple[Program, float]:
    """With the seconds that it took."""
    stages.enter(Stage.LOWER, ops=ops, flow=model.recipe.flow)
    started = time.perf_counter()
    try:
        with backend.with_settings(model.settings, model.recipe):
            program = backend.lower(model.module, cloned(model.inputs[0]), model.dynamic_shapes, precision)
    except GraphCannotRun as error:
        stages.note(blame="quantizer")
        raise error.__cause__ or error from None
    seconds = time.perf_counter() - started
    if backend.precision_row(precision).quantized and program.quantized is None:
        raise TypeError(f"at {precision}, lower() must give its quantize/dequantize graph as Program.quantized")
    return program, seconds


def execute(lowered: Lowered, backend: Backend) -> Results:
    def load(program: Program) -> Runnable:
        stages.enter(Stage.LOAD)
        runnable = backend.load(program)
        stages.enter(Stage.RUN)
        return runnable

    stages.enter(Stage.LOAD)
    with on_threads(backend, lowered.usage.threads):
        return call_as_used(load, lowered.program, lowered.calls, lowered.usage, lowered.neighbour, refusal=Exception)


def conclude(lowered: Lowered, part: Part, results: Results) -> Outcome:
    """Judge one part of a program by what the program gave."""
    own = _share(part, results, len(lowered.calls[0]), len(lowered.parts) == 1)
    judgement = judge(part.expectation, own)
    faults, metrics = judgement.faults or _overwritten_inputs(lowered, part, results), judgement.metrics
    faults = faults or (part.distribution.faults(own) if part.distribution else [])
    faults = [fault] if (fault := part.state_fault or part.weights.fault) else faults
    alike = _likeness(part, own) if part.by_accuracy and not faults else Likeness()
    if part.by_accuracy:
        metrics = {name: value for name, value in metrics.items() if name != "bound_used"}  # it has no bounds
    if part.accuracy and (sqnr := part.accuracy.sqnr_db(own)) < math.inf:
        metrics = {"sqnr_db": sqnr, **metrics}
    if found := part.quantizer_fault:
        return part.outcome(found.verdict, found.detail, blame="quantizer", metrics=metrics, failure=found.failure)
    if faults:
        detail = "\n".join(map(str, faults[:_SHOWN_FAULTS]))
        detail += f"\n{_OF_A_GIVEN_PROGRAM}" if part.is_given and not part.weights.fault else ""
        return part.outcome(Verdict.WRONG_RESULT, detail, metrics=metrics, failure=Failure.of(faults[0]))
    if part.accuracy and (ruin := part.accuracy.ruin(own) or alike.fault):
        blame = None if part.accuracy.graph_is_healthy else "quantizer"
        return part.outcome(Verdict.WRONG_RESULT, str(ruin), blame=blame, metrics=metrics, failure=Failure.of(ruin))
    if part.declined:
        return part.outcome(Verdict.DECLINED, part.declined, metrics=metrics)
    if doubt := part.unproven or alike.doubt or _doubt(part, judgement.far, own):
        return part.outcome(Verdict.INVALID, doubt, metrics=metrics)
    return part.outcome(Verdict.PASS, metrics=metrics)


def run_here(case: Case, backend: Backend | str, precision: str = "fp32", seed: int = 0) -> Outcome:
    """The whole pipeline, for a caller that is in a child process already. What a stage raises is left to it."""
    chosen = adapter_named(backend) if isinstance(backend, str) else backend
    lowered = lower([case], chosen, precision, seed)
    (part,) = lowered.parts
    if not part.must_run:
        return part.unrun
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


def _likeness(part: Part, results: Results) -> Likeness:
    """A requirement that is met on the user's own data says more."""
    assert part.accuracy is not None
    return Likeness() if part.accuracy.requirement_met else likeness(part.expectation, results, part.weights.all_own)


def _doubt(part: Part, far: Sequence[int], results: Results) -> str:
    """Why results that are within their limits are no pass."""
    expectation, accuracy = part.expectation, part.accuracy

    def vouched(position: int) -> bool:
        return accuracy is not None and accuracy.vouches_for(position, expectation, results)

    if names := [expectation.name(position) for position in far if not vouched(position)]:
        return f"{names[0]} is far from the reference, but too ill-conditioned to tell a fault from rounding"
    loose = (position for position, rule in enumerate(expectation.calls[0]) if rule.loose)
    settled = part.right_in_pieces or (accuracy and accuracy.of_pieces and all(map(vouched, loose)))
    return "" if settled else expectation.loose


def _overwritten_inputs(lowered: Lowered, part: Part, results: Results) -> list[Fault]:
    message = "call {}: input {} was changed, though the model does not write to it"
    return [
        Fault(FaultKind.OVERWRITES, message.format(call, position), call)
        for call, (inputs, values) in enumerate(zip(lowered.calls, results, strict=True), 1)
        for position, flat in enumerate(part.inputs)
        if position not in part.expectation.updated_inputs
        and Value.of(inputs[flat]).array.tobytes() != values[flat - len(inputs)].array.tobytes()
    ]
