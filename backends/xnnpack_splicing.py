"""The reference lowering in the place of one of XNNPACK's builders."""

from typing import Any

import torch
from executorch.backends.xnnpack.operators.node_visitor import get_tensor_value
from executorch.backends.xnnpack.operators.quant_params import QuantParams
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema
from executorch.backends.xnnpack.utils.quant_utils import is_tagged_as_implicit_q_dq
from executorch.backends.xnnpack.utils.utils import get_param_tensor, is_param_node
from torch.fx import Node

from edge_cts.backends.edge_graph import operator_name
from edge_cts.backends.inspection.builder_inspector import Build
from edge_cts.backends.inspection.spelling import builder_mentions
from edge_cts.backends.inspection.splicing import Splice
from edge_cts.backends.xnnpack_serializing import Writer
from edge_cts.backends.xnnpack_tags import ACTIVATION, NHWC
from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import DynamicEncoding, Encoding, Tensor
from edge_cts.reference.lowerings.driver import Order
from edge_cts.reference.lowerings.one_node import Constant
from edge_cts.reference.lowerings.quantization import grid_of
from edge_cts.reference.programs.queries import is_quantize_or_dequantize
from edge_cts.reference.programs.running import as_declared
from edge_cts.reference.xnnpack import DataType
from edge_cts.reference.xnnpack.lowering import XnnpackOps

_CHANNELS_LAST = (0, 2, 3, 1)
# Tagged or not, these take images with their channels last.
_ON_IMAGES = frozenset({"convolution", "avg_pool2d", "max_pool2d", "mean", "amax", "max", "upsample_bilinear2d"})
_QUANTIZE, _DEQUANTIZE = "quantize_per_tensor", "dequantize_per_tensor"


def reference_builder(visitor: Any) -> Build:
    real = visitor.define_node

    def define_node(node: Node, graph: schema.XNNGraph, ids: dict[Node, int], debug_handle: int) -> None:
        if is_tagged_as_implicit_q_dq(node) and is_quantize_or_dequantize(operator_name(node)):
            real(node, graph, ids, debug_handle)  # It is no op, but another name for a tensor.
            return
        splice = XnnpackSplice(node, visitor, graph, ids)
        for op in splice.lowered():
            splice.writer.append(op)

    return define_node


class XnnpackSplice(Splice):
    op_set = XnnpackOps
    in_stored_axes = frozenset({"softmax", "bmm", "mm", "addmm", "linear", "squeeze", "unsqueeze"})

    def __init__(self, node: Node, visitor: Any, graph: schema.XNNGraph, ids: dict[Node, int]) -> None:
        super().__init__(node)
        self._visitor, self._program, self._ids = visitor, visitor.exported_program, ids
        self.writer = Writer(graph, visitor._named_data_store)

    def orders(self) -> tuple[Order, Order]:
        if self.op == "to":  # The passes write a transposition so.
            to_last = self.node.kwargs.get("memory_format") is torch.channels_last
            return ((), _CHANNELS_LAST) if to_last else (_CHANNELS_LAST, ())
        # The passes tag neither a conversion nor what it gives, unless they happen to copy a tag.
        tagged = self.node.all_input_nodes[0] if self.op in (_QUANTIZE, _DEQUANTIZE) else self.node
        order = _CHANNELS_LAST if tagged.meta.get(NHWC) or self.op in _ON_IMAGES else ()
        return order, order

    def limits(self) -> tuple[float, float] | None:
        """A pass may fuse only into the operators whose builders look for it."""
        fused, call = self.node.meta.get(ACTIVATION), self._alone()[0]
        if not fused or builder_mentions("backends.xnnpack.operators", call, "get_fused_activation") is False:
            return None
        return float(fused.output_min), float(fused.output_max)

    def constant(self, source: Node) -> Constant | None:
        converted = operator_name(source).endswith(f"{_DEQUANTIZE}.default") and not is_tagged_as_implicit_q_dq(source)
        if converted or self.op in (_QUANTIZE, _DEQUANTIZE) or not self._is_constant(source):
            return None
        grid = grid_of(source, self._value) if ".dequantize_" in operator_name(source) else None
        values = self._value(source)
        return Constant(values.flatten() if self.op == "prelu" else values, grid)  # A pass gives slopes four axes.

    def is_laid_out_elsewhere(self, source: Node) -> bool:
        mistagged = source.meta["val"].ndim == 4 and bool(source.meta.get(NHWC)) != bool(self.node.meta.get(NHWC))
        behind = source.all_input_nodes[:1]
        return mistagged or any(len(each.users) > 1 for each in (source, *behind))

    def operand(self, source: Node, order: Order) -> Tensor:
        quantization = QuantParams.from_inputs(source, self._program)
        if self.op == _DEQUANTIZE:
            quantization = QuantParams.from_q_dq_node(self.node)
            quantization.is_output = False
        return self._defined(source, order, quantization)

    def result(self, position: int, holder: Node, order: Order) -> Tensor:
        quantization = QuantParams.from_outputs(holder)
        if self.op == _QUANTIZE:
            quantization = QuantParams.from_q_dq_node(holder)
            quantization.q_input, quantization.is_input = holder, False
        return self._defined(holder, order, quantization)

    def _defined(self, node: Node, order: Order, quantization: Any) -> Tensor:
        table = self.writer.table
        self._visitor.define_tensor(node, table, self._ids, convert_to_nhwc=bool(order), quant_params=quantization)
        value = table.xvalues[self._ids[node]]
        plain, encoding = get_tensor_value(value), _encoding(value.xvalue_union)
        dtype = DataType[plain.datatype.name.removeprefix("xnn_datatype_")]
        if isinstance(encoding, DynamicEncoding):  # It has no tag, and lies as the floats that it is made from.
            converts = (each.xnode_union for each in table.xnodes if isinstance(each.xnode_union, schema.XNNConvert))
            floats = next((each.input_id for each in converts if each.output_id == plain.id_out), plain.id_out)
            plain = get_tensor_value(table.xvalues[floats])
        tensor = Tensor(node.name, dtype, tuple(plain.dims), encoding)
        self.writer.ids[tensor] = self._ids[node]
        return tensor

    def _is_constant(self, node: Node) -> bool:
        if is_quantize_or_dequantize(operator_name(node)):
            return all(map(self._is_constant, node.all_input_nodes))
        return bool(is_param_node(self._program, node))

    def _value(self, node: Node) -> Any:
        return as_declared(node, self._value) if node.op == "call_function" else get_param_tensor(self._program, node)


def _encoding(value: Any) -> Encoding | DynamicEncoding | None:
    match getattr(value, "quant_params", None):
        case None:
            return None
        case schema.PerTensorQuant(scale, zero_point):
            return Encoding(scale, -zero_point)
        case schema.PerTokenDynamicQuant(axes):
            return DynamicEncoding(axes)
    raise Refused("another builder has defined its operand as weights")
