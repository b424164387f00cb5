"""What is known of the passes of QNN. Qualcomm's modules are imported late, once the adapter has loaded the SDK."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from unittest import mock

import torch
from executorch.exir import to_edge
from torch.fx import Graph, Node

from edge_cts.backends import qnn_flows, qnn_tagging, qnn_tags
from edge_cts.backends.inspection.hooks import preprocess_until
from edge_cts.backends.inspection.pass_inspector import PassInspector

_PACKAGE = "executorch.backends.qualcomm"
_LAYOUT = "LayoutTransform"


class QnnPasses(PassInspector):
    functions = (f"{_PACKAGE}._passes.qnn_pass_manager:*_pass",)
    metadata = (qnn_tags.QUANTIZATION, qnn_tags.REQUANTIZATION, qnn_tags.AXIS_ORDER, qnn_tags.PERMUTES_INSERTED)
    understood = (_PACKAGE,)
    modules = (f"{_PACKAGE}._passes", f"{_PACKAGE}._passes.*pass_manager")
    behind_builders = (_LAYOUT,)

    @contextlib.contextmanager
    def without_builders(self) -> Iterator[None]:
        from executorch.backends.qualcomm import qnn_preprocess

        with (
            preprocess_until(qnn_preprocess.QnnBackend, qnn_preprocess, "get_node_visitors"),
            mock.patch.object(qnn_preprocess, "get_current_qnn_manager"),
        ):
            yield

    def spell_out(self, graph: Graph, constants: Mapping[Node, Any]) -> None:
        qnn_tags.spell_out_layout(graph, constants)
        qnn_tags.spell_out_quantization(graph, constants)

    def to_reference(self, step: Any, graph: Graph) -> None:
        if self.name(step) == _LAYOUT:
            qnn_tagging.clear_layouts(graph)

    def from_reference(self, step: Any, graph: Graph, given: Graph) -> None:
        qnn_tagging.spell_as_the_builders_do(graph)
        if self.name(step) == _LAYOUT:
            qnn_tagging.tag_layouts(graph, step.insert_permute)

    def flow(self, flow: str, backend: Any, name: str) -> contextlib.AbstractContextManager[Any]:
        """In "exported", a pass runs alone on ATen operators. `qnn_flows` switches on those that are off."""
        if flow == "exported":
            return mock.patch.object(backend, "lower", partial(super().run_alone, name))
        if flow in qnn_flows.FLOWS:
            return qnn_flows.FLOWS[flow](backend, name)
        return super().flow(flow, backend, name)

    def run_alone(self, name: str, module: torch.nn.Module, inputs: tuple[Any, ...], shapes: Any, *rest: Any) -> None:
        """On a strict export of the model. The adapter exports twice, which loses the functions that were called."""
        edge = to_edge(torch.export.export(module, inputs, dynamic_shapes=shapes, strict=True)).exported_program()
        self.find(name)()(edge.graph_module)
