"""Lowers one node between tensors that others have defined, as a builder does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import DynamicEncoding, Encoding, Graph, Op, Shape, Tensor
from edge_cts.reference.lowerings import rule_for
from edge_cts.reference.lowerings.driver import Driver, Order
from edge_cts.reference.lowerings.integers import Grid, IntegerOps
from edge_cts.reference.lowerings.op_set import OpSet, inverse
from edge_cts.reference.lowerings.sizes import size_of, varies
from edge_cts.reference.programs.queries import is_quantization


@dataclass(frozen=True)
class Port:
    """A tensor as it is defined, and the order of axes that the node is told it has."""

    tensor: Tensor
    order: Order = ()


@dataclass(frozen=True)
class Constant:
    values: torch.Tensor  # real, in ATen's order of axes
    grid: Grid | None = None  # if it is quantized


def lower_node(
    ops: OpSet,
    node: Node,
    operands: Mapping[Node, Port | Constant],
    results: Mapping[int, Port],
    limits: tuple[float, float] | None = None,
) -> Sequence[Op]:
    """Ops that read the operands' tensors and write those of the results, which are given by position.

    A quantized tensor stands for its real values. The first result is clamped to `limits`.
    """
    driver = _BetweenPorts(ops, node, operands)
    driver.lower(node)
    for position, port in results.items():
        driver.write(position, port, None if position else limits)
    return driver.spliced()


class _BetweenPorts(Driver):
    def __init__(self, ops: OpSet, node: Node, operands: Mapping[Node, Port | Constant]) -> None:
        constants = {source: each for source, each in operands.items() if isinstance(each, Constant)}
        super().__init__(ops, rule_for, {source: each.values for source, each in constants.items()})
        self._node = node
        self._defined: dict[Tensor, Tensor] = {}  # by the tensor that stands for it here
        self._grids |= {source: [each.grid] for source, each in constants.items() if each.grid}
        self._tensors |= {x: self._read(x, each) for x, each in operands.items() if isinstance(each, Port)}

    def _read(self, source: Node, port: Port) -> Tensor:
        ops, given = self.ops, port.tensor
        x = replace(given, shape=self._stored_shape(source.name, source.meta["val"], port))
        if isinstance(given.encoding, DynamicEncoding):
            # A layer's rule looks for the floats behind it. The op that is made here is dropped again.
            x = self._integers().convert(ops.tensor(source.name, "float32", x.shape), given.dtype, given.encoding)
        self._defined[x] = given
        self._inputs.append(x)
        if x.encoding and not is_quantization(self._node):
            x = self._integers().convert(x, ops.types["float32"])
        return ops.transpose(x, inverse(port.order)) if port.order else x

    def write(self, position: int, port: Port, limits: tuple[float, float] | None) -> None:
        ops, wanted, value = self.ops, port.tensor, tree_leaves(self._node.meta["val"])[position]
        self._stored_shape(self._node.name, value, port)
        x = self._result(position)
        x = ops.confine(x, *limits) if limits else x
        x = ops.transpose(x, port.order) if port.order else x
        if isinstance(wanted.encoding, Encoding) and not x.encoding:
            x = self._integers().quantize(x, (wanted.dtype, wanted.encoding))
        if (x.dtype, x.encoding) != (wanted.dtype, wanted.encoding):
            raise Refused(f"it gives {x.dtype.name}, where the graph has {wanted}")
        operands = [each.meta["val"] for each in self._node.all_input_nodes]
        if ops.has_scalars and not value.ndim and any(getattr(each, "ndim", 0) for each in operands):
            x = ops.scalar(x)
        x = ops.copy(x) if x not in ops.producers or x in self._defined else x
        self._defined[x] = wanted
        self._outputs.append(x)

    def spliced(self) -> Sequence[Op]:
        own = [op for op in self.ops.ops if not any(x in self._inputs for x in op.outputs)]
        ops = Graph((), tuple(own), tuple(self._outputs)).without_dead_ops().ops
        at_hand = {*self._inputs, *(x for op in ops for x in op.outputs)}
        unfused = self.ops.unfused(ops) if isinstance(self.ops, IntegerOps) else []
        if unfused or any(x.data is None and x not in at_hand for op in ops for x in op.inputs):
            raise Refused("only a layer with quantized weights can read what is quantized dynamically")

        def defined(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
            return tuple(self._defined.get(x, x) for x in tensors)

        return [replace(op, inputs=defined(op.inputs), outputs=defined(op.outputs)) for op in ops]

    def _result(self, position: int) -> Tensor:
        results: list[Tensor] = tree_leaves(self._operand(self._node))
        if position >= len(results):
            raise Refused(f"there is no lowering of result {position} of {self._node.target}")
        return results[position]

    def _stored_shape(self, name: str, value: Any, port: Port) -> Shape:
        """A tensor of another shape was laid out for another reader. To make up for that would hide it."""
        shape = self.ops.checked([size_of(value.shape[axis]) for axis in port.order or range(value.ndim)])
        have = port.tensor.shape
        if len(have) != len(shape) or any(a != b and not varies(b) for a, b in zip(have, shape, strict=True)):
            raise Refused(f"'{name}' is defined as {list(have)}, and the node is to take it for {list(shape)}")
        return shape

    def _integers(self) -> IntegerOps:
        if not isinstance(self.ops, IntegerOps):
            raise Refused(f"the reference has no quantized types of {self.ops.name}")
        return self.ops
