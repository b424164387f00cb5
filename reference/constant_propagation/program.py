"""Reads the constants of an exported program, and writes the folded copy."""

from collections.abc import Collection, Mapping

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.programs.editing import Draft
from edge_cts.reference.programs.state import STATE, placeholders, state_of

_GROWTH = "constant_propagation_growth"  # in meta["custom"], which torch.export.save keeps


class FoldError(ValueError):
    """A node that the reference cannot handle."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"cannot fold node '{node.name}' ({getattr(node.target, '__name__', node.target)}): {reason}")
        self.node = node.name


def require_foldable(program: ExportedProgram) -> None:
    state = state_of(program)
    for node, spec in placeholders(program).items():
        if spec.kind in STATE and spec.target not in state:
            raise FoldError(node, f"the program holds no value for '{spec.target}'")
    for node in program.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload):
            if node.target._schema.returns and "val" not in node.meta:
                raise FoldError(node, "it has no meta['val'] to give its shape and dtype")
        elif hasattr(node.target, "_schema"):
            raise FoldError(node, "it is no ATen operator. Convert an edge program with backends.edge_graph.to_aten")


def tensors_of(node: Node) -> list[torch.Tensor]:
    """The traced results of a node, if they are all dense tensors."""
    value = node.meta.get("val")
    values = list(value) if isinstance(value, tuple | list) else [value]
    tensors = [item for item in values if isinstance(item, torch.Tensor) and item.layout is torch.strided]
    return tensors if len(tensors) == len(values) else []


def growth_so_far(program: ExportedProgram) -> int:
    return int(program.graph_module.meta.get("custom", {}).get(_GROWTH, 0))


def rebuild(
    program: ExportedProgram,
    constants: Collection[Node],
    folded: Collection[Node],
    values: Mapping[Node, torch.Tensor],
    growth: int,
) -> ExportedProgram:
    """Copy the program without the folded nodes. Those in `values` become lifted constants."""
    gone = set(folded)
    gone.update([node for node in constants if gone.issuperset(node.users)])
    draft = Draft(program)
    output = draft.graph.output_node()
    for node, value in values.items():
        # The clone is compact, in the same layout, and shares memory with nothing.
        lifted = draft.lift(value.detach().clone(), f"c_{node.name}")
        if output in draft.copies[node].users:
            # A fresh tensor on every call, under the name that the signature knows.
            with draft.graph.inserting_before(output):
                clone = draft.graph.call_function(torch.ops.aten.clone.default, (lifted,))
            clone.name, clone.meta = node.name, {**node.meta, "val": lifted.meta["val"].clone()}
            output.replace_input_with(draft.copies[node], clone)
        draft.copies[node].replace_all_uses_with(lifted)
    for node in reversed(program.graph.nodes):
        if node in gone:
            draft.graph.erase_node(draft.copies[node])
    result = draft.finish()
    result.graph_module.meta["custom"] = {**program.graph_module.meta.get("custom", {}), _GROWTH: growth}
    return result
