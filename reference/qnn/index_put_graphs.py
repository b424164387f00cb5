"""Lowers `index_put` with what stands around one: `clone`, constants, and per-tensor quantize and dequantize.

Where `x`, `values` and the result share an encoding, ScatterNd works on the quantized tensors, and the untouched
elements keep their very bits. Where they do not, it works in float between Dequantize and Quantize, as PyTorch does:
forcing `x` into the encoding of `values` would clip it.
"""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Encoding, Graph, Tensor
from edge_cts.reference.lowerings.driver import lower_with
from edge_cts.reference.lowerings.movement import reshape
from edge_cts.reference.lowerings.site import Site
from edge_cts.reference.qnn.builder import Builder, data_type
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.rules.indexing import put

_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"


def lower_index_put(program: ExportedProgram | GraphModule) -> Graph:
    """Give a graph with the program's inputs and outputs, in order. The program is only read."""
    return lower_with(program, Builder(), _RULES.get)


def _quantize(builder: Builder, site: Site) -> Tensor:
    dtype, encoding = _quantization(site.node)
    stored = _stored(builder, site.x)
    if stored is not None and (stored.dtype, stored.encoding) == (dtype, encoding):
        return stored
    return builder.add("Quantize", [site.x], dtype, site.x.shape, encoding)


def _dequantize(builder: Builder, site: Site) -> Tensor:
    source, (dtype, encoding) = site.x, _quantization(site.node)
    if source.data is not None:
        source = Tensor(site.node.name, dtype, source.shape, encoding, source.data)
    if (source.dtype, source.encoding) != (dtype, encoding):
        raise Refused("its input is neither a constant nor quantized with the same parameters")
    return _real(builder, source)


def _real(builder: Builder, stored: Tensor) -> Tensor:
    return builder.add("Dequantize", [stored], DataType.FLOAT_32, stored.shape)


def _stored(builder: Builder, real: Tensor) -> Tensor | None:
    """The quantized tensor that a float one was made from."""
    return next((op.inputs[0] for op in builder.ops if op.type == "Dequantize" and real in op.outputs), None)


def _index_put(builder: Builder, site: Site) -> Tensor:
    node, x, values = site.node, site.x, site["values"]
    stored_x, stored_values = _stored(builder, x), _stored(builder, values)
    quantized = False
    if stored_x and stored_values and all(str(user.target) == _QUANTIZE for user in node.users):
        formats = {(tensor.dtype, tensor.encoding) for tensor in (stored_x, stored_values)}
        if len(formats.union(map(_quantization, node.users))) == 1:
            x, values, quantized = stored_x, stored_values, True
    _check_range(x, site["indices"])
    result = put(builder, site, x, values)
    return _real(builder, result) if quantized else result


def _check_range(x: Tensor, indices: list[Tensor | None]) -> None:
    for axis, (index, size) in enumerate(zip(indices, x.shape, strict=False)):
        known = index.data if index and index.dtype.storage.kind == "i" else None
        if known is not None and size and ((known < -size) | (known >= size)).any():
            raise Refused(f"index {axis} is out of range for an axis of size {size}")


def _quantization(node: Node) -> tuple[DataType, Encoding]:
    arguments: tuple[Any, ...] = node.args
    _, scale, zero_point, lowest, highest, dtype = arguments
    if node.kwargs.get("out_dtype") not in (None, torch.float32):
        raise Refused("it does not give float32")
    if (lowest, highest) != (torch.iinfo(dtype).min, torch.iinfo(dtype).max):
        raise Refused(f"it saturates at [{lowest}, {highest}], and QNN only at the limits of {dtype}")
    return data_type(str(dtype).removeprefix("torch."), quantized=True), Encoding(scale, -zero_point)


_RULES: dict[str, Any] = {
    "aten.clone.default": reshape,
    "aten.lift_fresh_copy.default": reshape,
    "aten.index_put.default": _index_put,
    _QUANTIZE: _quantize,
    "quantized_decomposed.dequantize_per_tensor.default": _dequantize,
}
