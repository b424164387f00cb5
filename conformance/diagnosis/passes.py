"""Names the first pass of a real lowering that changes a model's results, or raises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

import torch

from edge_cts.backends.base import Backend, GraphCannotRun
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import first_line, root_cause
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.preparation import as_checked
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.operands import X, case
from edge_cts.reference.judging.equivalence import Behaviour, compare
from edge_cts.reference.programs.listing import Invariant

if TYPE_CHECKING:  # a controller reads traces without importing ExecuTorch
    from edge_cts.backends.inspection.observing import Observation, View

Status = Literal["same", "changed", "raised", "undetermined"]

# Their passes write no metadata that changes what a graph computes.
_UNDERSTOOD = ("torch", "torchao", "executorch.exir", "executorch.backends.transforms")
_WRITTEN_BY_TRACING = {
    *("val", "tensor_meta", "example_value", "unbacked_bindings", "eager_input_vals"),
    *("seq_nr", "custom", "debug_handle"),
    *("from_node", "original_aten", "torch_fn", "source_fn_stack", "nn_module_stack", "stack_trace"),
}


@dataclass(frozen=True)
class PassStep:
    """One run of a pass. A delegate's passes run once for each partition."""

    name: str
    fired: bool  # it changed the graph, its weights or its tags, or it raised
    status: Status
    detail: str = ""
    in_delegate: bool = False
    error_after: str = ""  # what evaluating the graph that it left raised
    violation: str = ""  # the first, of an invariant that it was held to
    needed: bool = False  # that invariant would not hold had it done nothing

    def leaves_error(self, error: str) -> bool:
        """Whether evaluating the graph that it left raised this, which the real lowering raised too."""
        return bool(self.error_after) and error.startswith(self.error_after)


@dataclass(frozen=True)
class PassTrace:
    passes: Sequence[PassStep]
    error: str = ""  # what ended the lowering outside any pass, so that later passes never ran

    @property
    def first_wrong(self) -> PassStep | None:
        return next((step for step in self.passes if step.status in ("changed", "raised")), None)

    @property
    def undetermined(self) -> list[PassStep]:
        return [step for step in self.passes if step.status == "undetermined"]

    @property
    def cleared(self) -> bool:
        """Every pass ran, and each is known to have kept the results."""
        return bool(self.passes) and not self.error and all(step.status == "same" for step in self.passes)


def trace_passes(
    case: Case,
    backend: Backend,
    precision: str,
    seed: int,
    until: Callable[[Sequence[PassStep]], bool] | None = None,
    only: str | None = None,
    invariant: Invariant | None = None,
    compared: bool = True,
    to_executorch: bool = False,
) -> PassTrace:
    """Call it in a child process. The fact `current_pass` holds a pass's name while it runs, and is None otherwise.

    The trace ends at the first wrong pass, or, if `until` is given, when that says so of the steps so far. With `only`,
    the other passes run unwatched. Each watched pass is held to `invariant` as well or, unless `compared`, to that
    alone. With `to_executorch`, the lowering goes on through the passes of that.
    """
    if backend.inspector().passes is None:
        return PassTrace([], "the adapter's inspector knows no passes")
    from edge_cts.backends.inspection.observing import Finished, observe_passes

    stages.enter(Stage.PREPARE)
    model, _, _ = as_checked(case, backend, precision, seed)
    judge = _Judge(compared)
    steps: list[PassStep] = []
    # A check of one pass must not be charged with a crash elsewhere.
    between_passes = Stage.APPROACH if only else Stage.LOWER

    def on_start(name: str) -> bool:
        if only not in (None, name):
            return False
        stages.enter(Stage.LOWER)
        stages.note(current_pass=name)
        return True

    def on_pass(seen: "Observation") -> None:
        stages.enter(Stage.JUDGE, current_pass=None)
        step = judge.step(seen)
        steps.append(_held_to(invariant, seen, step) if invariant else step)
        stages.enter(between_passes)
        if until(steps) if until else steps[-1].status in ("changed", "raised"):
            raise Finished

    stages.enter(between_passes)
    error = ""
    try:
        with backend.with_settings(model.settings, model.recipe):
            observe_passes(
                backend,
                model.module,
                model.inputs,
                model.dynamic_shapes,
                precision,
                on_pass,
                on_start,
                True,
                to_executorch,
            )
    except Exception as failure:
        cause = root_cause(failure.__cause__ or failure if isinstance(failure, GraphCannotRun) else failure)
        if isinstance(cause, MemoryError) and not (steps and steps[-1].status == "raised"):
            stages.enter(Stage.JUDGE)
            raise
        error = "" if steps and steps[-1].status == "raised" else first_line(cause)
    stages.enter(Stage.JUDGE)
    return PassTrace(steps, error)


def installed_passes(backend: Backend, name: str, seed: int = 0) -> list[tuple[str, str]]:
    """The pipeline and name of each pass that a lowering calls, in order.

    ExecuTorch's are `edge` or `to_executorch`, and the rest `name`.
    """
    from edge_cts.backends.inspection.observing import observe_passes

    found: dict[tuple[str, str], None] = {}

    def note(seen: "Observation") -> None:
        shared = seen.module.startswith(("executorch.exir.", "torch.", "torchao.")) and not seen.in_delegate
        if not shared or ("edge", seen.name) not in found:
            found[("to_executorch" if seen.in_to_executorch else "edge") if shared else name, seen.name] = None

    # A quantized lowering runs the quantizer's passes too.
    precision = next(
        (name for name in backend.precisions if backend.precision_row(name).quantized), backend.precisions[0]
    )
    model = case("probe", torch.nn.functional.hardtanh, X(3, 4)).model(seed)
    observe_passes(backend, model.module, model.inputs, None, precision, note, to_executorch=True)
    return list(found)


def _held_to(invariant: Invariant, seen: "Observation", step: PassStep) -> PassStep:
    if seen.after is None:
        return step
    try:
        before, after = seen.before.listing, seen.after.listing
        violation, needed = next(iter(invariant(before, after)), ""), any(invariant(before, before))
    except MemoryError:
        raise
    except Exception as error:
        detail = f"its invariant cannot be evaluated: {first_line(error)}"
        return replace(step, status="undetermined", detail=detail) if step.status == "same" else step
    # Some passes write only notes that no fingerprint holds.
    return replace(step, fired=step.fired or (needed and not violation), violation=violation, needed=needed)


class _Judge:
    def __init__(self, compared: bool) -> None:
        self.compared = compared
        self.latest: tuple[View, Behaviour] | None = None
        self.foreign_metadata: set[str] = set()

    def step(self, seen: "Observation") -> PassStep:
        step = partial(PassStep, seen.name, in_delegate=seen.in_delegate)
        # A graph that cannot be evaluated may be the pass's doing or the suite's gap, and must accuse nobody.
        side, fired = "before", True
        try:
            if seen.after is not None:
                fired = seen.before.snapshot.fingerprint != seen.after.snapshot.fingerprint
                self._note_metadata(seen.module, seen.before, seen.after)
                if not (fired and self.compared):
                    return step(fired, "same")
            before = self._behaviour(seen.before)
            if seen.after is None:
                assert seen.error is not None
                return step(True, "raised", first_line(root_cause(seen.error)))
            side = "after"
            after = self._behaviour(seen.after)
            found = compare(before, after)
        except MemoryError:
            raise
        except Exception as error:
            raised = f"it raised {first_line(root_cause(seen.error))}, but " if seen.error else ""
            detail = f"{raised}the graph {side} it cannot be evaluated: {first_line(error)}"
            return step(fired, "undetermined", detail, error_after=first_line(error) if side == "after" else "")
        unread = self.foreign_metadata & (seen.before.snapshot.metadata_keys | seen.after.snapshot.metadata_keys)
        if unread and found.status == "changed":
            detail = f"the metadata {', '.join(sorted(unread))} may explain this: {found.detail}"
            return step(True, "undetermined", detail)
        return step(True, found.status, found.detail)

    def _note_metadata(self, module: str, before: "View", after: "View") -> None:
        """A pass may leave part of the meaning in tags that the inspector does not spell out."""
        inspector = after.snapshot.inspector
        if not any(f"{module}.".startswith(f"{package}.") for package in (*_UNDERSTOOD, *inspector.understood)):
            written = after.snapshot.metadata_keys - before.snapshot.metadata_keys
            self.foreign_metadata |= written - {*_WRITTEN_BY_TRACING, *inspector.metadata}

    def _behaviour(self, view: "View") -> Behaviour:
        """One pass's result is usually the next one's input, and is then evaluated once."""
        if self.latest is None or not self.latest[0].is_like(view):
            self.latest = view, Behaviour(view.program, view.calls)
        return self.latest[1]
