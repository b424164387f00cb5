"""Turns an ATen graph of `index_put` nodes into a QNN graph, or refuses it by naming a node.

Besides `index_put` it takes what stands around one: `clone`, constants, and per-tensor quantize and dequantize.
Where `x`, `values` and the result share an encoding, ScatterNd works on the quantized tensors, and the untouched
elements keep their very bits. Where they do not, it works in float between Dequantize and Quantize, as PyTorch does:
forcing `x` into the encoding of `values` would clip it.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from edge_cts.reference.qnn.builder import Builder
from edge_cts.reference.qnn.errors import Refused
from edge_cts.reference.qnn.graph import DATA_TYPES, DataType, Encoding, Graph, Shape, Tensor
from edge_cts.reference.qnn.index_put import Operand, add_index_put

__all__ = ["lower_index_put"]

QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"


def lower_index_put(program: ExportedProgram | GraphModule) -> Graph:
    """Give a graph with the program's inputs and outputs, in order. The program is only read."""
    module = program.module(check_guards=False) if isinstance(program, ExportedProgram) else program
    return _Lowering(module).graph()


class _Lowering:
    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.builder = Builder()
        self.tensors: dict[Node, Tensor] = {}
        self.dequantized_from: dict[Tensor, Tensor] = {}

    def graph(self) -> Graph:
        rules: dict[str, Callable[[Node], Tensor]] = {
            "placeholder": self._input,
            "get_attr": self._constant,
            "aten.clone.default": self._alias,
            "aten.lift_fresh_copy.default": self._alias,
            "aten.index_put.default": self._index_put,
            QUANTIZE: self._quantize,
            DEQUANTIZE: self._dequantize,
        }
        *nodes, output = self.module.graph.nodes
        for node in nodes:
            kind = str(node.target) if node.op == "call_function" else node.op
            if kind == "aten.index_put_.default":
                raise _refuse(node, "it works in place; call run_decompositions() on the program first")
            if kind not in rules:
                raise _refuse(node, f"there is no lowering of {kind}")
            self.tensors[node] = rules[kind](node)

        inputs = tuple(self.tensors[node] for node in nodes if node.op == "placeholder")
        outputs: list[Tensor] = []
        for result in torch.utils._pytree.tree_leaves(output.args):
            if not isinstance(result, Node):
                raise _refuse(output, f"{result!r} is not a tensor")
            tensor = self.tensors[result]
            # Each output must be written by an op of its own.
            needs_copy = tensor in inputs or tensor in outputs or tensor.data is not None
            outputs.append(self.builder.copy(tensor) if needs_copy else tensor)
        return Graph(inputs, tuple(self.builder.ops), tuple(outputs)).without_dead_ops()

    def _input(self, node: Node) -> Tensor:
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor):
            raise _refuse(node, "it is not known to be a tensor")
        if not all(isinstance(size, int) for size in value.shape):
            raise _refuse(node, f"its shape {list(value.shape)} is dynamic")
        return Tensor(node.name, _data_type(node, value.dtype), tuple(value.shape) or (1,))

    def _constant(self, node: Node) -> Tensor:
        value = attrgetter(str(node.target))(self.module)
        if not isinstance(value, torch.Tensor):
            raise _refuse(node, "it is not a tensor")
        dtype = _data_type(node, value.dtype)
        data = np.array(value.detach().numpy(), ndmin=1)
        return Tensor(node.name, dtype, data.shape, data=data)

    def _alias(self, node: Node) -> Tensor:
        return self.tensors[node.all_input_nodes[0]]

    def _quantize(self, node: Node) -> Tensor:
        source = self._alias(node)
        dtype, encoding = _quantization(node)
        stored = self._stored(node.all_input_nodes[0])
        if stored is not None and (stored.dtype, stored.encoding) == (dtype, encoding):
            return stored
        return self.builder.add("Quantize", [source], dtype, source.shape, encoding)

    def _dequantize(self, node: Node) -> Tensor:
        source = self._alias(node)
        dtype, encoding = _quantization(node)
        if source.data is not None:
            source = Tensor(node.name, dtype, source.shape, encoding, source.data)
        if (source.dtype, source.encoding) != (dtype, encoding):
            raise _refuse(node, "its input is neither a constant nor quantized with the same parameters")
        return self._real(source)

    def _real(self, stored: Tensor) -> Tensor:
        real = self.builder.add("Dequantize", [stored], DataType.FLOAT_32, stored.shape)
        self.dequantized_from[real] = stored
        return real

    def _stored(self, node: Node) -> Tensor | None:
        """The quantized tensor that a float one was made from."""
        return self.dequantized_from.get(self.tensors[node])

    def _index_put(self, node: Node) -> Tensor:
        arguments: dict[str, Any] = dict(zip(("self", "indices", "values", "accumulate"), node.args, strict=False))
        arguments |= node.kwargs
        x, values = self.tensors[arguments["self"]], self.tensors[arguments["values"]]
        indices = [index and Operand(self.tensors[index], _shape(index)) for index in arguments["indices"]]
        _check_operands(node, x, indices, values)

        stored_x, stored_values = self._stored(arguments["self"]), self._stored(arguments["values"])
        quantized = False
        if stored_x and stored_values and all(str(user.target) == QUANTIZE for user in node.users):
            formats = {(tensor.dtype, tensor.encoding) for tensor in (stored_x, stored_values)}
            if len(formats.union(map(_quantization, node.users))) == 1:
                x, values, quantized = stored_x, stored_values, True
        operand = Operand(values, _shape(arguments["values"]))
        try:
            result = add_index_put(self.builder, x, indices, operand, arguments.get("accumulate", False))
        except ValueError as error:  # Export does not check these shapes.
            raise _refuse(node, f"its indices and values do not fit: {error}") from error
        return self._real(result) if quantized else result


def _check_operands(node: Node, x: Tensor, indices: list[Operand | None], values: Tensor) -> None:
    if 0 in x.shape:
        raise _refuse(node, "it writes to an empty tensor, and QNN has none")
    if x.dtype is not values.dtype:
        raise _refuse(node, f"it writes {values.dtype.name} values into {x.dtype.name}")
    if len(indices) > len(x.shape):
        raise _refuse(node, f"it has {len(indices)} indices for {len(x.shape)} axes")
    if not any(indices):
        raise _refuse(node, "it has no index tensor")
    for axis, index in enumerate(indices):
        if index is None:
            continue
        if index.tensor.dtype in (DataType.BOOL_8, DataType.UINT_8):
            raise _refuse(node, f"index {axis} is a boolean mask, so the number of writes is not known until it runs")
        if index.tensor.dtype not in (DataType.INT_32, DataType.INT_64):
            raise _refuse(node, f"index {axis} is {index.tensor.dtype.name}")
        known, size = index.tensor.data, x.shape[axis]
        if known is not None and ((known < -size) | (known >= size)).any():
            raise _refuse(node, f"index {axis} is out of range for an axis of size {size}")


def _quantization(node: Node) -> tuple[DataType, Encoding]:
    arguments: tuple[Any, ...] = node.args
    _, scale, zero_point, lowest, highest, dtype = arguments
    if node.kwargs.get("out_dtype") not in (None, torch.float32):
        raise _refuse(node, "it does not give float32")
    if (lowest, highest) != (torch.iinfo(dtype).min, torch.iinfo(dtype).max):
        raise _refuse(node, f"it saturates at [{lowest}, {highest}], and QNN only at the limits of {dtype}")
    return _data_type(node, dtype, quantized=True), Encoding(scale, -zero_point)


def _data_type(node: Node, dtype: torch.dtype, quantized: bool = False) -> DataType:
    try:
        return DATA_TYPES[str(dtype).removeprefix("torch."), quantized]
    except KeyError:
        raise _refuse(node, f"QNN has no {dtype}") from None


def _shape(node: Node) -> Shape:
    return tuple(node.meta["val"].shape)


def _refuse(node: Node, reason: str) -> Refused:
    return Refused(f"cannot lower node '{node.name}': {reason}")
