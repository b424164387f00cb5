"""Shows each pass of a real lowering with its graph before and after, and with the inputs that the graph gets."""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.backends.inspection import hooks
from edge_cts.backends.inspection.explicit import explicit
from edge_cts.backends.inspection.hooks import Finished
from edge_cts.backends.inspection.pass_inspector import PassInspector, passes_of
from edge_cts.backends.inspection.snapshot import Snapshot, call_aten_and_note
from edge_cts.reference.programs.editing import copy_graph
from edge_cts.reference.programs.listing import Listing
from edge_cts.reference.programs.running import node_values

__all__ = ["Finished", "Observation", "View", "observe_passes"]

Calls = Sequence[Sequence[Any]]  # the flat inputs of each call
# On each node of a model that is about to be partitioned: its name. A delegate's placeholders inherit it.
_ORIGIN = "edge_cts_origin"


class View:
    """A graph at one moment. Each property raises if the graph cannot be copied, given inputs or run."""

    def __init__(self, snapshot: Snapshot | Exception, calls_for: Callable[[Snapshot], Calls]) -> None:
        self._snapshot, self._calls_for = snapshot, calls_for

    @property
    def snapshot(self) -> Snapshot:
        if isinstance(self._snapshot, Exception):
            raise self._snapshot
        return self._snapshot

    @cached_property
    def calls(self) -> Calls:
        """For a delegate's graph, what the model computes for it."""
        return self._calls_for(self.snapshot)

    @cached_property
    def program(self) -> ExportedProgram:
        """In ATen operators, with what the metadata says spelled out."""
        return explicit(self.snapshot, self.calls[0])

    @cached_property
    def listing(self) -> Listing:
        """As an invariant takes it."""
        snapshot = self.snapshot
        graph, _ = copy_graph(snapshot.graph)
        for node in graph.nodes:
            call_aten_and_note(node)
        return Listing(graph, snapshot.specs, snapshot.output_specs, snapshot.held, lambda: self.values, snapshot.notes)

    @cached_property
    def values(self) -> list[dict[str, Any]]:
        """For each call, the value of each node by its name."""
        runs = [node_values(self.program, inputs) for inputs in self.calls]
        return [{node.name: value for node, value in run.items()} for run in runs]

    def is_like(self, other: "View") -> bool:
        """The same graph, with the same inputs."""
        same_graph = self.snapshot.fingerprint == other.snapshot.fingerprint
        return same_graph and all(map(operator.is_, tree_leaves(self.calls), tree_leaves(other.calls)))


@dataclass
class Observation:
    name: str  # of the pass's class or function
    module: str  # that defines it
    in_delegate: bool
    before: View = field(repr=False)
    after: View | None = field(default=None, repr=False)
    error: Exception | None = None  # what the pass raised; the lowering then raises it too
    in_to_executorch: bool = False


def observe_passes(
    backend: Any,  # a Backend, whose module imports this package
    module: torch.nn.Module,
    inputs: Sequence[tuple[Any, ...]],
    dynamic_shapes: Any,
    precision: str,
    on_pass: Callable[[Observation], None],
    on_start: Callable[[str], bool] = lambda name: True,
    delegating: bool = True,
    to_executorch: bool = False,
) -> None:
    """Lower a module, as far as its passes go. `inputs` holds one tuple for each call.

    `on_start` gets the name of each pass as it starts, and says whether `on_pass` is to see it when it has ended.
    Either may raise `Finished` to end the lowering. What the lowering raises is left to the caller.
    Without `delegating`, it ends where the model would be partitioned. With `to_executorch`, it goes on up to the
    emitter.
    """
    inspector = passes_of(backend)
    observer = _Observer(inspector, [tree_leaves(call) for call in inputs], on_pass, on_start, delegating)
    with (
        hooks.until_emitting(observer.before_delegation, observer.after_delegation if to_executorch else None),
        inspector.without_builders(),
        hooks.watching(observer.watch, inspector, backend),
    ):
        backend.lower(module, tree_map_only(torch.Tensor, torch.clone, inputs[0]), dynamic_shapes, precision)


@dataclass
class _Observer:
    inspector: PassInspector
    calls: Calls
    on_pass: Callable[[Observation], None]
    on_start: Callable[[str], bool]
    delegating: bool
    latest: View | None = None
    model_values: Callable[[], list[dict[str, Any]]] | None = None
    in_to_executorch: bool = False

    def before_delegation(self, program: ExportedProgram) -> None:
        if not self.delegating:
            raise Finished
        self.model_values = None
        for node in program.graph.nodes:
            node.meta[_ORIGIN] = node.name
        model = self._view(program.graph_module, program)
        self.model_values = lambda: model.values

    def after_delegation(self) -> None:
        self.model_values, self.in_to_executorch = None, True

    def watch(self, which: Any, subject: Any, run: Callable[[], Any]) -> Any:
        module = getattr(subject, "graph_module", subject)
        in_delegate = self.model_values is not None
        # A partitioner may lower patterns of its own to compare the model with.
        foreign = not isinstance(module, GraphModule) or (
            in_delegate and not any(_ORIGIN in node.meta for node in module.graph.nodes)
        )
        name = self.inspector.name(which)
        if foreign:
            return run()
        shown = self.on_start(name)
        # What the inspector carries over is handed from each snapshot to the next, and any pass may get a mark.
        if not (shown or in_delegate or type(self.inspector).mark is not PassInspector.mark):
            return run()
        before = self._view(module, _program_of(subject))
        if not shown:
            result = run()
            self._mark(which, _made_by(result, subject), before)
            return result
        seen = Observation(
            name, getattr(which, "__module__", ""), in_delegate, before, in_to_executorch=self.in_to_executorch
        )
        try:
            result = run()
        except Exception as error:
            seen.error = error
            self.on_pass(seen)
            raise
        made = _made_by(result, subject)
        self._mark(which, made, before)
        owner = subject if isinstance(subject, ExportedProgram) and isinstance(made, GraphModule) else made
        seen.after = self._view(getattr(made, "graph_module", made), _program_of(owner))
        self.on_pass(seen)
        return result

    def _mark(self, which: Any, made: Any, before: View) -> None:
        if isinstance(before._snapshot, Snapshot):
            self.inspector.mark(which, made.graph, before._snapshot.graph)

    def _view(self, module: GraphModule, program: ExportedProgram | None) -> View:
        earlier = self.latest._snapshot if self.latest else None
        snapshot: Snapshot | Exception
        try:
            snapshot = Snapshot(module, program, self.inspector, earlier if isinstance(earlier, Snapshot) else None)
        except Exception as error:  # watching must not change how a lowering ends
            snapshot = error
        values = self.model_values

        def calls_for(snapshot: Snapshot) -> Calls:
            if values is None:
                return self.calls
            return [[known[node.meta[_ORIGIN]] for node in snapshot.inputs] for known in values()]

        self.latest = View(snapshot, calls_for)
        return self.latest


def _made_by(result: Any, subject: Any) -> Any:
    """The program or graph that a pass gave. One that gives neither has worked in place."""
    for made in (result, getattr(result, "exported_program", None), getattr(result, "graph_module", None)):
        if isinstance(made, ExportedProgram | GraphModule):
            return made
    return subject


def _program_of(subject: Any) -> ExportedProgram | None:
    """Most passes get a bare graph. Its weights are in the program that the nearest caller holds, if it has one."""
    if isinstance(subject, ExportedProgram):
        return subject
    count = len(subject.graph.find_nodes(op="placeholder"))
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not observe_passes.__code__:
        for held in frame.f_locals.values():
            if type(held) is ExportedProgram and len(held.graph_signature.input_specs) == count:
                return held
        frame = frame.f_back
    return None
