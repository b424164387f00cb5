"""What is known of the passes of QNN. Qualcomm's modules are imported late, once the adapter has loaded the SDK."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from unittest import mock

import torch
from executorch.exir import to_edge
from torch.fx import Graph, Node

from edge_cts.backends import qnn_tags
from edge_cts.backends.inspection.hooks import preprocess_until
from edge_cts.backends.inspection.pass_inspector import PassInspector

_PACKAGE = "executorch.backends.qualcomm"


class QnnPasses(PassInspector):
    functions = (f"{_PACKAGE}._passes.qnn_pass_manager:*_pass",)
    metadata = (qnn_tags.QUANTIZATION, qnn_tags.REQUANTIZATION, qnn_tags.AXIS_ORDER, qnn_tags.PERMUTES_INSERTED)
    understood = (_PACKAGE,)
    modules = (f"{_PACKAGE}._passes", f"{_PACKAGE}._passes.*pass_manager")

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

    def flow(self, flow: str, backend: Any, name: str) -> contextlib.AbstractContextManager[Any]:
        """In "exported", a pass runs alone on ATen operators. "linear_as_conv2d" switches on the pass that does so."""
        from executorch.backends.qualcomm.utils import utils

        if flow == "exported":
            return mock.patch.object(backend, "lower", partial(super().run_alone, name))
        if flow == "linear_as_conv2d":
            lower = partial(utils.to_edge_transform_and_lower_to_qnn, convert_linear_to_conv2d=True)
            return mock.patch.object(utils, "to_edge_transform_and_lower_to_qnn", lower)
        return super().flow(flow, backend, name)

    def run_alone(self, name: str, module: torch.nn.Module, inputs: tuple[Any, ...], shapes: Any, *rest: Any) -> None:
        """On a strict export of the model. The adapter exports twice, which loses the functions that were called."""
        edge = to_edge(torch.export.export(module, inputs, dynamic_shapes=shapes, strict=True)).exported_program()
        self.find(name)()(edge.graph_module)
