"""The builders of ExecuTorch's XNNPACK and QNN backends: which are installed, and what each does in a lowering."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.backends.qnn_capture import qualcomm

__all__ = ["Builder", "Call", "installed_builders", "observe_builders"]


@dataclass(frozen=True)
class Builder:
    """A NodeVisitor, for one of the operators that it takes. Class names alone repeat, even within a backend."""

    backend: str  # xnnpack or qnn
    class_name: str
    op: str  # as it is registered, such as aten.convolution.default

    @property
    def name(self) -> str:
        return f"{self.backend}:{self.op}"

    def __str__(self) -> str:
        return f"{self.class_name} ({self.op})"


@dataclass
class Call:
    """One call of a builder's `define_node`."""

    builder: Builder
    node: Node
    program: ExportedProgram  # that the node belongs to
    arguments: tuple[Any, ...]  # those after the node, in which the builders collect the graph
    emitted: list[Any] = field(default_factory=list)  # the backend's own nodes or op wrappers
    error: Exception | None = None


def installed_builders(backend: str) -> list[Builder]:
    """Those of `xnnpack` or `qnn`, by operator."""
    if backend == "qnn":
        visitors = qualcomm("builders.node_visitor_manager")._node_visitor_dict
    else:
        visitors = import_module("executorch.backends.xnnpack.operators.node_visitor")._node_visitor_dict
    return [Builder(backend, visitor.__name__, op) for op, visitor in sorted(visitors.items())]


@contextmanager
def observe_builders(backend: str) -> Iterator[list[Call]]:
    """Give a list that gains each call that builds a delegate's graph inside the `with` block, even one that raises.

    QNN's partitioner calls builders too, to ask whether a node is supported. Those calls are listed only if they raise.
    """
    calls: list[Call] = []

    def observing(module: Any, record: Callable[[Call], None]) -> Any:
        get_visitors = module.get_node_visitors

        def get_observed_visitors(program: ExportedProgram, *args: Any, **kwargs: Any) -> Any:
            visitors = get_visitors(program, *args, **kwargs)
            for op, visitor in visitors.items():
                builder = Builder(backend, type(visitor).__name__, op)
                visitor.define_node = _observed(visitor.define_node, builder, program, record)
            return visitors

        return patch.object(module, "get_node_visitors", get_observed_visitors)

    def record_if_raised(call: Call) -> None:
        if call.error:
            calls.append(call)

    if backend == "qnn":
        with (
            observing(qualcomm("qnn_preprocess"), calls.append),
            observing(qualcomm("builders.node_visitor_manager"), record_if_raised),
        ):
            yield calls
    else:
        with observing(import_module("executorch.backends.xnnpack.xnnpack_preprocess"), calls.append):
            yield calls


def _observed(define: Any, builder: Builder, program: ExportedProgram, record: Callable[[Call], None]) -> Any:
    def define_node(node: Node, *arguments: Any) -> Any:
        call = Call(builder, node, program, arguments)
        # XNNPACK's builders append to a graph, and QNN's return their ops.
        appended = getattr(arguments[0], "xnodes", [])
        before = len(appended)
        try:
            result = define(node, *arguments)
            call.emitted = appended[before:] if result is None else result if isinstance(result, list) else [result]
            return result
        except Exception as error:
            call.error = error
            raise
        finally:
            record(call)

    return define_node
