"""Writes what a reference has added to a graph as `to_edge` would have: with copies for views, and tensors for numbers.

The nodes that the reference was given stay as they are, so that nothing but the reference can mend them.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.reference.programs.editing import Draft
from edge_cts.reference.programs.queries import is_getitem
from edge_cts.reference.transforms.nodes import aten, name_of, traced

_RESHAPES = ("reshape", "_unsafe_view", "flatten", "unflatten")


def in_edge_form(program: ExportedProgram, given: Collection[str]) -> ExportedProgram:
    """It still calls ATen operators. `given` names the nodes that are not the reference's."""
    draft = Draft(program)
    for node in list(draft.graph.nodes):
        if node.name in given or not name_of(node):
            continue
        if name_of(node) in ("contiguous", "alias", "detach"):  # Every copy is contiguous.
            node.replace_all_uses_with(node.all_input_nodes[0])
            draft.graph.erase_node(node)
            continue
        _as_copy(node)
        _with_tensors(node, draft)
    return draft.finish()


def trace_missing(graph: Graph, constants: Mapping[Node, Any] | None = None) -> None:
    """Give each node a fake value, all of one mode. Passes leave some without, and make others in new modes."""
    fakes = [each for node in graph.nodes for each in tree_leaves(node.meta.get("val")) if isinstance(each, FakeTensor)]
    mode = next((each.fake_mode for each in fakes if each.fake_mode.shape_env), None) or FakeTensorMode()

    def own(tensor: torch.Tensor) -> torch.Tensor:
        if getattr(tensor, "fake_mode", None) is mode:
            return tensor
        with mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)

    for node in graph.nodes:
        if (value := node.meta.get("val", (constants or {}).get(node))) is not None:
            node.meta["val"] = tree_map_only(torch.Tensor, own, value)
        elif is_getitem(node) or (isinstance(node.target, torch._ops.OpOverload) and node.target._schema.returns):
            args, kwargs = map_arg((node.args, node.kwargs), traced)
            with mode, enable_python_dispatcher(), torch.no_grad():
                node.meta["val"] = node.target(*args, **kwargs)


def _as_copy(node: Node) -> None:
    op: Any = node.target
    name, value = name_of(node), traced(node)
    if name in _RESHAPES:
        sizes = [size if isinstance(size, int) else -1 for size in value.shape]
        node.target, node.args = aten.view_copy.default, (node.args[0], node.args[1] if name == "reshape" else sizes)
    elif name in ("t", "transpose"):
        order, (first, second) = list(range(value.dim())), node.args[1:] or (0, -1)
        order[first], order[second] = order[second], order[first]  # type: ignore[index]
        node.target, node.args = aten.permute_copy.default, (node.args[0], order)
    elif op.is_view and hasattr(aten, f"{name}_copy"):
        node.target = getattr(getattr(aten, f"{name}_copy"), op._overloadname)
    else:
        return
    node.meta["val"] = tree_map_only(torch.Tensor, lambda x: x.clone(memory_format=torch.contiguous_format), value)


def _with_tensors(node: Node, draft: Draft) -> None:
    if node.target is aten.rsub.Scalar and len(node.args) == 2:
        node.target, node.args = aten.sub.Tensor, node.args[::-1]
    op: Any = node.target
    twin = {"Scalar": "Tensor", "Tensor_Scalar": "Tensor_Tensor", "Scalar_mode": "Tensor_mode"}.get(op._overloadname)
    if twin in op.overloadpacket.overloads() and torch.Tag.pointwise in op.tags:
        op = node.target = getattr(op.overloadpacket, str(twin))
    for position, (number, formal) in enumerate(zip(node.args, op._schema.arguments, strict=False)):
        if isinstance(number, int | float) and isinstance(formal.type, torch.TensorType):
            dtype = torch.result_type(traced(node.all_input_nodes[0]), number)
            node.update_arg(position, draft.lift(torch.tensor(number, dtype=dtype), f"c_{node.name}"))
