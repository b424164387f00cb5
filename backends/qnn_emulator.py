"""Runs any QNN graph on the HTP emulator, by putting it in the place of what ExecuTorch's builders would emit."""

from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import torch

from edge_cts.backends.base import Backend, Program
from edge_cts.backends.qnn_capture import qualcomm
from edge_cts.backends.qnn_serializing import wrap_graph
from edge_cts.reference.emitted.graph import Graph

MAX_RANK = 5


def used_inputs(graph: Graph, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """The arguments of the compiled graph. QNN knows only the tensors that some op reads."""
    read = {tensor for op in graph.ops for tensor in op.inputs}
    return tuple(torch.atleast_1d(value) for tensor, value in zip(graph.inputs, inputs, strict=True) if tensor in read)


def compile_graph(backend: Backend, graph: Graph, inputs: Sequence[torch.Tensor]) -> Program:
    """Compile a graph with one float32 output. Call the result with `used_inputs`."""
    (output,) = graph.outputs
    read = {tensor for op in graph.ops for tensor in op.inputs}
    arguments = [tensor for tensor in graph.inputs if tensor in read]

    def build(edge_program: Any, *_: Any) -> list[Any]:
        # The partitioner orders the delegate's arguments as it likes.
        order = [arguments[int(name.removeprefix("inputs_"))] for name in edge_program.graph_signature.user_inputs]
        return wrap_graph(graph, order)

    with (
        patch.object(qualcomm("partition.qnn_partitioner").QnnOperatorSupport, "is_node_supported", _is_operator),
        patch.object(qualcomm("qnn_preprocess").QnnBackend, "_build_op_wrappers", staticmethod(build)),
    ):
        return backend.lower(_Carrier(output.shape), used_inputs(graph, inputs), None, "fp16")


class _Carrier(torch.nn.Module):
    """Has the graph's signature, and becomes a single delegate. What it computes is never run."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        joined = torch.cat([tensor.reshape(-1).float() for tensor in inputs])
        return joined.sum().repeat(self.shape)


def _is_operator(_support: Any, _submodules: Any, node: torch.fx.Node) -> bool:
    return node.op == "call_function"
