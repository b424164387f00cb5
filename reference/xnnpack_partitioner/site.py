"""What a rule may ask about a node and its surroundings."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.programs.fitness import NodeError, require_aten, require_traced
from edge_cts.reference.programs.queries import arguments_of, is_mutating, name_of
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


class PartitionError(NodeError):
    doing = "partition at"


class Facts:
    """What takes a look at the whole program."""

    def __init__(self, program: ExportedProgram) -> None:
        require_aten(program.graph, PartitionError)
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
    if is_mutating(node):
        raise PartitionError(node, "it writes in place. Make the program functional with run_decompositions")
    if name_of(node):
        require_traced([*node.all_input_nodes, node], PartitionError)


@dataclass(frozen=True)
class Site:
    """A call of an ATen operator. `site["dim"]` is its argument of that name, or the default."""

    node: Node
    facts: Facts

    def __getitem__(self, name: str) -> Any:
        return arguments_of(self.node)[name]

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
    def result(self) -> Any:
        """Of several results only the first counts: a constraint sees to it that the others are not read."""
        value = self.node.meta["val"]
        return value[0] if isinstance(value, tuple | list) else value

    @property
    def tensors(self) -> list[Any]:
        return [*(operand.meta["val"] for operand in self.node.all_input_nodes), self.result]
