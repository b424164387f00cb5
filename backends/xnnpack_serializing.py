"""Writes an emitted graph in the form that XNNPACK's delegate loads."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import (
    CONSTANT_TENSOR_ALIGNMENT,
    serialize_xnnpack_binary,
)
from executorch.exir._serialize._named_data_store import NamedDataStore
from executorch.exir.backend.backend_details import PreprocessResult

from edge_cts.reference.emitted.graph import Array, ChannelEncoding, DynamicEncoding, Encoding, Graph, Op, Tensor
from edge_cts.reference.lowerings.sizes import Varying
from edge_cts.reference.xnnpack import DataType

_NO_VALUE, _NAMED = 2**32 - 1, 2**64 - 1
_INPUT, _OUTPUT = 1, 2


def serialized(graph: Graph, arguments: Sequence[str]) -> PreprocessResult:
    """`arguments` names what the delegate is called with, before its outputs. The graph may leave some of them out."""
    count = len(arguments) + len(graph.outputs)
    table = schema.XNNGraph("0", [], [], count, [], [], [schema.ConstantDataOffset(0, 0)])
    writer, read = Writer(table, NamedDataStore()), {x for op in graph.ops for x in op.inputs}
    for tensor in (x for x in graph.inputs if x in read):
        table.input_ids.append(writer.define(tensor, arguments.index(tensor.name), _INPUT))
    for position, tensor in enumerate(graph.outputs, len(arguments)):
        table.output_ids.append(writer.define(tensor, position, _OUTPUT))
    for op in graph.ops:
        writer.append(op)
    return PreprocessResult(
        serialize_xnnpack_binary(table, bytearray()), {}, writer.store.get_named_data_store_output()
    )


@dataclasses.dataclass
class Writer:
    """Adds to a graph in ExecuTorch's schema. `ids` has the values that are in it already."""

    table: schema.XNNGraph
    store: NamedDataStore
    ids: dict[Tensor, int] = dataclasses.field(default_factory=dict)

    def define(self, tensor: Tensor, position: int = _NO_VALUE, flags: int = 0, use: str = "") -> int:
        number = self.ids[tensor] = len(self.table.xvalues)
        dims = [max(size.values[0], 1) if isinstance(size, Varying) else size for size in tensor.shape]
        held = 0 if tensor.data is None else self._hold(_packed(tensor.data, tensor.dtype), use)
        datatype = schema.XNNDatatype[f"xnn_datatype_{tensor.dtype.name}"]
        value = schema.XNNTensorValue(datatype, len(dims), dims, held, position, flags, number)
        quantized = tensor.encoding and schema.XNNQuantizedTensorValue(value, self._parameters(tensor.encoding))
        self.table.xvalues.append(schema.XValue(quantized or value))
        return number

    def append(self, op: Op) -> None:
        # The weights cache knows packed weights by their name alone, and they depend on all of this.
        use = repr([op.type, op.params, *((x.dtype, x.encoding, x.shape) for x in (*op.inputs, *op.outputs))])
        inputs, outputs = (
            iter([self.ids[x] if x in self.ids and x.data is None else self.define(x, use=use) for x in tensors])
            for tensors in (op.inputs, op.outputs)
        )
        node = getattr(schema, f"XNN{op.type}")
        names = [field.name for field in dataclasses.fields(node)]
        fields = {name: _plain(op.params.get(name, 0)) for name in names}
        fields |= {
            n: next(outputs if n.startswith("output") else inputs, _NO_VALUE) for n in names if n.endswith("_id")
        }
        self.table.xnodes.append(schema.XNode(node(**fields), len(self.table.xnodes), _limits(op.params)))

    def _hold(self, data: bytes, use: str) -> int:
        digest = hashlib.sha256(data)
        digest.update(use.encode())
        self.store.add_named_data(digest.hexdigest(), data, CONSTANT_TENSOR_ALIGNMENT)
        self.table.constant_data.append(schema.ConstantDataOffset(_NAMED, len(data), digest.hexdigest()))
        return len(self.table.constant_data) - 1

    def _parameters(self, encoding: Any) -> Any:
        match encoding:
            case Encoding(scale, offset):
                return schema.PerTensorQuant(scale, -offset)
            case DynamicEncoding(axes):
                return schema.PerTokenDynamicQuant(axes)
            case ChannelEncoding(scales, _, axis, block):
                data = _packed(np.array(scales, np.float32), DataType.bf16 if block else DataType.fp32)
                where = {"scale_buffer_idx": self._hold(data, "scales"), "num_scales": len(scales)}
                if block:
                    return schema.PerChannelGroupQuant([], axis, block, **where)
                return schema.PerChannelQuant([], axis, **where)
        raise TypeError(f"XNNPACK has no encoding {encoding}")


def _packed(data: Array, dtype: Any) -> bytes:
    if dtype is DataType.bf16:
        return torch.tensor(data).bfloat16().view(torch.int16).numpy().tobytes()
    if dtype in (DataType.qcint4, DataType.qbint4):
        # Two to a byte, the low half first, each 8 too large.
        halves = (data + 8).astype(np.uint8)
        return (halves[:, ::2] | halves[:, 1::2] << 4).tobytes()
    return data.tobytes()


def _limits(params: Mapping[str, Any]) -> Any:
    return (
        schema.OutputMinMax(*(_plain(params[end]) for end in ("output_min", "output_max")))
        if "output_min" in params
        else None
    )


def _plain(value: Any) -> Any:
    """As flatc reads it from JSON."""
    value = np.asarray(value).tolist()
    return f"{value:+}" if isinstance(value, float) and not math.isfinite(value) else value
