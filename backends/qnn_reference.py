"""`qnn-reference`: the reference partitioner, passes and lowerings, compiled by QNN's real library."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import PartitionResult
from torch.export import ExportedProgram

from edge_cts.backends.pte_files import FORWARD
from edge_cts.backends.qnn import HtpBackend
from edge_cts.backends.qnn_serializing import Library, wrap_graph
from edge_cts.backends.reference_delegation import LoweringPartitioner, RuntimeId, delegate_graph
from edge_cts.reference.emitted.graph import Graph, Op
from edge_cts.reference.qnn.kept_quantization import with_quantization_kept
from edge_cts.reference.transforms import decompose, fold_batch_norms
from edge_cts.reference.transforms.decompositions import RULES

_aten = torch.ops.aten
_KEPT_WHOLE = """
    _adaptive_avg_pool3d adaptive_avg_pool2d adaptive_max_pool2d channel_shuffle floor_divide hardsigmoid hardswish
    instance_norm linear matmul pixel_shuffle pixel_unshuffle prelu reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d rms_norm silu
"""
_RESIZING = "bicubic2d bilinear2d linear1d nearest1d nearest2d nearest3d"
# The reference's decompositions of what has no rule. Those of divisions need float32, which the HTP lacks.
_DECOMPOSED = "acos as_strided atan2 cdist col_im diagonal expm1 hyperbolic logarithms pdist tan trunc var vector_norm"


def _with_sizes_of_arguments(graph: Graph, partition: ExportedProgram) -> Graph:
    """The runtime tells QNN an argument's sizes in ATen's order, whatever their order in memory is."""
    values = {node.name: node.meta["val"] for node in partition.graph.find_nodes(op="placeholder")}
    given = {
        x: replace(x, shape=shape) for x in graph.inputs if (shape := tuple(values[x.name].shape) or (1,)) != x.shape
    }
    ops = [Op("Reshape", f"as_stored.{at}", (given[x],), (x,)) for at, x in enumerate(given)]
    for op in graph.ops:
        if op.type == "Quantize" and (argument := given.get(op.inputs[0])):
            # The HTP moves floats as float16, so it quantizes first.
            early = replace(op.outputs[0], name=f"{op.name}.as_given", shape=argument.shape)
            ops += [Op(op.type, early.name, (argument,), (early,)), Op("Reshape", op.name, (early,), op.outputs)]
        else:
            ops.append(op)
    return Graph(tuple(given.get(x, x) for x in graph.inputs), tuple(ops), graph.outputs).without_dead_ops()


class QnnReferenceCompiler(BackendDetails):  # type: ignore[misc]
    @staticmethod
    def preprocess(
        edge_program: ExportedProgram, compile_specs: Sequence[CompileSpec], method: str = FORWARD
    ) -> PreprocessResult:
        with Library(compile_specs) as library:
            graph = delegate_graph(edge_program, library.op_set, (fold_batch_norms,))
            graph = _with_sizes_of_arguments(with_quantization_kept(graph), edge_program)
            binary = library.compile(method, wrap_graph(graph, graph.inputs))
        return PreprocessResult(processed_bytes=binary, debug_handle_map={})

    @classmethod
    def preprocess_multimethod(
        cls,
        edge_programs: Mapping[str, Sequence[ExportedProgram]],
        compile_specs: Mapping[str, Sequence[list[CompileSpec]]],
    ) -> dict[str, list[PreprocessResult]]:
        return {
            method: [cls.preprocess(*each, method) for each in zip(programs, compile_specs[method], strict=True)]
            for method, programs in edge_programs.items()
        }

    @classmethod
    def copy_exported_program_for_preprocess(
        cls, edge_program: ExportedProgram, compile_specs: object
    ) -> ExportedProgram:
        """None is needed, since references change nothing that they are given."""
        return edge_program


class QnnReferencePartitioner(LoweringPartitioner):
    """Takes the compile specs of `generate_qnn_executorch_compiler_spec`. The program needs only the stock runtime."""

    backend_id = RuntimeId("QnnBackend", QnnReferenceCompiler.__name__)
    kept_whole = (
        *(getattr(_aten, name).default for name in _KEPT_WHOLE.split()),
        *(getattr(_aten, f"upsample_{name}").vec for name in _RESIZING.split()),
    )

    def __init__(self, compile_specs: Sequence[CompileSpec], *, leave_out: Collection[str] = ()) -> None:
        super().__init__(compile_specs, leave_out=leave_out)
        self._library = Library(compile_specs)
        self.op_set = self._library.op_set  # type: ignore[misc]

    def transform_for_pre_decomposition(self, exported_program: ExportedProgram) -> ExportedProgram:
        nodes = exported_program.graph.nodes
        found = {name: [node for node in nodes if node.target in RULES[name]] for name in _DECOMPOSED.split()}
        families = [name for name, calls in found.items() if calls and not any(map(self.leaves_out, calls))]
        return decompose(exported_program, families) if families else exported_program

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        with self._library:
            return super().partition(exported_program)


class QnnReferenceBackend(HtpBackend):
    packs = cacheable = True

    def partitioners(self, precision: str) -> Sequence[QnnReferencePartitioner]:
        return [QnnReferencePartitioner(self.compile_specs(precision))]
