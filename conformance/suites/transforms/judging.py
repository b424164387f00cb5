"""Gives the verdict on one implementation and one case."""

import copy
from collections.abc import Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from edge_cts.conformance.errors import first_line
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.transforms import implementations
from edge_cts.conformance.suites.transforms.cases import TransformCase
from edge_cts.conformance.suites.transforms.implementations import Step
from edge_cts.conformance.suites.transforms.progress import layout_copies, work_left
from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.equivalence import Behaviour, Comparison, compare, run_as_declared
from edge_cts.reference.judging.expected import Value
from edge_cts.reference.judging.rules import expect
from edge_cts.reference.programs.queries import operators
from edge_cts.reference.transforms.memory import owner
from edge_cts.reference.transforms.nodes import is_tensor
from edge_cts.reports.records import Verdict

_STATE_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def check(case: TransformCase, implementation: str) -> Outcome:
    transformation, model = case.transformation, case.case.model(0)
    program = implementations.exported(case, model)
    ops = operators(program.graph_module)
    stages.enter(Stage.LOWER, ops=ops)
    loaded = implementations.load(transformation, implementation)
    if loaded is None:
        return Outcome(Verdict.DECLINED, f"there is no {transformation.real} to check", ops)
    stages.enter(Stage.PREPARE)
    steps = implementations.steps(case, model, program, loaded)

    stages.enter(Stage.JUDGE)
    if not steps:
        return Outcome(Verdict.DECLINED, "the pass never ran, since nothing was delegated", ops)
    done = copies = 0
    for step in steps:
        try:
            after = step.after()
        except Exception as error:
            # Between two passes of a pipeline, that may be a gap in how the suite reads their metadata.
            verdict = Verdict.INVALID if isinstance(loaded, type) else Verdict.WRONG_RESULT
            return Outcome(verdict, f"the transformed graph does not run: {first_line(error)}", ops)
        found = _as_an_operator(step, after) if transformation.family else _as_a_graph(step, after)
        if found.status != "same":
            return Outcome(Verdict.WRONG_RESULT if found.status == "changed" else Verdict.INVALID, found.detail, ops)
        done += work_left(transformation, step.before) - work_left(transformation, after)
        copies += layout_copies(after) - layout_copies(step.before)

    shortfall = ""
    if done < case.sites:
        shortfall = f"transformed {max(done, 0)} of the {case.sites} places that the reference does"
    elif case.copies is not None and copies > case.copies:
        shortfall = f"added {copies} layout copies, where {case.copies} are enough"
    return Outcome(Verdict.DECLINED if shortfall else Verdict.PASS, shortfall, ops, metrics={"sites": float(done)})


def _as_an_operator(step: Step, after: ExportedProgram) -> Comparison:
    """A decomposition is held to its operator's own bound in float32. In float64, cancellation would go unseen."""

    def results(program: ExportedProgram) -> list[list[Value]]:
        return [[Value.of(output) for output in _outputs(program, inputs)] for inputs in step.calls]

    faults = judge(expect(step.before, step.calls, results(step.before), [], Arithmetic()), results(after)).faults
    return Comparison("changed", faults[0]) if faults else Comparison("same")


def _as_a_graph(step: Step, after: ExportedProgram) -> Comparison:
    before = step.before
    if _outputs_with_own_memory(after) < _outputs_with_own_memory(before):
        return Comparison("changed", "an output has become an input, a constant or another output")
    expected = Behaviour(before, step.calls)
    try:
        got = Behaviour(after, step.calls)
    except RuntimeError as error:  # on another size of a dynamic dimension
        return Comparison("changed", f"the transformed graph does not run: {first_line(error)}")
    got.quantizers = expected.quantizers  # Each case can be transformed exactly, so quantizing elsewhere is no excuse.
    found = compare(expected, got)
    if found.status != "same" or not any(spec.kind in _STATE_UPDATES for spec in before.graph_signature.output_specs):
        return found
    found = compare(*(Behaviour(_after_one_call(each, step.calls[0]), step.calls) for each in (before, after)))
    return Comparison(found.status, found.detail and f"once the state is updated, {found.detail}")


def _outputs(program: ExportedProgram, inputs: Sequence[Any]) -> Any:
    return run_as_declared(program, inputs)[program.graph.output_node()]


def _outputs_with_own_memory(program: ExportedProgram) -> int:
    owners = {owner(node) for node in program.graph.output_node().all_input_nodes if is_tensor(node)}
    return sum(node.op == "call_function" for node in owners)


def _after_one_call(program: ExportedProgram, inputs: Sequence[Any]) -> ExportedProgram:
    outputs = zip(program.graph_signature.output_specs, _outputs(program, inputs), strict=True)
    updated = {str(spec.target): value for spec, value in outputs if spec.kind in _STATE_UPDATES}
    later = copy.copy(program)
    later._state_dict, later._constants = {**program.state_dict, **updated}, {**program.constants, **updated}
    return later
