"""What is known of the passes of XNNPACK."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.backend.canonical_partitioners.all_node_partitioner import AllNodePartitioner
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from edge_cts.backends import xnnpack_tagging, xnnpack_tags
from edge_cts.backends.inspection.hooks import preprocess_until
from edge_cts.backends.inspection.pass_inspector import PassInspector

_LAYOUT = "ChannelsLastTaggedReshapePass"


class XnnpackPasses(PassInspector):
    functions = ("executorch.backends.xnnpack.quantizer.xnnpack_quantizer:_convert_scalars_to_attrs",)
    metadata = (xnnpack_tags.ACTIVATION, xnnpack_tags.NHWC)
    understood = ("executorch.backends.xnnpack",)
    modules = ("executorch.backends.xnnpack._passes",)
    behind_builders = ("InsertPadQDQPass", "Conv1dUnsqueezePass", _LAYOUT)

    def without_builders(self) -> AbstractContextManager[Any]:
        return preprocess_until(xnnpack_preprocess.XnnpackBackend, xnnpack_preprocess, "get_node_visitors")

    def spell_out(self, graph: Graph, constants: Mapping[Node, Any]) -> None:
        xnnpack_tags.spell_out_activations(graph)
        xnnpack_tags.spell_out_layout(graph, constants)

    def carry_over(self, graph: Graph, earlier: Graph | None) -> None:
        xnnpack_tags.note_output_layouts(graph, earlier)

    def to_reference(self, step: Any, graph: Graph) -> None:
        xnnpack_tagging.unfuse_activations(graph)

    def from_reference(self, step: Any, graph: Graph, given: Graph) -> None:
        xnnpack_tagging.fuse_activations(graph)
        if self.name(step) == _LAYOUT:
            xnnpack_tagging.tag_layouts(graph, given)
        xnnpack_tagging.tag_encodings(graph, given)

    def flow(self, flow: str, backend: Any, name: str) -> AbstractContextManager[Any]:
        """In "decomposed", to_edge runs before partitioning. In "whole", the delegate then gets the whole graph."""
        if flow == "decomposed":
            return mock.patch.object(backend, "edge_pass", lambda program: program)
        if flow == "whole":
            return mock.patch.object(backend, "to_edge", _delegated_whole)
        return super().flow(flow, backend, name)

    def run_alone(self, name: str, module: torch.nn.Module, inputs: tuple[Any, ...], shapes: Any, *rest: Any) -> None:
        """On the graphs that these passes were written for, in which weights are attributes."""
        config = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=[torch.ops.aten._prelu_kernel.default])
        program = torch.export.export(module, inputs, dynamic_shapes=shapes)
        edge = to_edge(program, compile_config=config).exported_program()
        self.find(name)(edge)(edge.module(check_guards=False) if edge.state_dict else edge.graph_module)


def _delegated_whole(program: ExportedProgram, *rest: Any) -> Any:
    return to_edge(program).to_backend(AllNodePartitioner("XnnpackBackend", []))
