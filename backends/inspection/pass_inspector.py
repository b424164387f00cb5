"""The part of an inspector that knows the passes."""

import contextlib
import fnmatch
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node
from torch.fx.passes.infra import pass_manager

Transformation = Callable[[ExportedProgram], ExportedProgram]  # on ATen programs


class PassInspector:
    """As it is, it watches every PassBase and ExportPass, and every function that a pass manager is given.

    A backend overrides what is true of its own passes. A `step` is a pass as it is called: an instance or a function.
    """

    # Which passes are watched, and their names

    # Passes that are plain functions and that no pass manager calls, as "calling.module:name". `*` matches anything.
    functions: ClassVar[Sequence[str]] = ()

    def unwrap(self, step: Any) -> Any:
        """The real pass, where a pipeline puts each into a wrapper."""
        return step

    def name(self, step: Any) -> str:
        return str(getattr(step, "__name__", type(step).__name__))

    def watches(self, step: Any) -> bool:
        """Passes that run inside a watched one count as part of it. Say no of one that only runs others."""
        return True

    def without_builders(self) -> contextlib.AbstractContextManager[Any]:
        """Within it, a lowering may leave out what follows the passes, such as a slow compiler."""
        return contextlib.nullcontext()

    # What a graph between two passes computes

    # The keys of `node.meta` that change what a graph computes. Dicts, lists and dataclasses in them are copied.
    metadata: ClassVar[Collection[str]] = ()
    # The packages whose passes write no other key that does. After any other's new key, no pass is accused.
    understood: ClassVar[Sequence[str]] = ()
    # For an operator that cannot run on the host in float64, such as "acme.fused.default": a function in its place.
    operators: ClassVar[Mapping[str, Callable[..., Any]]] = {}

    def spell_out(self, graph: Graph, constants: Mapping[Node, Any]) -> None:
        """Add to a copy of a graph the ATen operators that `metadata` stands for. `inspection.spelling` has tools."""

    def carry_over(self, graph: Graph, earlier: Graph | None) -> None:
        """Note in the metadata of a graph's copy what `spell_out` needs, and only the copy before it still shows."""

    def mark(self, step: Any, graph: Graph, given: Graph) -> None:
        """Where a pass changes what a graph means and leaves no sign of it, put one in `metadata` for `spell_out`.

        `graph` is the real one that the pass has left, so the sign stays. `given` is a copy of the one that it got.
        """

    # A reference in the place of a pass

    # By the name of a pass of the backend's own. Those of the shipped backends are in their rows.
    references: ClassVar[Mapping[str, Transformation]] = {}
    # The passes whose faults may show only in a builder, as those of layouts do. They are its next suspects, in order.
    behind_builders: ClassVar[Sequence[str]] = ()

    def to_reference(self, step: Any, graph: Graph) -> None:
        """Before a reference gets this copy of a pass's graph, spell out the metadata that it could lose or misread."""

    def from_reference(self, step: Any, graph: Graph, given: Graph) -> None:
        """Leave in the reference's graph the metadata that the pass would. It keeps the names of nodes of `given`."""

    # Other ways to a pass

    # The modules in which a lowering looks its passes up by name. `*` matches anything.
    modules: ClassVar[Sequence[str]] = ("executorch.exir.passes",)

    def find(self, name: str) -> Any:
        """The class or function of a pass, or None."""
        return next((getattr(module, name) for module in self._holders(name)), None)

    @contextlib.contextmanager
    def replacing(self, name: str, replacement: Any) -> Iterator[None]:
        """Within it, a lowering takes another class or function for that pass."""
        if not (holders := self._holders(name)):
            raise LookupError(f"there is no pass {name} in {', '.join(self.modules)}")
        with contextlib.ExitStack() as stack:
            for module in holders:
                stack.enter_context(mock.patch.object(module, name, replacement))
            yield

    def flow(self, flow: str, backend: Any, name: str) -> contextlib.AbstractContextManager[Any]:
        """Within it, `backend.lower` reaches the named pass in this way: "usual", "alone", or one that is added."""
        if flow == "alone":
            return mock.patch.object(backend, "lower", partial(self.run_alone, name))
        if flow != "usual":
            raise ValueError(f"{type(self).__name__} has no flow {flow!r}")
        return contextlib.nullcontext()

    def run_alone(self, name: str, module: torch.nn.Module, inputs: tuple[Any, ...], shapes: Any, *rest: Any) -> None:
        """Give the pass a model that no other pass has seen. The arguments after `name` are those of `lower`."""
        program, found = torch.export.export(module, inputs, dynamic_shapes=shapes), self.find(name)
        # Earlier exporters wrote it without an overload, and some passes are there for those.
        for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.sym_size.int):
            node.target = torch.ops.aten.sym_size
        pass_manager.pass_result_wrapper(found() if isinstance(found, type) else found)(program.graph_module)

    def _holders(self, name: str) -> list[Any]:
        return [module for pattern in self.modules for module in loaded_modules(pattern) if name in vars(module)]


def passes_of(backend: Any) -> PassInspector:
    passes: PassInspector | None = backend.inspector().passes
    if passes is None:
        raise TypeError(f"the inspector of {type(backend).__name__} knows no passes")
    return passes


def loaded_modules(pattern: str) -> list[Any]:
    """None is imported, since importing a backend's package may have effects."""
    return [sys.modules[name] for name in fnmatch.filter(list(sys.modules), pattern)]
