"""`xnnpack-reference`: the reference partitioner, passes and lowerings, on XNNPACK's real kernels."""

from collections.abc import Sequence
from typing import Any

import torch
import torchao.quantization  # noqa: F401  It registers the operators that are kept whole.
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from torch.export import ExportedProgram
from torch.export._trace import _ignore_backend_decomps

from edge_cts.backends.inspection.inspector import Inspector, PassInspector
from edge_cts.backends.reference_delegation import LoweringPartitioner, RuntimeId, delegate_graph
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.backends.xnnpack_serializing import serialized
from edge_cts.reference.transforms import fold_batch_norms, fuse_activations
from edge_cts.reference.xnnpack.constants import with_only_weights
from edge_cts.reference.xnnpack.lowering import XnnpackOps

__all__ = ["XnnpackReferencePartitioner"]

_aten, _torchao = torch.ops.aten, torch.ops.torchao


class XnnpackReferenceCompiler(BackendDetails):  # type: ignore[misc]
    @staticmethod
    def preprocess(edge_program: ExportedProgram, compile_specs: Any) -> PreprocessResult:
        graph = delegate_graph(edge_program, XnnpackOps, (fold_batch_norms, fuse_activations))
        _keep_dynamic_ranges(edge_program)
        return serialized(with_only_weights(graph), list(map(str, edge_program.graph_signature.user_inputs)))

    @classmethod
    def copy_exported_program_for_preprocess(cls, edge_program: ExportedProgram, compile_specs: Any) -> ExportedProgram:
        """None is needed, since references change nothing that they are given."""
        return edge_program


def _keep_dynamic_ranges(partition: ExportedProgram) -> None:
    """`to_executorch` runs a partition for its shapes, and a convolution then asks whether oneDNN would take it.

    That guard, such as batch < 16, would become the program's bound. So it is run without oneDNN, as export runs it.
    """
    unlift = partition.module

    def module(**options: Any) -> torch.nn.Module:
        unlifted = unlift(**options)
        unlifted.forward = _ignore_backend_decomps()(unlifted.forward)
        return unlifted

    vars(partition)["module"] = module


class XnnpackReferencePartitioner(LoweringPartitioner):
    """In the place of `XnnpackPartitioner()`, at any precision. The program needs only the stock runtime."""

    op_set = XnnpackOps
    backend_id = RuntimeId("XnnpackBackend", XnnpackReferenceCompiler.__name__)
    kept_whole = (
        *(_aten.linear.default, _aten.prelu.default, _aten.hardswish.default, _aten._safe_softmax.default),
        _aten.upsample_bilinear2d.vec,
        *(_torchao.choose_qparams_affine.default, _torchao.quantize_affine.default, _torchao.dequantize_affine.default),
    )


class XnnpackReferenceBackend(XnnpackBackend):
    delegate_ids = ()  # A given program belongs to the real adapter.
    cacheable = True

    def partitioners(self, precision: str) -> Sequence[Any]:
        return [XnnpackReferencePartitioner()]

    def inspector(self) -> Inspector:
        return Inspector(PassInspector())
