"""What the transformations ask of a node."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from edge_cts.reference.programs.queries import base_name, is_tensor, named_arguments

aten: Any = torch.ops.aten

CONVOLUTIONS = "convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
RESHAPES = "view view_copy _unsafe_view reshape"
_FOLDED = "edge_cts_folded"  # in meta["custom"], which torch.export.save keeps


def name_of(node: Any) -> str:
    """`add` for a call of aten.add.Tensor, and nothing for what is no call of a built-in operator."""
    op = getattr(node, "target", None)
    known = isinstance(op, torch._ops.OpOverload) and op.namespace in ("aten", "quantized_decomposed")
    return base_name(str(op)) if known else ""


def calls(node: Any, names: str) -> bool:
    return name_of(node) in names.split()


def arguments(node: Node) -> dict[str, Any]:
    """Every argument by its name, in the schema's order."""
    assert isinstance(node.target, torch._ops.OpOverload)
    return named_arguments(node.target, node.args, node.kwargs)


def operand(node: Node) -> Node:
    """The tensor that the operator is applied to."""
    return node.all_input_nodes[0]


def traced(node: Node) -> Any:
    """The node's result, with shape, strides and dtype but no data."""
    return node.meta["val"]


def rank(node: Node) -> int:
    return int(traced(node).dim())


def same_sizes(first: Iterable[Any], second: Iterable[Any]) -> bool:
    """Equal on every call. Asking does not constrain a symbolic size, as `==` would."""
    left, right = list(first), list(second)
    return len(left) == len(right) and all(statically_known_true(a == b) for a, b in zip(left, right, strict=True))


def same_layout(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Of two tensors of one shape. The stride of an axis of length 1 means nothing."""
    axes = zip(first.shape, first.stride(), second.stride(), strict=True)
    return all(statically_known_true(size == 1) or statically_known_true(a == b) for size, a, b in axes)


def results(node: Node) -> list[Node]:
    """The node itself or, if it has several results, the nodes that pick them."""
    return [node] if is_tensor(node) else [user for user in node.users if user.target is operator.getitem]


def first_result_only(node: Node) -> bool:
    return is_tensor(node) or all(user.target is operator.getitem and user.args[1] == 0 for user in node.users)


def permutation(node: Any) -> list[int] | None:
    """The order of axes, if the node only reorders them."""
    if not calls(node, "permute permute_copy transpose transpose_copy t t_copy numpy_T mT"):
        return None
    order = list(range(rank(node)))
    if len(order) < 2:
        return order
    if calls(node, "permute permute_copy"):
        return [axis % len(order) for axis in arguments(node)["dims"]]
    if calls(node, "numpy_T"):
        return order[::-1]
    first, second = arguments(node).get("dim0", -2), arguments(node).get("dim1", -1)
    order[first], order[second] = order[second], order[first]
    return order


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def is_folded(node: Node) -> bool:
    """The node is no operator to the backend. It spells out an attribute of a neighbour: bounds, encoding or layout."""
    return bool(node.meta.get("custom", {}).get(_FOLDED))


def mark_folded(node: Node) -> Node:
    node.meta["custom"] = {**node.meta.get("custom", {}), _FOLDED: True}
    return node
