"""Runs any QNN graph on the HTP emulator, by putting it in the place of what ExecuTorch's builders would emit."""

from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from edge_cts.backends.base import Backend, Program
from edge_cts.backends.qnn_capture import qualcomm
from edge_cts.reference.emitted.graph import Encoding, Graph, Op, Tensor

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
        # The partitioner orders the delegate's arguments as it likes, and the runtime binds them by these names.
        order = [arguments[int(name.removeprefix("inputs_"))] for name in edge_program.graph_signature.user_inputs]
        names = {tensor: f"input_{position}_{tensor.name}" for position, tensor in enumerate(order)}
        return _wrap_ops(graph, names | {output: f"output_{output.name}"})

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


def _wrap_ops(graph: Graph, names: dict[Tensor, str]) -> list[Any]:
    bindings = qualcomm("python.PyQnnManagerAdaptor")
    tensors = {tensor for op in graph.ops for tensor in (*op.inputs, *op.outputs)}
    wrappers = {tensor: _wrap_tensor(bindings, graph, tensor, names.get(tensor)) for tensor in tensors}
    return [_wrap_op(bindings, op, wrappers) for op in graph.ops]


def _wrap_tensor(bindings: Any, graph: Graph, tensor: Tensor, name: str | None) -> Any:
    static = tensor.data is not None
    role = "APP_WRITE" if tensor in graph.inputs else "APP_READ" if name else "STATIC" if static else "NATIVE"
    fields = vars(tensor.encoding) if isinstance(tensor.encoding, Encoding) else {}
    return bindings.TensorWrapper(
        name or f"tensor_{tensor.name}",  # The runtime takes a name that starts with input_ or output_ for one.
        getattr(bindings, f"QNN_TENSOR_TYPE_{role}"),
        getattr(bindings, f"QNN_DATATYPE_{tensor.dtype.name}"),
        getattr(bindings, f"QNN_QUANTIZATION_ENCODING_{'SCALE_OFFSET' if fields else 'UNDEFINED'}"),
        fields,
        len(tensor.shape),
        tensor.shape,
        [],
        np.ascontiguousarray(tensor.data if static else []),
        static,
    )


def _wrap_op(bindings: Any, op: Op, wrappers: dict[Tensor, Any]) -> Any:
    wrapper = bindings.PyQnnOpWrapper(op.name, "qti.aisw", op.type)
    wrapper.AddInputTensors([wrappers[tensor] for tensor in op.inputs])
    wrapper.AddOutputTensors([wrappers[tensor] for tensor in op.outputs])
    # Every parameter of the interpreter's ops is unsigned.
    for name, value in op.params.items():
        data = np.array(value, np.uint32)
        if data.ndim:
            wrapper.AddTensorParam(name, bindings.QNN_DATATYPE_UINT_32, data.ndim, data.shape, data, True)
        else:
            wrapper.AddScalarParam(name, bindings.QNN_DATATYPE_UINT_32, {"data": int(data)})
    return wrapper
