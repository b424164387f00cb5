"""What is known of the passes of Arm's pipelines: the one before quantization, and the one for each delegate."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from edge_cts.backends import tosa_quantization
from edge_cts.backends.inspection.inspector import PassInspector
from edge_cts.backends.inspection.spelling import add_before, follow_with
from edge_cts.backends.tosa_operators import OPERATORS

# On a delegate's inputs and output node, once they stand for bytes in memory: how the program sees each of them.
_IN_MEMORY = "edge_cts_in_memory"
# On the output node, once the bounds of clamps are levels and no longer real values.
_CLAMPS_QUANTIZED = "edge_cts_clamps_quantized"


class TosaPasses(PassInspector):
    metadata = (
        tosa_quantization.INPUTS,
        tosa_quantization.OUTPUTS,
        *tosa_quantization.ELU,
        _IN_MEMORY,
        _CLAMPS_QUANTIZED,
    )
    understood = ("executorch.backends.arm",)
    operators = OPERATORS
    modules = ("executorch.backends.arm._passes", "executorch.backends.arm._passes.arm_pass_manager")

    def unwrap(self, step: Any) -> Any:
        return getattr(step, "graph_pass", step)

    def mark(self, step: Any, graph: Graph, given: Graph) -> None:
        output = graph.output_node()
        if self.name(step) == "NormalizeDelegateIOLayoutPass":
            results: Any = given.output_node().args[0]
            output.meta[_IN_MEMORY] = [_layout(result) for result in results]
            for node, earlier in zip(*(each.find_nodes(op="placeholder") for each in (graph, given)), strict=True):
                node.meta[_IN_MEMORY] = _layout(earlier)
        elif self.name(step) == "QuantizeClampArgumentsPass":
            output.meta[_CLAMPS_QUANTIZED] = True

    def spell_out(self, graph: Graph, constants: Mapping[Node, Any]) -> None:
        output = graph.output_node()
        tosa_quantization.spell_out_quantization(graph, _CLAMPS_QUANTIZED in output.meta)
        if _IN_MEMORY not in output.meta:
            return
        for node in graph.find_nodes(op="placeholder"):
            if node not in constants and node.meta.get(_IN_MEMORY):
                follow_with(node, "layout", torch.ops.aten.permute_copy.default, node.meta[_IN_MEMORY][0])
        results: Any = output.args[0]
        layouts = zip(results, output.meta[_IN_MEMORY], strict=True)
        output.args = (tuple(add_before(output, "layout", _from_memory, x, *as_) if as_ else x for x, as_ in layouts),)


def _layout(node: object) -> tuple[list[int], list[int] | None] | None:
    """A tensor's axes in the order of memory, and its sizes in that order if they are static."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(value, torch.Tensor):
        return None
    order = list(value.dim_order())
    return order, [value.shape[axis] for axis in order] if all(type(size) is int for size in value.shape) else None


def _from_memory(x: torch.Tensor, order: list[int], sizes: list[int] | None) -> torch.Tensor:
    """The runtime takes an output's bytes, so a pass may give a scalar an axis."""
    x = x.reshape(sizes) if sizes is not None and math.prod(sizes) == x.numel() else x
    return x.movedim(tuple(range(len(order))), tuple(order)) if x.dim() == len(order) else x
