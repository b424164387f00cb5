"""Reads the graphs that XNNPACK's delegates hold, out of a serialized program."""

import functools
import re
import tempfile
from collections.abc import Mapping
from importlib import resources
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from executorch.backends.xnnpack import serialization
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader
from executorch.exir._serialize._flatbuffer import _run_flatc
from executorch.exir._serialize._program import deserialize_pte_binary

from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reference.emitted.graph import (
    AnyEncoding,
    Array,
    ChannelEncoding,
    DynamicEncoding,
    Encoding,
    Graph,
    Op,
    OtherEncoding,
    Tensor,
)
from edge_cts.reference.emitted.values import as_read
from edge_cts.reference.xnnpack import DataType

NO_VALUE = 2**32 - 1
Weights = Mapping[str, bytes]


def read_graphs(pte: bytes) -> list[Graph]:
    """A graph for each XNNPACK delegate of a program. Inputs and outputs are in the order of its arguments."""
    delegates, weights = delegates_of(pte)
    return [read_graph(delegate, weights) for delegate in delegates]


def delegates_of(pte: bytes) -> tuple[list[bytes], Weights]:
    """What each XNNPACK delegate holds, and the named data that they share."""
    file = deserialize_pte_binary(pte)
    delegates = [each for plan in file.program.execution_plan for each in plan.delegates if each.id == "XnnpackBackend"]
    entries = file.named_data.pte_data if file.named_data else {}
    weights = {key: bytes(file.named_data.buffers[entry.buffer_index]) for key, entry in entries.items()}
    return [bytes(file.program.backend_delegate_data[each.processed.index].data) for each in delegates], weights


def value_name(number: int) -> str:
    return f"v{number}"


def read_graph(delegate: bytes, weights: Weights) -> Graph:
    header = XNNHeader.from_bytes(delegate[: XNNHeader.EXPECTED_LENGTH])
    table = _schema()["XNNGraphT"].InitFromPackedBuf(delegate, header.flatbuffer_offset)

    def constant(index: int) -> bytes:
        entry = table.constantData[index]
        if not entry.namedKey:
            return delegate[header.constant_data_offset + entry.offset :][: entry.size]
        if (key := entry.namedKey.decode()) not in weights:
            raise NotInterpretable(f"the weight {key} is not in the program's file")
        return weights[key]

    tensors, arguments = {}, {}
    for value in (each.xvalueUnion for each in table.xvalues or ()):
        plain = getattr(value, "tensorValue", value)
        tensors[plain.idOut] = _tensor(plain, getattr(value, "quantParams", None), constant)
        arguments[plain.idOut] = plain.externalId

    def externals(ids: Array | None) -> tuple[Tensor, ...]:
        return tuple(tensors[number] for number in sorted(() if ids is None else ids, key=arguments.__getitem__))

    ops = tuple(_op(position, node, tensors) for position, node in enumerate(table.xnodes or ()))
    return Graph(externals(table.inputIds), ops, externals(table.outputIds))


@functools.cache
def _schema() -> dict[str, Any]:
    """Python accessors for the installed schema. They are exact, where flatc's JSON keeps six decimals of a scale."""
    schema = resources.files(serialization) / "schema.fbs"
    names: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder, resources.as_file(schema) as path:
        _run_flatc(["--python", "--gen-object-api", "--gen-onefile", "-o", folder, str(path)])
        exec(Path(folder, "schema_generated.py").read_bytes(), names)
    # flatc defines XnodeUnionCreator, and calls it as XNodeUnionCreator.
    creators = {name.lower(): value for name, value in names.items() if name.endswith("Creator")}
    for name in list(names):
        if creator := creators.get(f"{name}Creator".lower()):
            names[f"{name}Creator"] = creator
    return names


def _member(enumeration: str, number: int) -> str:
    return str(next(name for name, value in vars(_schema()[enumeration]).items() if value == number))


def _op(position: int, node: Any, tensors: Mapping[int, Tensor]) -> Op:
    fields = {**vars(node.xnodeUnion), **(vars(node.outputMinMax) if node.outputMinMax else {})}
    inputs, outputs, params = list[Tensor](), list[Tensor](), {}
    for name, value in fields.items():
        if not name.endswith("Id"):
            if value is not None and (name != "flags" or value):
                params[re.sub("[A-Z]", r"_\g<0>", name).lower()] = np.asarray(value).tolist()
        elif value != NO_VALUE:
            if value not in tensors:
                raise InvalidGraph(f"node {position} uses the value {value}, which is not defined")
            (outputs if name.startswith("output") else inputs).append(tensors[value])
    node_type = _member("XNodeUnion", node.xnodeUnionType).removeprefix("XNN")
    return Op(node_type, f"node {position}", tuple(inputs), tuple(outputs), params)


def _tensor(value: Any, quantization: Any, constant: Any) -> Tensor:
    name, type_name = value_name(value.idOut), _member("XNNDatatype", value.datatype).removeprefix("xnn_datatype_")
    if type_name not in DataType.__members__:
        raise NotInterpretable(f"the interpreter lacks the type {type_name}")
    dtype, shape = DataType[type_name], () if value.dims is None else tuple(value.dims.tolist())
    encoding = None if quantization is None else _encoding(quantization, constant)
    data = _elements(constant(value.constantBufferIdx), dtype, shape) if value.constantBufferIdx else None
    return Tensor(name, dtype, shape, encoding, data)


def _encoding(table: Any, constant: Any) -> AnyEncoding:
    match kind := type(table).__name__.removesuffix("T"):
        case "PerTensorQuant":
            return Encoding(table.scale, -table.zeroPoint)
        case "PerTokenDynamicQuant":
            return DynamicEncoding(table.numNonbatchDims)
        case "PerChannelQuant" | "PerChannelGroupQuant":
            block, scales = getattr(table, "groupSize", None), table.scale
            if table.scaleBufferIdx:
                held_as = DataType.bf16 if block else DataType.fp32
                scales = _elements(constant(table.scaleBufferIdx), held_as, (table.numScales,))
            return ChannelEncoding(tuple(scales.tolist()), (0,) * len(scales), table.channelDim, block)
    return OtherEncoding(kind, vars(table))


def _elements(memory: bytes, dtype: DataType, shape: tuple[int, ...]) -> Array:
    if dtype is DataType.bf16:
        memory = (np.frombuffer(memory, np.uint16).astype(np.uint32) << 16).tobytes()
    elif dtype in (DataType.qcint4, DataType.qbint4):
        # Two to a byte, the low half first, each 8 too large. A row starts on a new byte.
        pairs = np.frombuffer(memory, np.uint8).reshape(shape[0], -1, 1)
        rows = np.concatenate([pairs & 15, pairs >> 4], -1).reshape(shape[0], -1)
        memory = (rows[:, : prod(shape[1:])].astype(np.int8) - 8).tobytes()
    return as_read(memory, dtype.storage, shape)
