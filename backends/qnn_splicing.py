"""The reference lowering in the place of one of QNN's builders."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from edge_cts.backends.inspection.builder_inspector import Build
from edge_cts.backends.inspection.splicing import Splice
from edge_cts.backends.qnn_capture import qualcomm
from edge_cts.backends.qnn_serializing import OpWriter
from edge_cts.backends.qnn_tags import AXIS_ORDER, QUANTIZATION
from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Encoding, Tensor
from edge_cts.reference.lowerings.driver import Order
from edge_cts.reference.lowerings.integers import Grid
from edge_cts.reference.lowerings.one_node import Constant
from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.qnn import DataType
from edge_cts.reference.qnn.lowering import QnnOps

# Tagged or not, these take images with their channels last.
_ON_IMAGES = re.compile("convolution|pool|upsample|(batch|group|instance)_norm|shuffle|grid_sampler")
_STORAGE = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32)


def reference_builder(visitor: Any) -> Build:
    def define_node(node: Node, wrappers: Any) -> list[Any]:
        splice = QnnSplice(node, visitor, wrappers)
        ops = splice.lowered()
        return list(map(OpWriter(splice.wrappers, f"{node.name}.").op, ops))

    return define_node


def answering_builder(visitor: Any) -> Build:
    """For the partitioner, which has a node built to ask the library about its ops.

    The real builder answers, so that the partition is the real one, but leaves no note behind. Only if it raises does
    the reference answer.
    """
    real, reference = visitor.define_node, reference_builder(visitor)

    def define_node(node: Node, wrappers: Any) -> Any:
        try:
            with ExitStack() as restoring:
                for each in (node, *node.all_input_nodes, *map(visitor.get_node, node.all_input_nodes)):
                    notes = {key: dict(value) for key, value in each.meta.items() if key == QUANTIZATION and value}
                    restoring.enter_context(patch.dict(each.meta, notes))
                return real(node, wrappers)
        except Exception:
            wrappers.clear()
        return reference(node, wrappers)

    return define_node


class QnnSplice(Splice):
    op_set = QnnOps
    in_stored_axes = frozenset({"bmm", "linear", "repeat"})
    converting = frozenset({"to", "index_put"})  # The quantizer leaves out what index_put writes to.

    def __init__(self, node: Node, visitor: Any, defined: Any) -> None:
        super().__init__(node)
        self._visitor, self._defined = visitor, defined
        self.wrappers: dict[Tensor, Any] = {}
        self._changes_layout = qualcomm("utils.constants").QCOM_INSERTED_PERMUTE in node.meta

    def orders(self) -> tuple[Order, Order]:
        if self._changes_layout:
            permutation: Any = self.node.args[1]
            read = self.node.all_input_nodes[0].meta.get(AXIS_ORDER, range(len(permutation)))
            return tuple(read), tuple(read[axis] for axis in permutation)
        order, rank = self.node.meta.get(AXIS_ORDER, ()), tree_leaves(self.node.meta["val"])[0].ndim
        if _ON_IMAGES.search(self.op) and rank > 2:
            order = (0, *range(2, rank), 1)
        return (order, order) if list(order) != sorted(order) else ((), ())

    def restate(self, call: Node) -> None:
        if self._changes_layout:  # It changes only how its operand is stored.
            call.update_arg(1, list(range(call.meta["val"].ndim)))
        if "quantize" not in self.op:
            # Passes copy metadata whole, so a quantized tensor may claim the dtype of its integers.
            for copy, own in zip((call, *call.all_input_nodes), (self.node, *self.node.all_input_nodes), strict=True):
                if own.meta.get(QUANTIZATION) and is_tensor(copy) and copy.meta["val"].dtype in _STORAGE:
                    copy.meta["val"] = copy.meta["val"].float()

    def constant(self, source: Node) -> Constant | None:
        utils, program, source = qualcomm("builders.utils"), self._visitor.edge_program, self._visitor.get_node(source)
        if not utils.is_parameter(source, program) or utils.is_mutable_buffer_input(source, program):
            return None
        held, attributes = utils.get_parameter(source, program).detach(), source.meta.get(QUANTIZATION)
        if isinstance(held, FakeTensor):  # The partitioner is not shown the weights.
            held = torch.full(held.shape, held.is_floating_point(), dtype=held.dtype)
        return _dequantized(held, attributes) if attributes else Constant(held)

    def is_laid_out_elsewhere(self, source: Node) -> bool:
        return any(len(each.users) > 1 for each in (source, self._visitor.get_node(source)))

    def operand(self, source: Node, order: Order) -> Tensor:
        source = source if "quantize" in self.op else self._visitor.get_node(source)
        utils, program = qualcomm("builders.utils"), self._visitor.edge_program
        value = utils.get_parameter(source, program) if utils.is_parameter(source, program) else source.meta["val"]
        return self._define(source, value, order)

    def result(self, position: int, holder: Node, order: Order) -> Tensor:
        value, notes = tree_leaves(self.node.meta["val"])[position], self.node.meta
        # Each of several results has its attributes on its getitem.
        with patch.dict(notes, {QUANTIZATION: holder.meta.get(QUANTIZATION)}):
            return self._define(self.node, value, order, position)

    def _define(self, node: Node, value: torch.Tensor, order: Order, position: int = 0) -> Tensor:
        bindings, visitor = qualcomm("python.PyQnnManagerAdaptor"), self._visitor
        stored = value.permute(tuple(order)).contiguous() if order else value
        kind = bindings.QNN_TENSOR_TYPE_NATIVE
        wrapper = visitor.define_tensor(node, self.node, stored, kind, self._defined, wrapper_idx=position)
        defined, fields = bindings.PyQnnTensorWrapper(wrapper), visitor.get_quant_encoding_conf(node, self.node)[1]
        dtype = DataType[defined.GetDataType().name.removeprefix("QNN_DATATYPE_")]
        if dtype.quantized and "offset" not in fields:
            raise Refused(f"'{node.name}' has no one scale")
        encoding = Encoding(fields["scale"], fields["offset"]) if dtype.quantized else None
        tensor = Tensor(node.name, dtype, tuple(map(int, defined.GetDims())) or (1,), encoding)
        self.wrappers[tensor] = wrapper
        return tensor


def _dequantized(held: torch.Tensor, attributes: Mapping[str, Any]) -> Constant:
    """The passes have dropped its quantize and dequantize, and noted their arguments."""
    low, high = attributes["quant_min"], attributes["quant_max"]
    scales, zeros = (torch.as_tensor(attributes.get(f"{k}s", attributes.get(k))) for k in ("scale", "zero_point"))
    if scales.ndim > 1:
        raise Refused("its weights are quantized in blocks")
    along = (-1, *[1] * (held.ndim - attributes["axis"] - 1)) if scales.numel() > 1 else ()
    scale, zero = scales.float().reshape(along), zeros.long().reshape(along)
    integers = (torch.round(held / scale) + zero).clamp(low, high) if held.is_floating_point() else held.long()
    grid = Grid(np.ravel(scale.numpy()), np.ravel(zero.numpy()), low, high)
    return Constant((integers - zero) * scale, grid)
