"""Runs a lowered program with an interpreter in the place of each delegate, and eager PyTorch for the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves

from edge_cts.backends.inspection.builder_inspector import BuilderInspector, Call
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reference.emitted.graph import Array, Graph, Op, Tensor
from edge_cts.reference.emitted.interpreter import Library
from edge_cts.reference.emitted.values import Stored
from edge_cts.reference.programs.running import Instance, as_declared


@dataclass(frozen=True)
class Emission:
    """What one builder made of one node."""

    call: Call
    ops: Sequence[Op]
    results: Sequence[Tensor | None]  # the tensor that stands for each of the node's results


@dataclass(frozen=True)
class Partition:
    inspector: BuilderInspector
    graph: Graph
    emissions: Sequence[Emission] = ()

    @classmethod
    def of(cls, inspector: BuilderInspector, graph: Graph, calls: Sequence[Call]) -> "Partition":
        if sum(len(call.emitted) for call in calls) != len(graph.ops):
            return cls(inspector, graph)  # Something else has changed the graph, so no builder answers for it.
        tensors: dict[str | None, Tensor] = {tensor.name: tensor for op in graph.ops for tensor in op.outputs}
        ops, emissions = iter(graph.ops), []
        for call in calls:
            results = [tensors.get(name) for name in inspector.result_names(call)]
            emissions.append(Emission(call, tuple(islice(ops, len(call.emitted))), results))
        return cls(inspector, graph, emissions)


@dataclass
class Trace:
    """One call of a delegate, as far as it got."""

    partition: Partition
    arguments: Sequence[Any]  # with their axes in the order of memory
    stored: Stored = field(default_factory=dict)
    misfit: Tensor | None = None  # an input or output that is not what the program passes or expects


Watch = Callable[[Trace], None]


def interpreted(
    edge: ExportedProgram, partitions: Mapping[bytes, Partition], library: Library, watch: Watch
) -> Instance:
    """A Runnable. `watch` is shown each call of a delegate."""

    def evaluate(node: Node, value_of: Callable[[Node], Any]) -> Any:
        if node.target is not torch.ops.higher_order.executorch_call_delegate:
            return as_declared(node, value_of)
        delegate: Any = map_arg(node.args[0], value_of)
        if delegate.processed_bytes not in partitions:
            raise NotInterpretable(f"the graph of the delegate {delegate.backend_id} was not captured")
        arguments = map_arg(node.args[1:], lambda source: _as_in_memory(source, value_of(source)))
        trace = Trace(partitions[delegate.processed_bytes], arguments)
        try:
            return _run(trace, library, _expected_results(node))
        finally:
            watch(trace)

    return Instance(edge, evaluate)


def _run(trace: Trace, library: Library, expected: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    graph = trace.partition.graph
    tensors = [value for value in trace.arguments if isinstance(value, torch.Tensor)]
    if len(graph.inputs) != len(tensors):
        raise NotInterpretable(f"the graph has {len(graph.inputs)} inputs, and is called with {len(tensors)}")
    arrays = [_as_input(trace, *each) for each in zip(graph.inputs, tensors, strict=True)]
    trace.partition.inspector.validate(graph)
    results = library.interpret(graph, arrays, trace.stored)
    if len(results) != len(expected):
        raise NotInterpretable(f"the graph has {len(results)} outputs, and the program reads {len(expected)}")
    return [_as_output(trace, *each) for each in zip(graph.outputs, results, expected, strict=True)]


def _as_in_memory(source: Node, value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    planned = source.meta["val"]
    if isinstance(planned.numel(), int) and planned.numel() != value.numel():  # No builder answers for that.
        raise NotInterpretable(f"a delegate is given {list(value.shape)}, where the program has {list(planned.shape)}")
    return value.permute(_memory_order(planned))


def _expected_results(node: Node) -> list[torch.Tensor]:
    """As the rest of the program sees them. A result that nothing reads is as the delegate's own graph has it."""
    expected = list(tree_leaves(node.meta["val"]))
    for user in node.users:
        expected[int(str(user.args[1]))] = user.meta["val"]
    return expected


def _memory_order(value: torch.Tensor) -> tuple[int, ...]:
    from executorch.exir.tensor import dim_order_from_stride

    return tuple(dim_order_from_stride(value.stride())) if value.numel() != 0 else tuple(range(value.ndim))


def _check(trace: Trace, tensor: Tensor, holds: bool, complaint: str) -> None:
    if not holds:
        trace.misfit = tensor
        raise InvalidGraph(f"{tensor} {complaint}")


def _as_input(trace: Trace, tensor: Tensor, value: torch.Tensor) -> Array:
    """A delegate gets a pointer. A library that takes shapes as declared is told no more."""
    inspector = trace.partition.inspector
    _check(trace, tensor, inspector.dtype_of(tensor) == value.dtype, f"is given {value.dtype}")
    array: Array = (value.float() if value.dtype is torch.bfloat16 else value).detach().numpy()
    if inspector.library.declared_shapes and array.size != prod(tensor.shape):
        raise NotInterpretable(f"{tensor} is given {list(array.shape)}, and the interpreter lacks dynamic shapes")
    return array.reshape(tensor.shape) if inspector.library.declared_shapes else array


def _as_output(trace: Trace, tensor: Tensor, array: Array, expected: torch.Tensor) -> torch.Tensor:
    inspector = trace.partition.inspector
    _check(trace, tensor, inspector.dtype_of(tensor) == expected.dtype, f"is read as {expected.dtype}")
    order = _memory_order(expected)
    sizes = [expected.shape[axis] for axis in order]
    is_static = all(isinstance(size, int) for size in sizes)
    if inspector.library.declared_shapes and not is_static:
        raise NotInterpretable("the interpreter lacks dynamic shapes")
    if (inspector.library.declared_shapes or not sizes) and array.size == prod(sizes):
        array = array.reshape(sizes)
    fits = array.ndim == len(sizes) and all(
        not isinstance(size, int) or size == have for size, have in zip(sizes, array.shape, strict=True)
    )
    _check(trace, tensor, fits, f"comes out as {list(array.shape)}, where the program has room for {sizes}")
    return torch.tensor(array.copy()).to(expected.dtype).permute(np.argsort(order).tolist())
