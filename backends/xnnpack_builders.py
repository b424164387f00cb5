"""What is known of the builders of XNNPACK."""

from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.operators.node_visitor import _node_visitor_dict
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import serialize_xnnpack_binary
from torch.fx import Node

from edge_cts.backends.edge_graph import operator_name
from edge_cts.backends.inspection.builder_inspector import Build, BuilderInspector, Call, Recording
from edge_cts.backends.inspection.node_visitors import observing_visitors, replacing_visitors
from edge_cts.backends.targets.protocol import PTE
from edge_cts.backends.xnnpack_capture import delegates_of, read_graph, value_name
from edge_cts.backends.xnnpack_splicing import XnnpackSplice, reference_builder
from edge_cts.reference import xnnpack
from edge_cts.reference.emitted.errors import NotInterpretable
from edge_cts.reference.emitted.graph import Graph, Tensor

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_CHANGE_OF_LAYOUT = "aten._to_copy.default"


class XnnpackBuilders(BuilderInspector):
    op_set = reference_op_set = "xnnpack"
    library = xnnpack.LIBRARY
    glue = frozenset({"Convert", "Copy", "StaticReshape", "StaticTranspose"})

    def registry(self) -> MutableMapping[str, Any]:
        return _node_visitor_dict  # type: ignore[no-any-return]

    @contextmanager
    def watching(self, recording: Recording) -> Iterator[None]:
        def serialize_and_finish(graph: Any, constants: Any) -> bytes:
            try:
                processed: bytes = serialize_xnnpack_binary(graph, constants)
            except Exception as error:
                _blame_unserializable(recording.unfinished, graph, constants, error)
                raise
            recording.finish_partition(processed)
            return processed

        with (
            observing_visitors(xnnpack_preprocess, self.op_set, recording, _giving_its_nodes),
            patch.object(xnnpack_preprocess, "serialize_xnnpack_binary", serialize_and_finish),
        ):
            yield

    def has_reference(self, op: str) -> bool:
        return XnnpackSplice.has_rule(op)

    def building_by_reference(self, ops: Collection[str]) -> AbstractContextManager[Any]:
        return replacing_visitors(xnnpack_preprocess, ops, reference_builder)

    def graphs(self, recording: Recording, files: Mapping[str, bytes]) -> Mapping[bytes, Graph]:
        delegates, weights = delegates_of(files[PTE])
        if set(delegates) - set(recording.partitions):
            raise NotInterpretable("the program holds a delegate that XNNPACK's builders did not make")
        return {delegate: read_graph(delegate, weights) for delegate in delegates}

    def result_names(self, call: Call) -> Sequence[str | None]:
        ids = call.arguments[1]
        several = isinstance(call.node.meta.get("val"), tuple | list)
        nodes = sorted(call.node.users, key=lambda user: str(user.args[1])) if several else [call.node]
        return [value_name(ids[node]) if node in ids else None for node in nodes]

    def dtype_of(self, tensor: Tensor) -> torch.dtype:
        return torch.bfloat16 if tensor.dtype is xnnpack.DataType.bf16 else super().dtype_of(tensor)

    def axis_order(self, node: Node) -> Sequence[int]:
        return _TO_NHWC if node.meta.get("XNN_NHWC_NODE") and operator_name(node) != _CHANGE_OF_LAYOUT else ()

    def aten_call(self, node: Node, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
        if operator_name(node) == _CHANGE_OF_LAYOUT:
            order = _TO_NHWC if kwargs.get("memory_format") is torch.channels_last else _TO_NCHW
            return torch.permute, (args[0], order), {}
        if operator_name(node) == "aten.prelu.default":  # A pass has given its weight four axes.
            args = (args[0], torch.nn.Parameter(args[1].flatten(), requires_grad=False))
        return node.target, args, kwargs

    def fused(self, node: Node, result: Any) -> Any:
        limits = node.meta.get("XNN_FUSED_ACTIVATION")
        return result.clamp(float(limits.output_min), float(limits.output_max)) if limits else result


def _giving_its_nodes(define: Build) -> Build:
    def define_node(node: Node, graph: Any, *arguments: Any) -> Any:
        before = len(graph.xnodes)
        define(node, graph, *arguments)
        return graph.xnodes[before:]

    return define_node


def _blame_unserializable(calls: Sequence[Call], graph: Any, constants: Any, error: Exception) -> None:
    """A field that the schema cannot hold, such as a negative offset, is the fault of the builder that wrote it."""
    for call in calls:
        try:
            if call.emitted:
                serialize_xnnpack_binary(replace(graph, xnodes=call.emitted, xvalues=[]), constants)
        except Exception:
            call.error = error
            return
