"""A patch that spares XNNPACK's passes the patterns that cannot match, on the terms of `torch_speedups`."""

import functools
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from executorch.backends.xnnpack._passes.convert_to_sdpa import ConvertToSDPAPass
from executorch.backends.xnnpack._passes.convert_to_upsample_bilinear2d import ConvertToUpsampleBilinear2d
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from executorch.exir.dialects._ops import ops
from torch.fx import GraphModule

IN_ATTENTION = ops.edge.aten.any.dim  # of its guard against a row that is masked whole
IN_INTERPOLATION = ops.edge.aten.index.Tensor  # once it is decomposed; the pass leaves any other as it is


def build_patterns_on_demand() -> None:
    """Two passes export six pattern graphs when they first run, which takes seconds, whatever graph they are given."""
    _only_with(IN_ATTENTION, ConvertToSDPAPass, lambda: patch.object(sdpa, "get_graphs", list))
    _only_with(
        IN_INTERPOLATION, ConvertToUpsampleBilinear2d, lambda: patch.object(bilinear_2d, "get_graphs_dict", dict)
    )


def _only_with(operator: Any, pass_type: Any, without_patterns: Callable[[], Any]) -> None:
    general = pass_type.call

    @functools.wraps(general)
    def call(self: Any, graph_module: GraphModule) -> Any:
        if any(node.target == operator for node in graph_module.graph.nodes):
            return general(self, graph_module)
        with without_patterns():
            return general(self, graph_module)

    pass_type.call = call
