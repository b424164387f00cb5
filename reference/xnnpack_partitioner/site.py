"""What a rule may ask about a node and its surroundings."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.programs.queries import is_quantize_or_dequantize
from edge_cts.reference.programs.state import STATE, mutated_state, placeholders

# XNNPACK runs these on channels-last tensors, and the delegate leaves their results so until an operator objects.
_GIVE_CHANNELS_LAST = (
    "aten.convolution.",
    "aten.avg_pool2d.",
    "aten.max_pool2d.",
    "aten.upsample_bilinear2d.",
    "aten.prelu.",
    "aten.mean.dim",
    "aten.max.dim",
    "aten._native_batch_norm",
)
_RESTORE_THE_LAYOUT = ("aten.linear.", "aten.view_copy.", "aten.unsqueeze_copy.")


class PartitionError(ValueError):
    """A node that the reference cannot handle."""

    def __init__(self, node: Node, reason: str) -> None:
        target = getattr(node.target, "__name__", node.target)
        super().__init__(f"cannot partition at node '{node.name}' ({target}): {reason}")
        self.node = node.name


def is_quantization(node: Node) -> bool:
    return node.op == "call_function" and is_quantize_or_dequantize(str(node.target))


def is_dequantize(node: Node) -> bool:
    return is_quantization(node) and ".dequantize_" in str(node.target)


def is_quantize(node: Node) -> bool:
    return is_quantization(node) and ".quantize_" in str(node.target)


def sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


class Facts:
    """What takes a look at the whole program."""

    def __init__(self, program: ExportedProgram) -> None:
        mutated, specs = mutated_state(program), placeholders(program).items()
        self.constants = {node for node, spec in specs if spec.kind in STATE and spec.target not in mutated}
        self.constants.update(program.graph.find_nodes(op="get_attr"))
        self.maybe_channels_last: set[Node] = set()
        for node in program.graph.nodes:
            _require_fit(node)
            if self._may_be_channels_last(node):
                self.maybe_channels_last.add(node)

    def _may_be_channels_last(self, node: Node) -> bool:
        value, op = node.meta.get("val"), str(node.target)
        if isinstance(value, torch.Tensor) and value.dim() != 4:
            return False
        if op.startswith(_GIVE_CHANNELS_LAST):
            return True
        if isinstance(value, torch.Tensor) and dim_order(value) == (0, 2, 3, 1):
            return True
        return not op.startswith(_RESTORE_THE_LAYOUT) and not self.maybe_channels_last.isdisjoint(node.all_input_nodes)


def dim_order(value: torch.Tensor) -> tuple[int, ...]:
    """Dimensions from the outermost in memory to the innermost, judged at the sizes that were traced."""
    strides = [stride if isinstance(stride, int) else stride.node.hint or 0 for stride in list[Any](value.stride())]
    return tuple(sorted(range(value.dim()), key=lambda dim: -strides[dim]))


def _require_fit(node: Node) -> None:
    if isinstance(node.target, torch._ops.OpOverload):
        if node.target._schema.is_mutable:
            raise PartitionError(node, "it writes in place. Make the program functional with run_decompositions")
        for needed in (*node.all_input_nodes, *([node] if node.target._schema.returns else [])):
            if "val" not in needed.meta:
                raise PartitionError(needed, "it has no meta['val'] to give its shape and dtype")
    elif hasattr(node.target, "_schema"):
        raise PartitionError(node, "it is no ATen operator. Convert an edge program with backends.edge_graph.to_aten")


@dataclass(frozen=True)
class Site:
    """A call of an ATen operator. `site["dim"]` is its argument of that name, or the default."""

    node: Node
    facts: Facts

    def __getitem__(self, name: str) -> Any:
        assert isinstance(self.node.target, torch._ops.OpOverload)
        for position, argument in enumerate(self.node.target._schema.arguments):
            if argument.name == name:
                given = self.node.args[position : position + 1]
                return given[0] if given else self.node.kwargs.get(name, argument.default_value)
        raise KeyError(name)

    def tensor(self, name: str) -> torch.Tensor:
        value: torch.Tensor = self[name].meta["val"]
        return value

    def pair(self, name: str) -> list[int]:
        """A window's height and width. One value stands for both."""
        values = list(self[name]) if isinstance(self[name], list | tuple) else [self[name]]
        return values * 2 if len(values) == 1 else values

    def is_constant(self, name: str) -> bool:
        return self[name] is None or self[name] in self.facts.constants

    @property
    def source(self) -> Node:
        return self.node.all_input_nodes[0]

    @property
    def input(self) -> torch.Tensor:
        value: torch.Tensor = self.source.meta["val"]
        return value

    @property
    def operands(self) -> list[Any]:
        return [operand.meta["val"] for operand in self.node.all_input_nodes]

    @property
    def results(self) -> list[Any]:
        """Of several results only the first counts: a constraint sees to it that the others are not read."""
        value = self.node.meta["val"]
        return [value[0] if isinstance(value, tuple | list) else value]
