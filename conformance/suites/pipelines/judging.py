"""Turns the trace of a case into a verdict on the one pass that the case is for."""

from collections.abc import Iterable, Sequence

from edge_cts.conformance.diagnosis.passes import PassStep, PassTrace, trace_passes
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.pipelines.discovery import installed_passes
from edge_cts.conformance.suites.pipelines.flows import with_flow
from edge_cts.conformance.suites.pipelines.spec import PassCase
from edge_cts.reports.records import Verdict

# These run before partitioning and again in each delegate, where they do more. Other lowerings can end sooner.
_RUN_AGAIN = {"FoldQDQ", "LayoutTransform"}


def check_pass(each: PassCase, precision: str) -> Outcome:
    def seen_enough(steps: Sequence[PassStep]) -> bool:
        if steps[-1].status != "same":
            return not steps[-1].error_after  # then only the rest of the lowering can tell whose fault that is
        return each.name not in _RUN_AGAIN and (steps[-1].fired or not each.fires)

    backend = with_flow(adapter_named(each.backend(precision)), each)
    return outcome_of(each, trace_passes(each.case, backend, precision, 0, until=seen_enough, only=each.name))


def outcome_of(each: PassCase, trace: PassTrace) -> Outcome:
    fired = any(step.fired for step in trace.passes)
    metrics = {"fired": float(fired)}
    if wrong := trace.first_wrong:
        if wrong.status == "raised":
            return Outcome(Verdict.LOWERING_ERROR, f"{each.name} raised {wrong.detail}", metrics=metrics)
        return Outcome(Verdict.WRONG_RESULT, f"{each.name} changed the result: {wrong.detail}", metrics=metrics)
    if any(step.leaves_error(trace.error) for step in trace.undetermined):
        return Outcome(Verdict.LOWERING_ERROR, f"{each.name} left a graph that raises {trace.error}", metrics=metrics)
    if trace.undetermined:
        return Outcome(Verdict.INVALID, f"undetermined: {trace.undetermined[0].detail}")
    if trace.error:
        return Outcome(Verdict.INVALID, f"the lowering ended before {each.name} was done: {trace.error}")
    if not trace.passes or (each.name in _RUN_AGAIN and not trace.passes[-1].in_delegate):
        return Outcome(Verdict.DECLINED, f"{each.name} did not run: nothing was delegated, or there is no such pass")
    if each.fires and not fired:
        return Outcome(Verdict.DECLINED, f"{each.name} left the graph as it was", metrics=metrics)
    return Outcome(Verdict.PASS, metrics=metrics)


def check_coverage(backend: str, cases: Iterable[PassCase]) -> Outcome:
    stages.enter(Stage.LOWER)
    installed = installed_passes(adapter_named(backend), backend)
    kinds = {(each.pipeline, each.name, each.fires) for each in cases}
    uncovered = [name for pipeline, name in installed if not {(pipeline, name, True), (pipeline, name, False)} <= kinds]
    metrics = {"passes": float(len(installed))}
    if uncovered:
        return Outcome(Verdict.DECLINED, f"uncovered passes: {', '.join(uncovered)}", metrics=metrics)
    return Outcome(Verdict.PASS, metrics=metrics)
