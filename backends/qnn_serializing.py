"""Writes an emitted graph for QNN's real library, which validates its ops and compiles it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from edge_cts.backends.qnn_capture import qualcomm
from edge_cts.reference.emitted.graph import ChannelEncoding, Encoding, Graph, Op, Tensor
from edge_cts.reference.qnn import DataType
from edge_cts.reference.qnn.lowering import QnnOps

_SIGNED = {("Gather", "axis"), ("StridedSlice", "ranges"), ("Pad", "pad_constant_value")}  # other integers are not


class OpWriter:
    """Makes ExecuTorch's wrappers of ops.

    `wrappers` has those of the tensors that are inputs or outputs, or that other ops know. The rest are made here.
    QNN knows ops and tensors by their names, which `prefix` keeps apart from others'.
    """

    def __init__(self, wrappers: Mapping[Tensor, Any], prefix: str = "") -> None:
        self._wrappers, self._prefix = dict(wrappers), prefix

    def op(self, op: Op) -> Any:
        bindings = _bindings()
        wrapper = bindings.PyQnnOpWrapper(self._prefix + op.name, "qti.aisw", op.type)
        wrapper.AddInputTensors(list(map(self._tensor, op.inputs)))
        wrapper.AddOutputTensors(list(map(self._tensor, op.outputs)))
        for name, value in op.params.items():
            integer = DataType.INT_32 if (op.type, name) in _SIGNED else DataType.UINT_32
            dtype = {"b": DataType.BOOL_8, "f": DataType.FLOAT_32}.get(np.asarray(value).dtype.kind, integer)
            data = np.array(value, dtype.storage)
            if data.ndim:
                wrapper.AddTensorParam(name, _data_type(dtype), data.ndim, data.shape, data, True)
            else:
                wrapper.AddScalarParam(name, _data_type(dtype), {"data": data.item()})
        return wrapper

    def _tensor(self, tensor: Tensor) -> Any:
        if tensor not in self._wrappers:
            # The runtime looks for input_, output_ and mutbuf_ in a name, so the model's own names stay out of it.
            name = f"{self._prefix}tensor.{len(self._wrappers)}"
            self._wrappers[tensor] = wrap_tensor(tensor, name, "NATIVE" if tensor.data is None else "STATIC")
        return self._wrappers[tensor]


def wrap_tensor(tensor: Tensor, name: str, role: str) -> Any:
    """`role` is NATIVE, STATIC, APP_WRITE for an input, or APP_READ for an output."""
    bindings, (kind, fields) = _bindings(), _encoding(tensor)
    data = np.ascontiguousarray([] if tensor.data is None else tensor.data, tensor.dtype.storage)
    dtype = tensor.dtype
    if dtype is DataType.SFIXED_POINT_4:  # in the low half of a byte
        dtype, kind, fields, data = DataType.SFIXED_POINT_8, f"BW_{kind}", fields | {"bitwidth": 4}, data & 0x0F
    return bindings.TensorWrapper(
        name,
        getattr(bindings, f"QNN_TENSOR_TYPE_{role}"),
        _data_type(dtype),
        getattr(bindings, f"QNN_QUANTIZATION_ENCODING_{kind}"),
        fields,
        len(tensor.shape),
        tensor.shape,
        [],
        data,
        tensor.data is not None,
    )


def wrap_graph(graph: Graph, arguments: Sequence[Tensor]) -> list[Any]:
    """For a delegate that is called with these inputs.

    The runtime binds inputs by the number in their names, and outputs in the order in which they are written.
    QNN knows only the tensors that some op reads.
    """
    ops, outputs = list(graph.ops), graph.outputs
    read = {tensor for op in ops for tensor in op.inputs}
    ops += [_copying(tensor, f"unread.{at}") for at, tensor in enumerate(arguments) if tensor not in read]
    if tuple(tensor for op in ops for tensor in op.outputs if tensor in outputs) != outputs:
        copies = [_copying(tensor, f"in_order.{at}") for at, tensor in enumerate(outputs)]
        ops, outputs = ops + copies, tuple(op.outputs[0] for op in copies)
    borders = {tensor: wrap_tensor(tensor, f"input_{at}_", "APP_WRITE") for at, tensor in enumerate(arguments)}
    borders |= {tensor: wrap_tensor(tensor, f"output_{at}_", "APP_READ") for at, tensor in enumerate(outputs)}
    return list(map(OpWriter(borders).op, ops))


class Library:
    """QNN, set up by ExecuTorch's compile specs. It is opened when it is first needed, and may be again."""

    def __init__(self, compile_specs: Sequence[Any]) -> None:
        self._options = qualcomm("partition.utils").generate_qnn_executorch_option(compile_specs)
        self._manager: Any = None
        self._answers: dict[str, bool] = {}

        class ValidatedOps(QnnOps):
            accepts = staticmethod(self.accepts)

        self.op_set: type[QnnOps] = ValidatedOps  # which refuses what the library rejects

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._manager:
            self._manager.Destroy()
        self._manager = None

    def accepts(self, op: Op) -> bool:
        """It is not shown the values of constants."""
        tensors = [(x.dtype, x.shape, x.encoding, x.data is None) for x in (*op.inputs, *op.outputs)]
        if (question := repr((op.type, op.params, tensors))) not in self._answers:
            blank = [x if x.data is None else replace(x, data=np.zeros_like(x.data)) for x in op.inputs]
            wrapper = OpWriter({}).op(replace(op, inputs=tuple(blank)))
            self._answers[question] = self._opened().IsNodeSupportedByBackend([wrapper.GetOpWrapper()])
        return self._answers[question]

    def compile(self, method: str, wrappers: Sequence[Any]) -> bytes:
        """A context binary. The runtime looks its graph up by the name of the method that runs."""
        manager = self._opened()
        manager.InitContext([method])
        try:
            binary = bytes(manager.Compile([method], [[each.GetOpWrapper() for each in wrappers]]))
        finally:
            manager.DestroyContext()
        if not binary:
            raise RuntimeError("QNN could not compile the graph; its log says why")
        return binary

    def _opened(self) -> Any:
        if not self._manager:
            manager = _bindings().QnnManager(self._options)
            if manager.InitBackend().value:
                raise RuntimeError("QNN could not be started; its log says why")
            self._manager = manager
        return self._manager


def _copying(x: Tensor, name: str) -> Op:
    return Op("Reshape", name, (x,), (replace(x, name=name),))


def _encoding(tensor: Tensor) -> tuple[str, dict[str, Any]]:
    match tensor.encoding:
        case None:
            return "UNDEFINED", {}
        case Encoding(scale, offset):
            return "SCALE_OFFSET", {"scale": scale, "offset": offset}
        case ChannelEncoding(scales, offsets, axis, None):
            pairs = np.array(list(zip(scales, offsets, strict=True)), [("scale", np.float32), ("offset", np.int32)])
            return "AXIS_SCALE_OFFSET", {"axis": axis, "scale_offset": pairs}
    raise ValueError(f"cannot write the encoding of {tensor}")


def _data_type(dtype: Any) -> Any:
    return getattr(_bindings(), f"QNN_DATATYPE_{dtype.name}")


def _bindings() -> Any:
    return qualcomm("python.PyQnnManagerAdaptor")
