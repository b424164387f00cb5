"""What is known of the builders of QNN."""

from collections.abc import Collection, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import Node

from edge_cts.backends.edge_graph import operator_name
from edge_cts.backends.inspection.builder_inspector import BuilderInspector, Call, Recording
from edge_cts.backends.inspection.node_visitors import observing_visitors, replacing_visitors
from edge_cts.backends.qnn_capture import capture_graphs, qualcomm
from edge_cts.backends.qnn_splicing import QnnSplice, answering_builder, reference_builder
from edge_cts.reference import qnn
from edge_cts.reference.emitted.errors import require
from edge_cts.reference.emitted.graph import Graph


class QnnBuilders(BuilderInspector):
    op_set = reference_op_set = "qnn"
    library = qnn.LIBRARY
    glue = frozenset({"Cast", "Convert", "Dequantize", "Quantize", "Reshape", "Transpose"})
    rounding = MappingProxyType({torch.float16: qnn.HALF_LIBRARY})  # the HTP runs float32 tensors in float16

    def registry(self) -> MutableMapping[str, Any]:
        return qualcomm("builders.node_visitor_manager")._node_visitor_dict  # type: ignore[no-any-return]

    @contextmanager
    def watching(self, recording: Recording) -> Iterator[None]:
        """The compile step is left out, so the program that results cannot run."""
        preprocess, asked = qualcomm("qnn_preprocess"), Recording()
        current_manager = preprocess.get_current_qnn_manager

        class Manager:
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                self.real = current_manager(*args, **kwargs)

            def __getattr__(self, name: str) -> Any:
                return getattr(self.real, name)

            def Compile(self, *_: Any) -> bytes:
                processed = f"partition {len(graphs)}, not compiled".encode()
                recording.finish_partition(processed, graphs[-1])
                return processed

        with (
            observing_visitors(preprocess, self.op_set, recording),
            observing_visitors(qualcomm("builders.node_visitor_manager"), self.op_set, asked),
            patch.object(preprocess, "get_current_qnn_manager", Manager),
            capture_graphs() as graphs,
        ):
            try:
                yield
            finally:
                # The partitioner calls builders too, to ask whether a node is supported. That counts if they raise.
                recording.calls += [call for call in asked.calls if call.error]

    def has_reference(self, op: str) -> bool:
        return QnnSplice.has_rule(op)

    @contextmanager
    def building_by_reference(self, ops: Collection[str]) -> Iterator[None]:
        with (
            replacing_visitors(qualcomm("qnn_preprocess"), ops, reference_builder),
            replacing_visitors(qualcomm("builders.node_visitor_manager"), ops, answering_builder),
        ):
            yield

    def validate(self, graph: Graph) -> None:
        require(graph.inputs and graph.ops, "QNN takes no graph without inputs or ops")

    def result_names(self, call: Call) -> Sequence[str | None]:
        wrappers = call.arguments[0].get(call.node.name, {})
        return [wrapper.tensor.name if wrapper else None for _, wrapper in sorted(wrappers.items())]

    def axis_order(self, node: Node) -> Sequence[int]:
        """In a permutation, the passes have written out what it does to the stored axes."""
        return () if operator_name(node) == "aten.permute_copy.default" else node.meta.get("axis_order", ())

    def constant(self, node: Node, held: Any) -> Any:
        attributes = node.meta.get("quant_attrs")  # where the passes leave a folded dequantize
        if not attributes or held.is_floating_point():
            return held
        along = (-1, *[1] * (held.ndim - attributes.get("axis", held.ndim) - 1)) if "scales" in attributes else ()
        scale, zero = (torch.as_tensor(attributes.get(f"{k}s", attributes.get(k))) for k in ("scale", "zero_point"))
        return (held.double() - zero.reshape(along)) * scale.reshape(along) if along or not scale.ndim else None
