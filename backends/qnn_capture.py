"""Reads the graphs that ExecuTorch's QNN builders emit, for any model."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from math import prod
from typing import Any
from unittest.mock import patch

import numpy as np

from edge_cts.backends.qnn_sdk import load_sdk
from edge_cts.reference.emitted.graph import (
    AnyEncoding,
    Array,
    ChannelEncoding,
    Encoding,
    Graph,
    Op,
    OtherEncoding,
    Shape,
    Tensor,
)
from edge_cts.reference.emitted.values import as_read
from edge_cts.reference.qnn import DataType

# ExecuTorch's names for a delegate's inputs, such as input_0_x@0. Its runtime binds arguments by that number.
_INPUT_NAME = re.compile(r"input_(?P<position>\d+)_(?:mutbuf_\d+_)?(?P<node>.+)@\d+")


def qualcomm(module: str) -> Any:
    """A module of executorch.backends.qualcomm, imported once the SDK is loaded."""
    load_sdk()
    return import_module(f"executorch.backends.qualcomm.{module}")


@contextmanager
def capture_graphs() -> Iterator[list[Graph]]:
    """Give a list that gains a graph for each partition that is built inside the `with` block.

    A graph is added before QNN compiles it, so it is there even if the lowering then fails. Its inputs are in the
    order of the delegate's arguments, and its outputs in the order in which they are written.
    """
    bindings = qualcomm("python.PyQnnManagerAdaptor")
    backend = qualcomm("qnn_preprocess").QnnBackend
    build = backend._build_op_wrappers
    graphs: list[Graph] = []

    def build_and_record(*args: Any, **kwargs: Any) -> Any:
        with patch.multiple(bindings, **_recording_classes(bindings)):
            wrappers = build(*args, **kwargs)
        if not isinstance(wrappers, bytes):  # A precompiled context has no ops to read.
            graphs.append(_assemble(wrappers))
        return wrappers

    with patch.object(backend, "_build_op_wrappers", staticmethod(build_and_record)):
        yield graphs


def source_name(tensor: Tensor) -> str:
    """The name of the fx node that an input of a captured graph stands for."""
    return _parse_input(tensor)["node"]


def _parse_input(tensor: Tensor) -> re.Match[str]:
    match = _INPUT_NAME.fullmatch(tensor.name)
    if match is None:
        raise ValueError(f"{tensor.name} is not named like the input of a delegate")
    return match


def _recording_classes(bindings: Any) -> dict[str, Any]:
    """The bindings cannot give back static data or parameters, so these subclasses note what they are handed."""

    class TensorWrapper(bindings.TensorWrapper):  # type: ignore[misc]
        def __init__(self, *args: Any) -> None:
            super().__init__(*args)
            name, role, data_type, encoding, fields, _, dims, _, data, _ = args
            dtype, shape = _data_type(data_type), tuple(map(int, dims)) or (1,)  # A few builders do emit rank 0.
            self.role = role.name.removeprefix("QNN_TENSOR_TYPE_")
            static = _as_read(data, dtype, shape) if self.role == "STATIC" else None
            if static is not None and (spare := 8 - fields.get("bitwidth", 8)) and dtype is DataType.SFIXED_POINT_8:
                static = static << spare >> spare  # QNN reads the low bits, with their sign.
            self.tensor = Tensor(name, dtype, shape, _encoding(encoding, fields, shape), static)

    class PyQnnOpWrapper(bindings.PyQnnOpWrapper):  # type: ignore[misc]
        def __init__(self, name: str, package: str, op_type: str) -> None:
            super().__init__(name, package, op_type)
            self.name, self.type = name, op_type
            self.inputs: list[Any] = []
            self.outputs: list[Any] = []
            self.params: dict[str, Any] = {}

        def AddInputTensors(self, tensors: Sequence[Any]) -> None:
            super().AddInputTensors(tensors)
            self.inputs = list(tensors)

        def AddOutputTensors(self, tensors: Sequence[Any]) -> None:
            super().AddOutputTensors(tensors)
            self.outputs = list(tensors)

        def AddScalarParam(self, name: str, data_type: Any, fields: dict[str, Any]) -> None:
            super().AddScalarParam(name, data_type, fields)
            self.params[name] = np.asarray(fields["data"]).astype(_data_type(data_type).storage).item()

        def AddTensorParam(self, name: str, data_type: Any, rank: int, dims: Any, data: Array, copy: bool) -> None:
            super().AddTensorParam(name, data_type, rank, dims, data, copy)
            self.params[name] = _as_read(data, _data_type(data_type), tuple(dims)).tolist()

    return {"TensorWrapper": TensorWrapper, "PyQnnOpWrapper": PyQnnOpWrapper}


def _data_type(data_type: Any) -> DataType:
    return DataType[data_type.name.removeprefix("QNN_DATATYPE_")]


def _encoding(encoding: Any, fields: dict[str, Any], shape: Shape) -> AnyEncoding | None:
    kind = encoding.name.removeprefix("QNN_QUANTIZATION_ENCODING_")
    if kind in ("SCALE_OFFSET", "BW_SCALE_OFFSET"):
        return Encoding(float(np.float32(fields["scale"])), int(fields["offset"]))
    if kind in ("AXIS_SCALE_OFFSET", "BW_AXIS_SCALE_OFFSET"):
        pairs = fields["scale_offset"]
        return ChannelEncoding(tuple(pairs["scale"].tolist()), tuple(pairs["offset"].tolist()), int(fields["axis"]))
    if kind == "BLOCKWISE_EXPANSION" and (blocks := _block_encoding(fields, shape)):
        return blocks
    return None if kind == "UNDEFINED" else OtherEncoding(kind, dict(fields))


def _block_encoding(fields: dict[str, Any], shape: Shape) -> ChannelEncoding | None:
    """A block's scale is an integer times its channel's. The order of blocks is established only for a matrix."""
    axis, channels = int(fields["axis"]), fields["block_scale_offset"]
    if prod(shape[:-2]) != 1 or axis < len(shape) - 2:
        return None
    steps = np.reshape(fields["block_scales"], (len(channels), -1))
    block = prod(shape) // steps.size
    scales, offsets = channels["scale"][:, None] * steps, np.broadcast_to(channels["offset"][:, None], steps.shape)
    if axis == len(shape) - 1:  # A block then runs down a column, so each element is given its own scale.
        scales, offsets, block = scales.T.repeat(block, 0), offsets.T.repeat(block, 0), 1
    return ChannelEncoding(tuple(scales.ravel().tolist()), tuple(offsets.ravel().tolist()), axis, block)


def _as_read(data: Array, dtype: DataType, shape: tuple[int, ...]) -> Array:
    """QNN reads the memory as the declared type, whatever the array's own type and strides."""
    return as_read(data.ravel(order="K").tobytes(), dtype.storage, shape)


def _assemble(wrappers: Sequence[Any]) -> Graph:
    # QNN knows a tensor by its name, so the first wrapper of a name stands for the rest.
    first: dict[str, Any] = {}

    def tensors(group: Sequence[Any]) -> tuple[Tensor, ...]:
        return tuple(first.setdefault(wrapper.tensor.name, wrapper).tensor for wrapper in group)

    ops = tuple(Op(op.type, op.name, tensors(op.inputs), tensors(op.outputs), op.params) for op in wrappers)
    inputs = [wrapper.tensor for wrapper in first.values() if wrapper.role == "APP_WRITE"]
    outputs = [wrapper.tensor for wrapper in first.values() if wrapper.role == "APP_READ"]
    inputs.sort(key=lambda tensor: int(_parse_input(tensor)["position"]))
    return Graph(tuple(inputs), ops, tuple(outputs))
