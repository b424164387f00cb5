"""Runs one implementation of a pass, and gives each graph that it got with the graph that it made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from edge_cts.backends.inspection.pass_inspector import passes_of
from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import root_cause
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reference.programs.queries import updates_in_place

if TYPE_CHECKING:  # a controller lists checks without importing ExecuTorch
    from edge_cts.backends.inspection.observing import Observation, View


@dataclass(frozen=True)
class Rewrite:
    """Both graphs have their metadata spelled out."""

    before: ExportedProgram
    calls: Sequence[Sequence[Any]]
    after: Callable[[], ExportedProgram]  # raises if the graph cannot be run


def spelled_out(context: Context, program: ExportedProgram, calls: Sequence[Sequence[Any]]) -> ExportedProgram:
    from edge_cts.backends.inspection.explicit import make_explicit

    return make_explicit(program, calls[0], passes_of(context.backend))


def by_function(context: Context, function: Callable[..., Any], program: ExportedProgram, model: Model) -> Rewrite:
    return _applied(context, function, program, [tree_leaves(inputs) for inputs in model.inputs])


def on_the_real_graphs(
    context: Context, function: Callable[..., Any], name: str, model: Model, runs_again: bool
) -> list[Rewrite]:
    """A function gets each graph that the named pass gets in a lowering, up to the first that the pass changes."""
    from edge_cts.backends.inspection.explicit import retraced
    from edge_cts.backends.inspection.observing import Finished, observe_passes

    given: list[View] = []

    def on_pass(run: "Observation") -> None:
        given.append(run.before)
        if run.after is None or (not runs_again and run.before.snapshot.fingerprint != run.after.snapshot.fingerprint):
            raise Finished

    stages.enter(Stage.APPROACH)
    try:
        observe_passes(
            context.backend, model.module, model.inputs, model.dynamic_shapes, context.precision, on_pass, name.__eq__
        )
    except Exception:
        if not given:
            raise
    stages.enter(Stage.JUDGE)
    in_place = any(updates_in_place(view.program.graph_module) for view in given)
    context.invalid_if(in_place and f"{name} gets a graph with updates in place, which no function can be given")
    programs = [retraced(view.program, view.calls[0], view.snapshot.inspector) for view in given]
    return [_applied(context, function, program, view.calls) for program, view in zip(programs, given, strict=True)]


def _applied(
    context: Context, function: Callable[..., Any], program: ExportedProgram, calls: Sequence[Sequence[Any]]
) -> Rewrite:
    before = spelled_out(context, program, calls)
    return Rewrite(before, calls, partial(spelled_out, context, context.apply(function, program), calls))


def in_lowering(context: Context, pass_class: type, model: Model, precision: str, in_delegate: bool) -> list[Rewrite]:
    """Its run in each delegate, or its runs on the whole model up to the first that changes it."""
    from edge_cts.backends.inspection.observing import Finished, observe_passes

    seen: list[Observation] = []

    def on_start(name: str) -> bool:
        if name == pass_class.__name__:
            stages.enter(Stage.LOWER)
        return name == pass_class.__name__

    def on_pass(run: "Observation") -> None:
        stages.enter(Stage.APPROACH)
        if run.in_delegate == in_delegate or run.error:
            seen.append(run)
        if run.after is None or (not in_delegate and run.before.snapshot.fingerprint != run.after.snapshot.fingerprint):
            raise Finished

    stages.enter(Stage.APPROACH)
    try:
        observe_passes(
            context.backend, model.module, model.inputs, model.dynamic_shapes, precision, on_pass, on_start, in_delegate
        )
    except Exception:
        if not seen:  # What fails after the pass has run is not held against it.
            raise
    if seen and (error := seen[-1].error):
        stages.enter(Stage.LOWER)
        raise root_cause(error)
    rewrites = [Rewrite(run.before.program, run.before.calls, partial(getattr, run.after, "program")) for run in seen]
    stages.enter(Stage.JUDGE)
    return rewrites
