"""Runs a lowered program with an interpreter in the place of each delegate, and eager PyTorch for the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import torch
from executorch.exir.delegate import executorch_call_delegate
from executorch.exir.tensor import dim_order_from_stride
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.backends.xnnpack_partitions import Partition
from edge_cts.reference import qnn, xnnpack
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reference.emitted.graph import Array, Tensor
from edge_cts.reference.emitted.values import Stored

__all__ = ["InterpretedProgram", "Trace"]


@dataclass
class Trace:
    """One call of a delegate, as far as it got."""

    partition: Partition
    arguments: list[Any] = field(default_factory=list)  # with their axes in the order of memory
    stored: Stored = field(default_factory=dict)
    misfit: Tensor | None = None  # an input or output that is not what the program passes or expects


class InterpretedProgram:
    """A Runnable. `half` rounds QNN's float32 tensors to float16, and `watch` is shown each call of a delegate."""

    def __init__(
        self,
        edge: ExportedProgram,
        partitions: Mapping[bytes, Partition],
        half: bool = False,
        watch: Callable[[Trace], None] = lambda trace: None,
    ) -> None:
        self.edge, self.partitions, self.half, self.watch = edge, partitions, half, watch
        self.state = tree_map_only(torch.Tensor, torch.clone, {**edge.state_dict, **edge.constants})

    def __call__(self, *inputs: Any) -> list[Any]:
        signature, given = self.edge.graph_signature, iter(inputs)
        # By the name that an output has for it, if the model updates it.
        held = {
            spec.target or spec.arg.name: next(given) if spec.kind is InputKind.USER_INPUT else self.state[spec.target]
            for spec in signature.input_specs
        }
        results = _Interpreter(self.edge.graph_module, self).run(*held.values(), enable_io_processing=False)
        outputs = list(zip(signature.output_specs, tree_map_only(torch.Tensor, torch.clone, results), strict=True))
        for spec, value in outputs:
            if spec.kind is not OutputKind.USER_OUTPUT:
                held[str(spec.target)].copy_(value)
        return [value for spec, value in outputs if spec.kind is OutputKind.USER_OUTPUT]

    def call_delegate(self, node: Node, delegate: Any, arguments: Sequence[Any]) -> list[torch.Tensor]:
        if delegate.processed_bytes not in self.partitions:
            raise NotInterpretable(f"the graph of the delegate {delegate.backend_id} was not captured")
        trace = Trace(self.partitions[delegate.processed_bytes])
        for source, value in zip(node.args[1:], arguments, strict=True):
            is_tensor = isinstance(source, Node) and isinstance(value, torch.Tensor)
            trace.arguments.append(value.permute(_memory_order(source.meta["val"])) if is_tensor else value)  # type: ignore[union-attr]
        try:
            return self._run(trace, _expected_results(node))
        finally:
            self.watch(trace)

    def _run(self, trace: Trace, expected: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        graph, is_qnn = trace.partition.graph, trace.partition.op_set == "qnn"
        tensors = [value for value in trace.arguments if isinstance(value, torch.Tensor)]
        if len(graph.inputs) != len(tensors):
            raise NotInterpretable(f"the graph has {len(graph.inputs)} inputs, and is called with {len(tensors)}")
        arrays = [_as_input(trace, tensor, value, is_qnn) for tensor, value in zip(graph.inputs, tensors, strict=True)]
        if is_qnn and not (graph.inputs and graph.ops):
            raise InvalidGraph("QNN takes no graph without inputs or ops")
        if is_qnn:
            results = qnn.interpret(graph, arrays, trace.stored, self.half)
        else:
            results = xnnpack.interpret(graph, arrays, trace.stored)
        if len(results) != len(expected):
            raise NotInterpretable(f"the graph has {len(results)} outputs, and the program reads {len(expected)}")
        return [_as_output(trace, *each, is_qnn) for each in zip(graph.outputs, results, expected, strict=True)]


class _Interpreter(Interpreter):
    def __init__(self, module: GraphModule, program: InterpretedProgram) -> None:
        super().__init__(module)
        self.extra_traceback, self.program = False, program

    def run_node(self, n: Node) -> Any:
        if n.op == "get_attr" and isinstance(nested := self.fetch_attr(str(n.target)), GraphModule):
            return lambda *args: _Interpreter(nested, self.program).run(*args, enable_io_processing=False)
        if n.target is executorch_call_delegate:
            (delegate, *arguments), _ = self.fetch_args_kwargs_from_env(n)
            return self.program.call_delegate(n, delegate, arguments)
        if n.target is torch.ops.higher_order.cond:
            (condition, then, otherwise, operands), _ = self.fetch_args_kwargs_from_env(n)
            return (then if condition else otherwise)(*operands)
        return super().run_node(n)


def _expected_results(node: Node) -> list[torch.Tensor]:
    """As the rest of the program sees them. A result that nothing reads is as the delegate's own graph has it."""
    expected = list(tree_leaves(node.meta["val"]))
    for user in node.users:
        expected[int(str(user.args[1]))] = user.meta["val"]
    return expected


def _memory_order(value: torch.Tensor) -> tuple[int, ...]:
    return tuple(dim_order_from_stride(value.stride())) if value.numel() != 0 else tuple(range(value.ndim))


def _check(trace: Trace, tensor: Tensor, holds: bool, complaint: str) -> None:
    if not holds:
        trace.misfit = tensor
        raise InvalidGraph(f"{tensor} {complaint}")


def _has_type(tensor: Tensor, dtype: torch.dtype) -> bool:
    name = "bfloat16" if tensor.dtype is xnnpack.DataType.bf16 else tensor.dtype.storage.name
    return str(dtype) == f"torch.{name}"


def _as_input(trace: Trace, tensor: Tensor, value: torch.Tensor, as_declared: bool) -> Array:
    """A delegate gets a pointer. XNNPACK is told the shape too, and QNN takes the one that was declared."""
    _check(trace, tensor, _has_type(tensor, value.dtype), f"is given {value.dtype}")
    array: Array = (value.float() if value.dtype is torch.bfloat16 else value).detach().numpy()
    if as_declared and array.size != prod(tensor.shape):
        raise NotInterpretable(f"{tensor} is given {list(array.shape)}, and the interpreter lacks QNN's dynamic shapes")
    return array.reshape(tensor.shape) if as_declared else array


def _as_output(trace: Trace, tensor: Tensor, array: Array, expected: torch.Tensor, as_declared: bool) -> torch.Tensor:
    _check(trace, tensor, _has_type(tensor, expected.dtype), f"is read as {expected.dtype}")
    order = _memory_order(expected)
    sizes = [expected.shape[axis] for axis in order]
    if all(isinstance(size, int) for size in sizes) and (as_declared or not sizes) and array.size == prod(sizes):
        array = array.reshape(sizes)
    elif as_declared and not all(isinstance(size, int) for size in sizes):
        raise NotInterpretable("the interpreter lacks QNN's dynamic shapes")
    fits = array.ndim == len(sizes) and all(
        not isinstance(size, int) or size == have for size, have in zip(sizes, array.shape, strict=True)
    )
    _check(trace, tensor, fits, f"comes out as {list(array.shape)}, where the program has room for {sizes}")
    return torch.tensor(array.copy()).to(expected.dtype).permute(np.argsort(order).tolist())
