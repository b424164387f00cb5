"""Export scripts that reach passes which no adapter's flow does. They import ExecuTorch, and so are loaded late.

Each takes a module, its inputs and their dynamic shapes, and runs in the place of the adapter's `lower`.
"""

from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge
from executorch.exir.backend import backend_details
from executorch.exir.backend.canonical_partitioners.all_node_partitioner import AllNodePartitioner
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export.experimental import _export_forward_backward
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class EdgeCtsIdleDelegate(backend_details.BackendDetails):  # type: ignore[misc]
    """Compiles nothing, and asks for the scratch that its options name. Its programs are planned, and never run."""

    @staticmethod
    def preprocess(program: Any, options: list[Any]) -> Any:
        asked = [backend_details.DelegateScratchSpec(int(each.value)) for each in options if each.key == "scratch"]
        return backend_details.PreprocessResult(b"", **({"scratch_specs": asked} if asked else {}))


def aligned_to_64(*model: Any) -> None:
    _edge(*model).to_executorch(ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(alignment=64)))


def callers_hold_inputs_and_outputs(*model: Any) -> None:
    planner = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    _edge(*model).to_executorch(ExecutorchBackendConfig(memory_planning_pass=planner))


def in_place(*model: Any) -> None:
    _edge(*model).to_executorch(ExecutorchBackendConfig(run_reinplace_pass=True))


def initializing_caches(*model: Any) -> None:
    _edge(*model).to_executorch(ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["cache"])]))


def delegated(*model: Any) -> None:
    _delegate(model, [])


def delegated_to_a_device(*model: Any) -> None:
    _delegate(model, [CompileSpec("target_device", b"cuda:1")])


def delegated_with_scratch(*model: Any) -> None:
    _delegate(model, [CompileSpec("scratch", b"100"), CompileSpec("scratch", b"7")])


def for_training(module: torch.nn.Module, inputs: Any, shapes: Any) -> None:
    with torch.enable_grad():
        program = _export_forward_backward(torch.export.export(module.requires_grad_(), inputs, dynamic_shapes=shapes))
        to_edge(program).to_executorch()


def quantized_with_tags(module: torch.nn.Module, inputs: Any, shapes: Any) -> None:
    """As a quantizer does that tags its operators for a partitioner."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

    graph = torch.export.export(module, inputs, dynamic_shapes=shapes).module(check_guards=False)
    for node in graph.graph.nodes:
        if node.op == "call_function":
            node.meta["quantization_tag"] = node.name
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(xnnpack_quantizer.get_symmetric_quantization_config())
    prepared = prepare_pt2e(graph, quantizer)
    prepared(*inputs)
    convert_pt2e(prepared)


def with_xnnpacks_transforms(*model: Any) -> None:
    from executorch.backends.xnnpack.utils.configs import get_transform_passes

    _edge(*model).transform(get_transform_passes())


def _edge(module: torch.nn.Module, inputs: Any, shapes: Any) -> Any:
    program = torch.export.export(module, inputs, dynamic_shapes=shapes)
    return to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))


def _delegate(model: Any, options: list[Any]) -> None:
    _edge(*model).to_backend(AllNodePartitioner(EdgeCtsIdleDelegate.__name__, options)).to_executorch()
