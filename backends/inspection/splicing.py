"""Puts the reference's ops for one node into the graph that the real builders are making.

The reference does a builder's work and no more. It believes what the passes have noted, and takes the tensors as they
are defined. Where those contradict each other it refuses, though it could often make up for it: that fault is not the
builder's, and must stay.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from edge_cts.backends.edge_graph import call_aten, operator_name
from edge_cts.backends.inspection.spelling import is_pointwise
from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import DynamicEncoding, Op, Tensor
from edge_cts.reference.lowerings import OpSet, rule_for
from edge_cts.reference.lowerings.driver import Order
from edge_cts.reference.lowerings.one_node import Constant, Port, lower_node
from edge_cts.reference.lowerings.site import short_name
from edge_cts.reference.programs.queries import is_getitem, is_quantize_or_dequantize, is_tensor


class Splice(ABC):
    """One node's place in a delegate's graph. A subclass has the backend's own code define the tensors around it."""

    op_set: ClassVar[type[OpSet]]
    in_stored_axes: ClassVar[frozenset[str]]  # operators that no builder has to lower in another order of axes
    converting: ClassVar[frozenset[str]] = frozenset({"to"})  # those that may stand between integers and floats

    def __init__(self, node: Node) -> None:
        self.node, self.op = node, short_name(operator_name(node))

    @classmethod
    def has_rule(cls, op: str) -> bool:
        """For an operator as it is registered. Other quantization is lowered only with the layer that reads it."""
        if is_quantize_or_dequantize(op):
            return op.endswith("quantize_per_tensor.default")
        if op.startswith("dim_order_ops."):
            return "empty" not in op
        return bool(rule_for(op)) or (op.startswith("aten.") and short_name(op) in cls.op_set.own_rules)

    @abstractmethod
    def orders(self) -> tuple[Order, Order]:
        """How the node's operands and its results are stored, where they have that rank."""

    @abstractmethod
    def constant(self, source: Node) -> Constant | None:
        """None for an operand that is no constant."""

    @abstractmethod
    def operand(self, source: Node, order: Order) -> Tensor: ...

    @abstractmethod
    def result(self, position: int, holder: Node, order: Order) -> Tensor:
        """`holder` is the node, or the getitem that takes this one of its results."""

    def limits(self) -> tuple[float, float] | None:
        """Of an activation that is fused into the node."""
        return None

    def restate(self, call: Node) -> None:  # noqa: B027
        """Make an ATen copy of the node say what the node stands for."""

    def is_laid_out_elsewhere(self, source: Node) -> bool:
        """For the constant of an elementwise operator. Readers share its definition, which the first of them makes."""
        return len(source.users) > 1

    def lowered(self) -> Sequence[Op]:
        try:
            return self._lowered()
        except Refused as refusal:
            raise Refused(f"the reference cannot lower node '{self.node.name}': {refusal}") from None

    def _lowered(self) -> Sequence[Op]:
        (read, written), (call, copies) = self.orders(), self._alone()
        elementwise = is_pointwise(call) or self.op == "cat"
        if read and self.op in self.in_stored_axes:
            raise Refused("a pass has given it another order of axes, in which the library does not have it")
        operands: dict[Node, Port | Constant] = {}
        for source in filter(is_tensor, copies):
            value, constant = source.meta["val"], self.constant(source)
            if elementwise and read and value.ndim != len(read) and (value.ndim > 1 or value.numel() != 1):
                raise Refused(f"a pass has given it an order of {len(read)} axes, and '{source}' has {value.ndim}")
            if constant and not (elementwise and value.numel() > 1 and self.is_laid_out_elsewhere(source)):
                operands[copies[source]] = constant
                copies[source].meta["val"] = constant.values
            else:
                order = read if value.ndim == len(read) else ()
                operands[copies[source]] = Port(self.operand(source, order), order)
        results = {}
        for position, holder in self._holders().items():
            order = written if tree_leaves(call.meta["val"])[position].ndim == len(written) else ()
            results[position] = Port(self.result(position, holder, order), order)
        if self.op not in self.converting and not is_quantize_or_dequantize(str(call.target)):
            _require_one_kind(
                [each.tensor for each in (*operands.values(), *results.values()) if isinstance(each, Port)]
            )
        return lower_node(self.op_set(), call, operands, results, self.limits())

    def _alone(self) -> tuple[Node, dict[Node, Node]]:
        """The node as an ATen call in a graph of its own, and the placeholder for each of its operands."""
        graph = Graph()
        copies = {source: graph.placeholder(source.name) for source in self.node.all_input_nodes}
        for source, copy in copies.items():
            if isinstance(source.meta.get("val"), tuple | list):
                raise Refused("it reads several results as one")
            copy.meta["val"] = source.meta.get("val")
        call = graph.node_copy(self.node, copies.__getitem__)
        call.meta = {"val": self.node.meta["val"]}
        call_aten(call)
        self.restate(call)
        return call, copies

    def _holders(self) -> dict[int, Node]:
        if isinstance(self.node.meta["val"], torch.Tensor):
            return {0: self.node}
        if not all(map(is_getitem, self.node.users)):
            raise Refused("its results are read as one")
        return {int(str(user.args[1])): user for user in self.node.users if user.users}


def _require_one_kind(tensors: Sequence[Tensor]) -> None:
    """Converting is the work of other nodes, which the passes keep or drop."""
    real = [x for x in tensors if x.encoding or x.dtype.storage.kind == "f"]
    if len({bool(x.encoding) and not isinstance(x.encoding, DynamicEncoding) for x in real}) > 1:
        raise Refused("the passes have left it between quantized and float tensors")
