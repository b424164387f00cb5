"""Reads the constants of an exported program, and writes the folded copy."""

from collections.abc import Collection, Mapping

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.programs.editing import Draft
from edge_cts.reference.programs.fitness import NodeError, require_aten, require_traced
from edge_cts.reference.programs.queries import name_of
from edge_cts.reference.programs.state import STATE, placeholders, state_of

_GROWTH = "constant_propagation_growth"  # in meta["custom"], which torch.export.save keeps


class FoldError(NodeError):
    doing = "fold"


def require_foldable(program: ExportedProgram) -> None:
    state = state_of(program)
    for node, spec in placeholders(program).items():
        if spec.kind in STATE and spec.target not in state:
            raise FoldError(node, f"the program holds no value for '{spec.target}'")
    require_aten(program.graph, FoldError)
    require_traced(filter(name_of, program.graph.nodes), FoldError)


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
