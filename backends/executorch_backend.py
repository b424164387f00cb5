"""What the adapters of all ExecuTorch delegates share."""

import copy
import importlib
import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from executorch.exir import (
    EdgeCompileConfig,
    EdgeProgramManager,
    ExecutorchBackendConfig,
    to_edge,
    to_edge_transform_and_lower,
)
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.pybindings import portable_lib
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from edge_cts.backends.base import Backend, ExportSetting, GraphCannotRun, Platform, Program, Runnable, TargetNeeds
from edge_cts.backends.inspection.inspector import Inspector, PassInspector
from edge_cts.backends.provenance import label_sources, lowered_nodes
from edge_cts.backends.pte_files import PTE, SIGNATURE
from edge_cts.backends.pte_runtime import LoadedProgram
from edge_cts.reference.judging.structure import written

__all__ = ["ExecuTorchBackend"]

# The kernels of undelegated quantize and dequantize. They must follow the runtime: loaded before it, on executorch 1.6
# they make a delegate compute otherwise than it does in a C++ program.
importlib.import_module("executorch.kernels.quantized")


class ExecuTorchBackend(Backend):
    """Give `partitioners`, and `quantizer` if there are quantized precisions. Override `to_edge` for another flow."""

    packages: ClassVar[Sequence[str]] = ("executorch", "torchao")
    fallback: ClassVar[str | None] = "portable"
    # The catalogue is about kernels: its state starts at random, and has dtypes that only the verifier refuses.
    catalogue_settings: ClassVar[frozenset[ExportSetting]] = frozenset(
        {ExportSetting.INITIALIZED_BUFFERS, ExportSetting.NO_VERIFIER}
    )
    edge_pass: Callable[[ExportedProgram], ExportedProgram] | None = None  # run on the edge program, before delegation

    def partitioners(self, precision: str) -> Sequence[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define partitioners() or to_edge()")

    def quantizer(self, precision: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} lists {precision}, so it must define quantizer()")

    def prepare_quantization(self, module: GraphModule, precision: str) -> GraphModule:
        """The first of the three steps of quantization, each of which may be replaced: put observers in."""
        from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

        prepared: GraphModule = prepare_pt2e(module, self.quantizer(precision))
        return prepared

    def calibrate_quantization(self, prepared: GraphModule, inputs: tuple[Any, ...], precision: str) -> None:
        """It may advance the model's state, which is put back afterwards."""
        prepared(*inputs)

    def convert_quantization(self, prepared: GraphModule, precision: str) -> GraphModule:
        """Give the quantize/dequantize graph."""
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        quantized: GraphModule = convert_pt2e(prepared)
        return quantized

    def fuses_quantization(self, precision: str) -> bool:
        """Whether the precision's own recipe needs `do_quant_fusion_and_const_prop`, as a 4-bit embedding does."""
        return False

    def edge_program(self, program: ExportedProgram) -> ExportedProgram:
        """In the edge dialect, with nothing delegated."""
        edge: ExportedProgram = to_edge(program, compile_config=self._edge_config).exported_program()
        return edge

    def to_edge(self, program: ExportedProgram, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Any:
        """Give an EdgeProgramManager whose delegates are in place."""
        partitioners = list(self.partitioners(precision))
        if self.edge_pass is None:
            return to_edge_transform_and_lower(program, partitioner=partitioners, compile_config=self._edge_config)
        rewritten = self.edge_pass(self.edge_program(program))
        # The model has been through the verifier. What the pass made of it is judged by its results.
        edge = EdgeProgramManager(rewritten, compile_config=EdgeCompileConfig(_check_ir_validity=False))
        for partitioner in partitioners:
            edge = edge.to_backend(partitioner)
        return edge

    @torch.no_grad()
    def export(
        self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str
    ) -> tuple[ExportedProgram, GraphModule | None]:
        """The ATen program that is lowered and, at a quantized precision, its quantize/dequantize graph."""
        program = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes, strict=self.recipe.strict)
        label_sources(program.graph_module)
        if not self.precision_row(precision).quantized:
            return program, None
        quantized = self._quantized(program, inputs, precision)
        return torch.export.export(copy.deepcopy(quantized), inputs, dynamic_shapes=dynamic_shapes), quantized

    @torch.no_grad()
    def lower(self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Program:
        program, quantized = self.export(module, inputs, dynamic_shapes, precision)
        edge = self.to_edge(program, inputs, dynamic_shapes, precision)
        nodes = list(lowered_nodes(edge.exported_program().graph_module))
        signature = edge.exported_program().graph_signature
        described, undefined = _describe_outputs(signature), self.undefined_state(edge.exported_program())
        # ExecuTorch documents that it drops the initial value of a mutated buffer unless told to keep it.
        updated = set(signature.buffers_to_mutate.values())
        mutated = [name for name, target in signature.inputs_to_buffers.items() if target in updated]
        keeps = mutated and ExportSetting.INITIALIZED_BUFFERS in self.export_settings
        config = ExecutorchBackendConfig(
            passes=[InitializedMutableBufferPass(mutated)] if keeps else [],
            do_quant_fusion_and_const_prop=ExportSetting.QUANT_FUSION in self.export_settings
            or self.fuses_quantization(precision),
        )
        files = {PTE: bytes(edge.to_executorch(config).buffer), SIGNATURE: json.dumps(described).encode()}
        return Program("pte", files, nodes, quantized, undefined)

    def undefined_state(self, edge: ExportedProgram) -> Sequence[str]:
        """For `Program.undefined_state`. A buffer outside the delegates is not: the runtime's loaders zero it."""
        return ()

    def load(self, program: Program) -> Runnable:
        return LoadedProgram(program)

    def target_needs(self, platform: Platform) -> TargetNeeds | None:
        """The runtime and its own kernels. A delegate's adapter adds its library."""
        return TargetNeeds()

    def inspector(self) -> Inspector:
        return Inspector(PassInspector())

    def set_threads(self, count: int) -> None:
        super().set_threads(count)
        portable_lib._unsafe_reset_threadpool(count)

    @property
    def _edge_config(self) -> EdgeCompileConfig:
        return EdgeCompileConfig(_check_ir_validity=ExportSetting.NO_VERIFIER not in self.export_settings)

    def _quantized(self, program: ExportedProgram, inputs: tuple[Any, ...], precision: str) -> GraphModule:
        module = program.module(check_guards=False)
        own_names = {node.target for node in written(module) if node.op == "get_attr"}
        prepared = self.prepare_quantization(module, precision)
        before = [(tensor, tensor.detach().clone()) for name, tensor in _state(prepared).items() if name in own_names]

        def restore_state() -> None:
            for tensor, initial in before:
                tensor.detach().copy_(initial)

        try:
            for sample in self.recipe.calibration() if self.recipe.calibration else [inputs]:
                self.calibrate_quantization(prepared, tree_map_only(torch.Tensor, torch.clone, sample), precision)
        except Exception as error:
            raise GraphCannotRun from error
        # Calibration is a call like any other, and advances the model's state. So does conversion, whose constant
        # folding runs each update that reads no input.
        restore_state()
        quantized = self.convert_quantization(prepared, precision)
        restore_state()
        return quantized


def _describe_outputs(signature: Any) -> dict[str, Any]:
    inputs = [getattr(spec.arg, "name", "") for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    specs = signature.output_specs
    return {
        "updated_inputs": [inputs.index(spec.target) for spec in specs if spec.kind is OutputKind.USER_INPUT_MUTATION],
        "outputs": sum(spec.kind is OutputKind.USER_OUTPUT for spec in specs),
    }


def _state(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
