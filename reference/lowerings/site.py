"""One ATen node, as a rule sees it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Array, Shape, Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.programs.queries import base_name


def short_name(op: str) -> str:
    """Such as `conv2d`: without overload, leading underscore or _copy."""
    return base_name(op).removeprefix("_").removesuffix("_copy")


@dataclass(frozen=True)
class Site:
    node: Node
    arguments: Mapping[str, Any]  # by their names in the schema, with a Tensor for each tensor
    shapes: list[Shape]  # of the results

    def __getitem__(self, name: str) -> Any:
        """None for an argument that this overload lacks."""
        return self.arguments.get(name)

    @property
    def op(self) -> str:
        return short_name(str(self.node.target))

    @property
    def x(self) -> Tensor:
        """The first argument."""
        first: Tensor = next(iter(self.arguments.values()))
        return first

    def axis(self, name: str = "dim") -> int:
        return int(self[name] % len(self.x.shape))

    def constant(self, name: str) -> Array:
        tensor: Tensor = self[name]
        if tensor.data is None:
            raise Refused(f"its {name} is not a constant")
        return tensor.data


# Gives the node's results. Each has the right elements in the right order, and is then reshaped as need be.
Lowering = Callable[[OpSet, Site], Tensor | list[Tensor]]
