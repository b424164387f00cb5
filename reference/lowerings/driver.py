"""Lowers a graph node by node, or refuses it by naming a node."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import DynamicEncoding, Graph, Shape, Tensor
from edge_cts.reference.lowerings.integers import Grid, IntegerOps
from edge_cts.reference.lowerings.op_set import FLOATS, OpSet, inverse
from edge_cts.reference.lowerings.quantization import format_read_from, grid_of, is_dynamic
from edge_cts.reference.lowerings.site import Lowering, Site, short_name
from edge_cts.reference.lowerings.sizes import size_of
from edge_cts.reference.programs.purity import is_pure
from edge_cts.reference.programs.queries import (
    attribute_of,
    is_bookkeeping,
    is_dequantize,
    is_getitem,
    is_mutating,
    is_quantization,
    is_tensor,
    named_arguments,
)
from edge_cts.reference.programs.running import as_declared
from edge_cts.reference.programs.state import stored_tensors

RuleFor = Callable[[str], Lowering | None]  # by an operator's full name
Order = Sequence[int]  # of a tensor's axes in memory


@dataclass(frozen=True)
class Layouts:
    """How a runtime holds what it passes. With these, a scalar has rank 0 in a library that `has_scalars`."""

    inputs: Mapping[str, Order]
    outputs: Sequence[Order]


def lower_with(
    program: ExportedProgram | GraphModule, ops: OpSet, rule_for: RuleFor, layouts: Layouts | None = None
) -> Graph:
    """Give a graph with the tensor inputs and the outputs of a functional program, in order. It is only read."""
    if isinstance(program, GraphModule):
        held = {node: attribute_of(node) for node in program.graph.find_nodes(op="get_attr")}
    elif all(spec.kind is OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs):
        held = stored_tensors(program)
    else:
        raise Refused("cannot lower a program that updates its inputs or its state")
    driver = Driver(ops, rule_for, held)
    *nodes, output = program.graph.nodes
    for node in nodes:
        try:
            if node.op == "placeholder" and node not in held and is_tensor(node):
                driver.take(node, layouts.inputs[node.name] if layouts else None)
            elif node.op == "call_function":
                driver.lower(node)
        except Refused as refusal:
            raise Refused(f"cannot lower node '{node.name}': {refusal}") from None
    for position, result in enumerate(tree_leaves(output.args)):
        try:
            driver.give(result, layouts.outputs[position] if layouts else None)
        except Refused as refusal:
            raise Refused(f"cannot lower the output {result}: {refusal}") from None
    for node, reason in driver.left_over().items():
        raise Refused(f"cannot lower node '{node.name}': {reason}")
    return driver.graph()


def is_foldable(node: Node, constants: Iterable[Node]) -> bool:
    """Its result follows from constants, so it is computed here, by any operator, and is no op of the graph."""
    plain = is_getitem(node) or is_pure(node) or is_quantization(node)
    return plain and all(x in constants for x in node.all_input_nodes) and not free_symbols(node.meta.get("val"))


class Driver:
    """Lowers the nodes that it is given, in their order. An operand that it has not seen is an input.

    With `rehearsal`, only the shapes of `constants` are read. No rule may refuse because of a constant's values.
    """

    def __init__(self, ops: OpSet, rule_for: RuleFor, constants: Mapping[Node, Any], rehearsal: bool = False) -> None:
        self.ops, self._rule_for, self._rehearsal = ops, rule_for, rehearsal
        self._constants = {node: _stand_in(node) if rehearsal else value for node, value in constants.items()}
        self._grids: dict[Node, list[Grid]] = {}
        self._tensors: dict[Node, Any] = {}
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []

    def take(self, node: Node, order: Order | None = None) -> None:
        ops, shape = self.ops, _shape(node.meta.get("val"))
        stored = [shape[axis] for axis in order or range(len(shape))]
        if found := ops.folds_constants and format_read_from(ops, node):
            tensor = Tensor(node.name, found[0], ops.checked(stored), found[1])
        else:
            tensor = ops.tensor(node.name, _type_name(node.meta["val"]), stored)
        if order == () and ops.has_scalars:
            tensor = replace(tensor, shape=())
        self._inputs.append(tensor)
        self._tensors[node] = ops.transpose(tensor, inverse(order)) if order else ops.reshape(tensor, shape)

    def give(self, node: Any, order: Order | None = None) -> None:
        ops, tensor = self.ops, self._operand(node) if is_tensor(node) else None
        if not isinstance(tensor, Tensor) or isinstance(tensor.encoding, DynamicEncoding):
            raise Refused("it is not a tensor")
        if ops.type_name(tensor) != _type_name(node.meta["val"]):
            raise Refused(f"{ops.name} holds it in another type")
        tensor = ops.as_output(ops.transpose(tensor, order) if order else tensor)
        if order == () and ops.has_scalars:
            tensor = ops.scalar(tensor)
        # Each output must be written by an op of its own.
        self._outputs.append(ops.copy(tensor) if tensor not in ops.producers or tensor in self._outputs else tensor)

    def lower(self, node: Node) -> None:
        if is_bookkeeping(str(node.target)) or not any(isinstance(x, torch.Tensor) for x in _results(node)):
            return
        if is_mutating(node):
            raise Refused("it works in place; call run_decompositions() on the program first")
        self._grids[node] = [grid for x in node.all_input_nodes if x in self._constants for grid in self._grids_of(x)]
        if self.ops.folds_constants and is_foldable(node, self._constants):
            self._fold(node)
        elif is_getitem(node):
            self._tensors[node] = self._item(node)
        else:
            self._tensors[node] = self._call(node)

    def left_over(self) -> dict[Node, str]:
        """What proves to have no lowering only once its readers have theirs."""
        unfused = self.ops.unfused(self.graph().ops) if isinstance(self.ops, IntegerOps) else []
        sources = {x: self.ops.as_stored(t)[0][0] for x, t in self._tensors.items() if is_dynamic(x) and t}
        return {x: "only a layer can read what is quantized dynamically" for x in sources if sources[x] in unfused}

    def graph(self) -> Graph:
        return Graph(tuple(self._inputs), tuple(self.ops.ops), tuple(self._outputs)).without_dead_ops()

    def _grids_of(self, node: Node) -> list[Grid]:
        return self._grids.get(node, [])

    def _fold(self, node: Node) -> None:
        value_of = self._constants.__getitem__
        with torch.no_grad():
            self._constants[node] = _stand_in(node) if self._rehearsal else as_declared(node, value_of)
        if is_dequantize(node):
            self._grids[node] = [grid_of(node, value_of)]

    def _operand(self, node: Node) -> Any:
        if node in self._tensors:
            return self._tensors[node]
        value = node.meta.get("val")
        if node in self._constants:
            held = self._constants[node].detach()
            data = (held.float() if held.dtype is torch.bfloat16 else held).numpy()
            tensor = self.ops.tensor(node.name, _type_name(held), held.shape)
            self._tensors[node] = replace(tensor, data=np.ascontiguousarray(data))
        elif isinstance(value, torch.Tensor | tuple | list):
            self.take(node)
        else:
            return size_of(value) if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else value
        return self._tensors[node]

    def _item(self, node: Node) -> Tensor | None:
        source, position = node.all_input_nodes[0], cast(int, node.args[1])
        results = self._operand(source)
        if position >= len(results) and node.users and not is_dynamic(node):
            raise Refused(f"there is no lowering of result {position} of {source.target}")
        return results[position] if position < len(results) else None

    def _call(self, node: Node) -> Any:
        ops, op = self.ops, str(node.target)
        rule = (ops.folds_constants and ops.own_rules.get(short_name(op))) or self._rule_for(op)
        if rule is None or not isinstance(node.target, torch._ops.OpOverload):
            raise Refused(f"there is no lowering of {op}")
        if isinstance(ops, IntegerOps):
            ops.grids = self._grids[node]
        args: Any
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._argument)
        site = Site(node, named_arguments(node.target, args, kwargs), list(map(_shape, _results(node))))
        results = [
            self._as_declared(ops.reshape(tensor, shape), value, node)
            for tensor, shape, value in zip(tree_leaves(rule(ops, site)), site.shapes, _results(node), strict=False)
        ]
        return results if isinstance(node.meta["val"], tuple | list) else results[0]

    def _argument(self, node: Node) -> Any:
        operand = self._operand(node)
        only_stored = isinstance(operand, Tensor) and self.ops.type_name(operand) in self.ops.only_stored
        return self.ops.widened(operand) if only_stored else operand

    def _as_declared(self, result: Tensor, value: torch.Tensor, node: Node) -> Tensor:
        """A rule may have widened its operands."""
        have, wanted = self.ops.type_name(result), _type_name(value)
        if have == wanted or result.encoding:
            return result
        given = [_type_name(x.meta["val"]) for x in node.all_input_nodes if is_tensor(x)]
        if have != "float32" or wanted not in FLOATS or wanted not in given:
            raise Refused("it changes the type")
        return self.ops.cast(result, wanted)


def _results(node: Node) -> list[Any]:
    return list(tree_leaves(node.meta.get("val")))


def _type_name(value: torch.Tensor) -> str:
    return str(value.dtype).removeprefix("torch.")


def _shape(value: Any) -> Shape:
    if not isinstance(value, torch.Tensor):
        raise Refused("it is not a tensor")
    return tuple(map(size_of, value.shape))


def _stand_in(node: Node) -> Any:
    """Its floats are not 1, so that no factor is left out, and its integers are valid as indices and zero points."""

    def filled(like: FakeTensor) -> torch.Tensor:
        return torch.full((), 2 * like.is_floating_point(), dtype=like.dtype).expand(like.shape)

    return tree_map_only(torch.Tensor, filled, node.meta["val"])
