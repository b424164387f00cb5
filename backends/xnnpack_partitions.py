"""Lowers a model, and keeps what each delegate was built from, what each builder emitted for it, and the result."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.base import Backend, Program
from edge_cts.backends.edge_graph import to_aten
from edge_cts.backends.inspection.builders import Builder, Call, observe_builders
from edge_cts.backends.qnn import QnnBackend
from edge_cts.backends.qnn_capture import capture_graphs, qualcomm
from edge_cts.backends.targets.protocol import PTE
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.backends.xnnpack_capture import delegates_of, read_graph, value_name
from edge_cts.reference.emitted.errors import NotInterpretable
from edge_cts.reference.emitted.graph import Graph, Op, Tensor

__all__ = ["Capture", "Partition", "Step", "capture_partitions", "op_set_of"]


@dataclass(frozen=True)
class Step:
    """What one builder made of one node."""

    builder: Builder
    node: Node
    ops: Sequence[Op]
    results: Sequence[Tensor | None]  # the tensor that stands for each of the node's results


@dataclass(frozen=True)
class Partition:
    op_set: str  # xnnpack or qnn
    graph: Graph
    steps: Sequence[Step]
    source: ExportedProgram | None  # holds the constants of the steps' nodes; None if there are no steps


def op_set_of(backend: Backend) -> str | None:
    return "xnnpack" if isinstance(backend, XnnpackBackend) else "qnn" if isinstance(backend, QnnBackend) else None


@dataclass
class Capture:
    op_set: str
    calls: list[Call]
    edge: ExportedProgram | None = None  # the whole program, with its calls of delegates
    # By the bytes that a delegate holds: the calls that built it and, for QNN, its graph.
    built: dict[bytes, tuple[list[Call], Graph | None]] = field(default_factory=dict)

    def finish_partition(self, processed: bytes, graph: Graph | None = None) -> None:
        self.built[processed] = self.calls[:], graph
        self.calls.clear()

    def partitions(self, program: Program) -> dict[bytes, Partition]:
        """By the bytes that each delegate holds. XNNPACK's graphs are read back out of the program."""
        if self.op_set == "qnn":
            return {key: _partition("qnn", graph, calls) for key, (calls, graph) in self.built.items() if graph}
        delegates, weights = delegates_of(program.files[PTE])
        if set(delegates) - set(self.built):
            raise NotInterpretable("the program holds a delegate that XNNPACK's builders did not make")
        return {key: _partition("xnnpack", read_graph(key, weights), self.built[key][0]) for key in delegates}

    def raised(self, error: BaseException | None) -> Call | None:
        """The call that an exception of the lowering came from."""
        while error is not None:
            if culprit := next((call for call in self.calls if call.error is error), None):
                return culprit
            error = error.__cause__ or error.__context__
        return None


@contextmanager
def capture_partitions(backend: Backend) -> Iterator[Capture]:
    """Watch one call of `backend.lower`. QNN's compile step is left out, so a QNN program that results cannot run."""
    op_set = op_set_of(backend)
    if op_set is None:
        raise NotInterpretable(f"{type(backend).__name__} is not derived from XnnpackBackend or QnnBackend")
    with ExitStack() as stack:
        capture = Capture(op_set, stack.enter_context(observe_builders(op_set)))
        stack.enter_context(_keeping_edge(backend, capture))
        stack.enter_context(_without_compiling(capture) if op_set == "qnn" else _watching_serialization(capture))
        yield capture


def _keeping_edge(backend: Any, capture: Capture) -> Any:
    to_edge = backend.to_edge

    def to_edge_and_keep(*args: Any, **kwargs: Any) -> Any:
        edge = to_edge(*args, **kwargs)
        capture.edge = to_aten(edge.exported_program())  # A copy, since serializing rewrites the original.
        return edge

    return patch.object(backend, "to_edge", to_edge_and_keep)


def _watching_serialization(capture: Capture) -> Any:
    preprocess = import_module("executorch.backends.xnnpack.xnnpack_preprocess")
    serialize = preprocess.serialize_xnnpack_binary

    def serialize_and_keep(graph: Any, constants: Any) -> bytes:
        try:
            processed: bytes = serialize(graph, constants)
        except Exception as error:
            _blame_unserializable(capture.calls, lambda nodes: serialize(_with_only(graph, nodes), constants), error)
            raise
        capture.finish_partition(processed)
        return processed

    return patch.object(preprocess, "serialize_xnnpack_binary", serialize_and_keep)


def _with_only(graph: Any, nodes: list[Any]) -> Any:
    return type(graph)(**{**vars(graph), "xnodes": nodes, "xvalues": []})


def _blame_unserializable(calls: Sequence[Call], serialize: Callable[[list[Any]], Any], error: Exception) -> None:
    """A field that the schema cannot hold, such as a negative offset, is the fault of the builder that wrote it."""
    for call in calls:
        try:
            if call.emitted:
                serialize(call.emitted)
        except Exception:
            call.error = error
            return


@contextmanager
def _without_compiling(capture: Capture) -> Iterator[None]:
    preprocess = qualcomm("qnn_preprocess")
    current_manager = preprocess.get_current_qnn_manager

    class Manager:
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self.real = current_manager(*args, **kwargs)

        def __getattr__(self, name: str) -> Any:
            return getattr(self.real, name)

        def Compile(self, *_: Any) -> bytes:
            processed = f"partition {len(graphs)}, not compiled".encode()
            capture.finish_partition(processed, graphs[-1])
            return processed

    with capture_graphs() as graphs, patch.object(preprocess, "get_current_qnn_manager", Manager):
        yield


def _partition(op_set: str, graph: Graph, calls: Sequence[Call]) -> Partition:
    if sum(len(call.emitted) for call in calls) != len(graph.ops):
        return Partition(op_set, graph, (), None)  # Something else has changed the graph, so no builder answers for it.
    tensors = {tensor.name: tensor for op in graph.ops for tensor in op.outputs}
    ops = iter(graph.ops)
    steps = [
        Step(call.builder, call.node, tuple(itertools.islice(ops, len(call.emitted))), _results(call, tensors))
        for call in calls
    ]
    return Partition(op_set, graph, steps, calls[0].program if calls else None)


def _results(call: Call, tensors: Mapping[str, Tensor]) -> list[Tensor | None]:
    if call.builder.backend == "qnn":
        wrappers = call.arguments[0].get(call.node.name, {})
        return [tensors.get(wrapper.tensor.name) if wrapper else None for _, wrapper in sorted(wrappers.items())]
    ids = call.arguments[1]
    several = isinstance(call.node.meta.get("val"), tuple | list)
    nodes = sorted(call.node.users, key=lambda user: str(user.args[1])) if several else [call.node]
    return [tensors.get(value_name(ids[node])) if node in ids else None for node in nodes]
