"""A pass keeps the results of the graph that it is given. No kernel is involved: graphs are interpreted.

Each pass is one row in suites/transforms/, with its cases, and its reference or invariant.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from parameterized import parameterized
from torch.export import ExportedProgram

from edge_cts.backends.inspection.pass_inspector import passes_of
from edge_cts.conformance.case import Model
from edge_cts.conformance.diagnosis.passes import PassStep, installed_passes, trace_passes
from edge_cts.conformance.diagnosis.rewrites import Rewrite, by_function, in_lowering, on_the_real_graphs, spelled_out
from edge_cts.conformance.errors import first_line
from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.harness.checks.rules import check
from edge_cts.conformance.harness.preparation import at_precision
from edge_cts.conformance.suites.transforms import (
    CASES,
    COVERAGE_ROWS,
    INSTALLED,
    PIPELINE_ROWS,
    PIPELINES,
    REFERENCE_ROWS,
    REFERENCES,
    SHARED_ROWS,
)
from edge_cts.conformance.suites.transforms.progress import layout_copies
from edge_cts.conformance.suites.transforms.rows import PassCase, Pipeline, Reference
from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.judging.equivalence import Behaviour
from edge_cts.reference.judging.expected import Results, Value
from edge_cts.reference.judging.rules import expect
from edge_cts.reference.programs.queries import is_mutating, operators
from edge_cts.reference.programs.running import cloned, node_values
from edge_cts.reports.records import Verdict


@parameterized.expand(REFERENCE_ROWS)
@check("--transforms")
def test_a_transformation_keeps_results_and_makes_progress(case: PassCase, passes: Any, context: Context) -> None:
    """The reference, the real pass and yours are held to the same cases. Doing nothing is right, but earns no pass."""
    name, reference, model = case.real.name, case.real.reference, context.model(case.case)
    assert reference
    program = _functional(model, case.decomposed)
    context.note(operators(program.graph_module))
    with context.under_test():
        implementation = passes_of(context.backend).find(name) if passes is INSTALLED else _entry(passes, name)
    context.decline_if(implementation is None and f"there is no {name} to check")

    if in_pipeline := isinstance(implementation, type):
        rewrites = _in_place_of_the_real_pass(context, case, reference, implementation, program, model)
    else:
        rewrites = [by_function(context, implementation, program, model)]
    context.decline_if(not rewrites and "the pass never ran, since nothing was delegated")

    done = copies = 0
    for rewrite in rewrites:
        try:
            before, after = rewrite.before, rewrite.after()
        except Exception as error:
            # Between two passes of a pipeline, that may be a gap in how the inspector reads their metadata.
            verdict = Verdict.INVALID if in_pipeline else Verdict.WRONG_RESULT
            context.conclude(verdict, f"the transformed graph does not run: {first_line(error)}")
        assert_results_kept = _assert_as_exact_as_the_operator if reference.as_operator else _assert_same_graph
        assert_results_kept(context, before, after, rewrite.calls)
        done += reference.work_left(before) - reference.work_left(after)
        copies += layout_copies(after) - layout_copies(before)

    context.metrics["sites"] = float(done)
    context.decline_if(
        done < case.sites and f"transformed {max(done, 0)} of the {case.sites} places that the reference does"
    )
    if case.copies is not None:
        context.decline_if(copies > case.copies and f"added {copies} layout copies, where {case.copies} are enough")


@parameterized.expand(PIPELINE_ROWS)
@check(implementations={"pipeline": INSTALLED}, takes_yours=False)
def test_a_pass_of_a_real_pipeline_keeps_results(case: PassCase, _: Any, context: Context) -> None:
    """The pass is watched as the adapter lowers. It gets credit only where it was seen at work."""
    _watch(context, case, case.real.name)


@parameterized.expand(SHARED_ROWS)
@check("--transforms")
def test_a_transformation_does_the_work_of_the_real_pass(case: PassCase, passes: Any, context: Context) -> None:
    """The reference, or yours, gets the graphs that the real pass gets as the adapter lowers the pass's own case."""
    name, reference, inspector = case.real.name, case.real.reference, passes_of(context.backend)
    assert reference
    with context.under_test():
        implementation = _entry(passes, name)
    context.decline_if(implementation is None and f"there is no {name} to check")
    if isinstance(implementation, type):
        with inspector.replacing(name, implementation):
            return _watch(context, case, implementation.__name__)

    model = at_precision(context.model(case.case), context.backend, context.precision)
    with _reaching_the_pass(context, case):
        rewrites = on_the_real_graphs(context, implementation, name, model, case.real.runs_again)
    context.decline_if(not rewrites and f"{name} did not run: nothing was delegated, or there is no such pass")
    done = 0
    for rewrite in rewrites:
        try:
            before, after = rewrite.before, rewrite.after()
        except Exception as error:
            context.conclude(Verdict.WRONG_RESULT, f"the transformed graph does not run: {first_line(error)}")
        _assert_same_graph(context, before, after, rewrite.calls, exact_quantization=False)
        done += reference.work_left(before) - reference.work_left(after)
    context.metrics["sites"] = float(done)
    context.decline_if(
        case.expects == "fires" and case.sites and done < 1 and f"transformed nothing, where {name} does"
    )


@parameterized.expand(COVERAGE_ROWS)
@check(implementations={"pipeline": INSTALLED}, takes_yours=False)
def test_every_installed_pass_has_cases(pipeline: Pipeline, _: Any, context: Context) -> None:
    """One that should make it fire, or the evidence that none can, and one just outside what it is for."""
    with context.under_test():
        installed = installed_passes(context.backend, pipeline.name, context.seed)
    context.metrics["passes"] = float(len(installed))
    folders = {id.rpartition("/")[0] for id in CASES}
    folders |= {
        f"passes/{each.name}/{real.name}/fires" for each in PIPELINES for real in each.passes if real.unreachable
    }
    uncovered = [
        name
        for owner, name in installed
        if not {f"passes/{owner}/{name}/fires", f"passes/{owner}/{name}/outside"} <= folders
    ]
    context.decline_if(uncovered and f"uncovered passes: {', '.join(uncovered)}")


def _reaching_the_pass(context: Context, case: PassCase) -> AbstractContextManager[Any]:
    context.decline_beyond_limits(context.model(case.case))
    if not case.script:
        return passes_of(context.backend).flow(case.flow, context.backend, case.real.name)
    from edge_cts.conformance.suites.transforms import scripts

    script = getattr(scripts, case.script)
    return mock.patch.object(context.backend, "lower", lambda module, inputs, shapes, _: script(module, inputs, shapes))


def _watch(context: Context, case: PassCase, name: str) -> None:
    real, backend, should_fire = case.real, context.backend, case.expects == "fires"

    def seen_enough(steps: Sequence[PassStep]) -> bool:
        if steps[-1].status != "same":
            return not steps[-1].error_after  # then only the rest of the lowering can tell whose fault that is
        at_work = steps[-1].needed if real.invariant else steps[-1].fired
        return bool(steps[-1].violation) or (not real.runs_again and (at_work or not should_fire))

    with _reaching_the_pass(context, case):
        trace = trace_passes(
            case.case,
            backend,
            context.precision,
            context.seed,
            seen_enough,
            name,
            real.invariant,
            compared=not real.by_invariant_alone,
            to_executorch=case.to_executorch,
        )
    fired = any(step.fired for step in trace.passes)
    context.metrics["fired"] = float(fired)

    for step in trace.passes:
        context.fail_if(step.status == "raised" and f"{name} raised {step.detail}", Verdict.LOWERING_ERROR)
        context.fail_if(step.status == "changed" and f"{name} changed the result: {step.detail}")
        context.fail_if(step.violation and f"{name} broke its invariant: {step.violation}")
    breaks_the_graph = any(step.leaves_error(trace.error) for step in trace.undetermined)
    context.fail_if(breaks_the_graph and f"{name} left a graph that raises {trace.error}", Verdict.LOWERING_ERROR)
    context.invalid_if(trace.undetermined and f"undetermined: {trace.undetermined[0].detail}")
    context.invalid_if(trace.error and f"the lowering ended before {name} was done: {trace.error}")
    ran = trace.passes and (trace.passes[-1].in_delegate or not real.runs_again)
    context.decline_if(not ran and f"{name} did not run: nothing was delegated, or there is no such pass")
    context.decline_if(should_fire and not fired and f"{name} left the graph as it was")
    context.invalid_if(real.unreachable and fired and f"{name} fired, though its row says that nothing can reach it")
    idle_would_do = should_fire and real.invariant and not any(step.needed for step in trace.passes)
    context.invalid_if(idle_would_do and f"the invariant of {name} would hold had it done nothing")


def _assert_same_graph(
    context: Context, before: ExportedProgram, after: ExportedProgram, calls: Any, exact_quantization: bool = True
) -> None:
    """A reference's own cases can each be transformed exactly, so there quantizing elsewhere is no excuse."""
    expected = Behaviour(before, calls)
    try:
        got = Behaviour(after, calls)
    except RuntimeError as error:  # on another size of a dynamic dimension
        context.conclude(Verdict.WRONG_RESULT, f"the transformed graph does not run: {first_line(error)}")
    context.assert_same(expected, got, own_memory=True, updated_state=True, exact_quantization=exact_quantization)


def _assert_as_exact_as_the_operator(
    context: Context, before: ExportedProgram, after: ExportedProgram, calls: Any
) -> None:
    """In float32, since in float64 cancellation would go unseen."""

    def results(program: ExportedProgram) -> Results:
        return [list(map(Value.of, node_values(program, inputs)[program.graph.output_node()])) for inputs in calls]

    context.assert_outputs(expect(before, calls, results(before), [], Arithmetic()), results(after))


def _functional(model: Model, decomposed: bool) -> ExportedProgram:
    program = torch.export.export(model.module, cloned(model.inputs[0]), dynamic_shapes=model.dynamic_shapes)
    if decomposed or any(map(is_mutating, program.graph.nodes)):
        program = program.run_decompositions(None if decomposed else {})
    return program


def _entry(passes: Any, name: str) -> Any:
    """A function from program to program, the class of a pass, or None."""
    if not isinstance(passes, Mapping):
        raise TypeError(f"--transforms must be a dict such as {{'{name}': yours}}, not {passes!r}")
    if unknown := passes.keys() - REFERENCES.keys():
        raise ValueError(f"--transforms has the key {min(map(repr, unknown))}, which names no pass with a reference")
    return passes.get(name)


def _in_place_of_the_real_pass(
    context: Context, case: PassCase, reference: Reference, pass_class: type, program: ExportedProgram, model: Model
) -> list[Rewrite]:
    context.decline_beyond_limits(model)
    passes, name = passes_of(context.backend), case.real.name
    with passes.replacing(name, pass_class), passes.flow(case.flow, context.backend, name):
        rewrites = in_lowering(context, pass_class, model, case.at, case.in_delegate)
    if reference.from_export:
        return [dataclasses.replace(each, before=spelled_out(context, program, each.calls)) for each in rewrites]
    return rewrites
