"""What the adapters of all ExecuTorch delegates share."""

import contextlib
import copy
import dataclasses
import gc
import importlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

import torch
from executorch.exir import (
    EdgeCompileConfig,
    EdgeProgramManager,
    ExecutorchBackendConfig,
    to_edge,
    to_edge_transform_and_lower,
)
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.pybindings import portable_lib
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule

from edge_cts.backends import methods
from edge_cts.backends.base import (
    Backend,
    ExportSetting,
    GraphCannotRun,
    Inexpressible,
    Platform,
    Program,
    Runnable,
    TargetNeeds,
)
from edge_cts.backends.calibration import InitialState, blaming_the_quantizer, samples_of
from edge_cts.backends.inspection.inspector import Inspector, PassInspector
from edge_cts.backends.provenance import delegates_in, label_sources, lowered_nodes, with_own_paths
from edge_cts.backends.pte_files import FORWARD, PTE, SIGNATURE, shares_state
from edge_cts.backends.pte_runtime import LoadedProgram
from edge_cts.backends.quantized_form import QuantizedForm
from edge_cts.backends.recipe import Call, Recipe

__all__ = ["ExecuTorchBackend"]

_LARGE = 64 * 2**20  # bytes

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
    follows_recipes: ClassVar[bool] = True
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

    def methods_to_edge(
        self, programs: dict[str, ExportedProgram], inputs: dict[str, Call], shapes: dict[str, Any], precision: str
    ) -> Any:
        """As `to_edge`, for a model with several methods. An adapter that overrides that must override this too."""
        if self._has_own_flow:
            raise Inexpressible(f"{type(self).__name__} has a to_edge() of its own, which takes only one method")
        partitioners = list(self.partitioners(precision))
        return to_edge_transform_and_lower(programs, partitioner=partitioners, compile_config=self._edge_config)

    def check_partitioner(self, spec: Any, precision: str) -> None:
        """Raise Inexpressible if a record of this adapter would misname what a recipe's DelegationSpec stands for."""
        own = set(self.delegate_ids)
        with contextlib.suppress(NotImplementedError):
            own |= {each.backend_id for each in _specs_of(type(self).partitioners(self, precision))}
        if spec.backend_id not in own:
            ours = f"is {' and '.join(sorted(own))}" if own else "has no such delegate"
            raise Inexpressible(f"the recipe partitions for {spec.backend_id}, and this backend {ours}; choose another")

    @contextlib.contextmanager
    def with_settings(self, stated: frozenset[ExportSetting] | None, recipe: Recipe | None = None) -> Iterator[None]:
        """Meanwhile `partitioners` gives the recipe's, so that inspectors watch those."""
        with super().with_settings(stated, recipe), contextlib.ExitStack() as stack:
            if (partitioners := self.recipe.partitioners) is not None:
                stack.enter_context(patch.object(self, "partitioners", lambda _: partitioners))
            yield

    @torch.no_grad()
    def export(
        self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str
    ) -> tuple[ExportedProgram, GraphModule | None]:
        """The ATen program that is lowered and, at a quantized precision, its quantize/dequantize graph."""
        recipe = self.recipe
        self._refuse_unless_followed(precision)
        export = partial(torch.export.export, args=inputs, dynamic_shapes=dynamic_shapes)
        staged = recipe.quantizes and not recipe.quantize
        source = self._quantized_in_stages(module, inputs) if staged else module
        program = export(copy.deepcopy(source) if staged else source, strict=recipe.strict)
        label_sources(program.graph_module)
        if not self.precision_row(precision).quantized:
            return program, None
        if staged:
            quantized = export(source).module(check_guards=False)
        else:
            quantized = self._quantized(program, inputs, precision)
            program = export(copy.deepcopy(quantized))
        return program, quantized

    @torch.no_grad()
    def quantized_graph(
        self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str
    ) -> GraphModule:
        _, quantized = self._export_all(module, inputs, dynamic_shapes, precision)
        assert quantized is not None
        return quantized

    @torch.no_grad()
    def lower(self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Program:
        with tempfile.TemporaryDirectory(prefix="edge-cts-") as folder:
            program = self._lower_into(Path(folder), module, inputs, dynamic_shapes, precision)
            paths = sorted(Path(folder).iterdir())
            if sum(path.stat().st_size for path in paths) > _LARGE:
                gc.collect()  # ExecuTorch's copies of the weights go before this one is made.
            return dataclasses.replace(
                program, files={**{path.name: path.read_bytes() for path in paths}, **program.files}
            )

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
    def _has_own_flow(self) -> bool:
        return type(self).to_edge is not ExecuTorchBackend.to_edge

    @property
    def _edge_config(self) -> EdgeCompileConfig:
        config: EdgeCompileConfig = self.recipe.edge_config or EdgeCompileConfig()
        verifies = config._check_ir_validity and ExportSetting.NO_VERIFIER not in self.export_settings
        return dataclasses.replace(config, _check_ir_validity=verifies)

    def _lower_into(self, folder: Path, module: Any, inputs: Call, dynamic_shapes: Any, precision: str) -> Program:
        """The .pte and any .ptd are left in the folder, and not in the program."""
        programs, quantized = self._export_all(module, inputs, dynamic_shapes, precision)
        names, edge = list(programs), self._edge_of(programs, inputs, dynamic_shapes, precision)
        lowered = {name: edge.exported_program(name) for name in names}
        if self.recipe.partitioners:  # A partitioner need not say beforehand what it is for.
            for delegate in (each for method in lowered.values() for each in delegates_in(method.graph_module)):
                self.check_partitioner(delegate, precision)
        nodes = [
            dataclasses.replace(node, method=name)
            for name, method in lowered.items()
            for node in lowered_nodes(method.graph_module)
        ]
        undefined = [buffer for method in lowered.values() for buffer in self.undefined_state(method)]
        config = self._executorch_config([method.graph_signature for method in lowered.values()], precision)
        described = {name: _describe_outputs(method.graph_signature) for name, method in lowered.items()}
        manager = edge.to_executorch(config)
        manager.write_tensor_data_to_file(folder)
        with (folder / PTE).open("wb") as file:
            manager.write_to_file(file)
        steps = [
            {"method": each.method, "inputs": [*each.inputs], **described[each.method]} for each in self.recipe.schedule
        ]
        shared = shares_state(manager.executorch_program.execution_plan)
        signature = {"schedule": steps, "shared_memory": shared} if steps else described[FORWARD]
        return Program(
            "pte", {SIGNATURE: json.dumps(signature).encode()}, nodes, quantized, undefined, self.recipe.flow
        )

    def _executorch_config(self, signatures: Sequence[Any], precision: str) -> ExecutorchBackendConfig:
        """The recipe's, with the settings added."""
        config, settings = copy.copy(self.recipe.executorch_config or ExecutorchBackendConfig()), self.export_settings
        # ExecuTorch documents that it drops the initial value of a mutated buffer unless told to keep it.
        updated = {target for signature in signatures for target in signature.buffers_to_mutate.values()}
        mutated = [name for each in signatures for name, target in each.inputs_to_buffers.items() if target in updated]
        if mutated and ExportSetting.INITIALIZED_BUFFERS in settings:
            config.passes = [*config.passes, InitializedMutableBufferPass(mutated)]
        if ExportSetting.QUANT_FUSION in settings or (self.fuses_quantization(precision) and not self.recipe.quantizes):
            config.do_quant_fusion_and_const_prop = True
        if ExportSetting.SHARED_BUFFERS in settings:
            if not isinstance(config.memory_planning_pass, MemoryPlanningPass):
                raise Inexpressible(f"{ExportSetting.SHARED_BUFFERS} needs one MemoryPlanningPass for all methods")
            config.memory_planning_pass = copy.deepcopy(config.memory_planning_pass)
            config.memory_planning_pass.share_mutable_buffers = True
        return config

    def _refuse_unless_followed(self, precision: str) -> None:
        recipe, name = self.recipe, type(self).__name__
        for spec in _specs_of(recipe.partitioners or ()):
            self.check_partitioner(spec, precision)
        if self._has_own_flow and not recipe.export_recipe and (recipe.partitioners is not None or recipe.edge_config):
            advice = "leave them out, or give an ExportRecipe"
            raise Inexpressible(f"{name} has its own to_edge(), which takes no partitioners or edge_config; {advice}")
        if self.edge_pass and (recipe.export_recipe or recipe.schedule):
            raise Inexpressible(f"--after-pass cannot be combined with {recipe.flow}")
        quantized = self.precision_row(precision).quantized
        if recipe.quantizes != quantized and (recipe.quantizes or recipe.export_recipe):
            fitting = [each for each in self.precisions if self.precision_row(each).quantized == recipe.quantizes]
            does = "quantizes, and {} does not" if recipe.quantizes else "does not quantize, and {} does"
            raise Inexpressible(f"the recipe {does.format(precision)}; {_choose(fitting)}")

    def _export_all(
        self, module: Any, inputs: Call, dynamic_shapes: Any, precision: str
    ) -> tuple[dict[str, ExportedProgram], GraphModule | None]:
        """The program of each method, and the quantize/dequantize graph of a call of the module."""
        if self.recipe.schedule:
            programs, quantized = self._export_methods(module, inputs, dynamic_shapes, precision)
        else:
            program, quantized = self.export(module, inputs, dynamic_shapes, precision)
            programs = {FORWARD: program}
        if quantized and self.recipe.quantizes:
            form = QuantizedForm.of(quantized)
            rows = map(self.precision_row, self.precisions)
            if precision not in (fitting := [row.name for row in rows if row.quantized and form.fits(row)]):
                raise Inexpressible(f"the recipe gives {form}, which is not {precision}; {_choose(fitting)}")
        return programs, quantized

    def _export_methods(
        self, module: Any, inputs: Call, dynamic_shapes: Any, precision: str
    ) -> tuple[dict[str, ExportedProgram], GraphModule | None]:
        recipe, programs, floats, graphs = self.recipe, {}, {}, {}
        for name, example in methods.first_inputs(recipe.schedule, inputs).items():
            samples = partial(methods.inputs_in_turn, module, recipe.schedule, name, samples_of(recipe, inputs))
            method, shapes = module.method(name), recipe.method_shapes.get(name)
            with patch.object(self, "recipe", dataclasses.replace(recipe, calibration=samples)):
                programs[name], graph = self.export(method, example, shapes, precision)
            if graph:
                in_float = torch.export.export(method, example, dynamic_shapes=shapes, strict=recipe.strict)
                graphs[name], floats[name] = graph, in_float.module(check_guards=False)
        if not graphs:
            return programs, None
        state = methods.state_written(floats.values())
        for name, graph in graphs.items():
            if frozen := sorted(state & methods.attributes_read(floats[name]) - methods.attributes_read(graph)):
                message = f"quantization has made a constant of {frozen[0]} in {name}(), though the model updates it"
                raise GraphCannotRun from ValueError(message)
        joined = methods.joined(graphs, recipe.schedule, state)
        return programs, torch.export.export(joined, inputs, dynamic_shapes=dynamic_shapes).module(check_guards=False)

    def _edge_of(self, programs: dict[str, ExportedProgram], inputs: Call, dynamic_shapes: Any, precision: str) -> Any:
        recipe = self.recipe
        if recipe.export_recipe:
            from edge_cts.backends.export_recipes import edge_by

            return edge_by(recipe.export_recipe, programs, self._edge_config)
        if not recipe.schedule:
            return self.to_edge(programs[FORWARD], inputs, dynamic_shapes, precision)
        shapes = {name: recipe.method_shapes.get(name) for name in programs}
        return self.methods_to_edge(programs, methods.first_inputs(recipe.schedule, inputs), shapes, precision)

    def _quantized_in_stages(self, module: torch.nn.Module, inputs: Call) -> torch.nn.Module:
        from edge_cts.backends.export_recipes import quantized_by

        state = InitialState()

        def calibration(graph: GraphModule) -> Iterable[Call]:
            state.note(graph)
            return state.restored_after(samples_of(self.recipe, inputs), graph)

        with blaming_the_quantizer():
            return state.restore(quantized_by(self.recipe, module, inputs, calibration))

    def _quantized(self, program: ExportedProgram, inputs: Call, precision: str) -> GraphModule:
        module, state = program.module(check_guards=False), InitialState()
        state.note(module)
        if quantize := self.recipe.quantize:
            with blaming_the_quantizer():
                samples = state.restored_after(samples_of(self.recipe, inputs), module)
                quantized = quantize(with_own_paths(module, self.recipe.root), samples)
            if not isinstance(quantized, GraphModule):
                raise Inexpressible(f"the recipe's quantize must return a GraphModule, not {type(quantized).__name__}")
        else:
            prepared = self.prepare_quantization(module, precision)
            with blaming_the_quantizer():
                for sample in state.restored_after(samples_of(self.recipe, inputs), prepared):
                    self.calibrate_quantization(prepared, sample, precision)
            quantized = self.convert_quantization(prepared, precision)
        state.restore(module)
        return state.restore(quantized)


def _describe_outputs(signature: Any) -> dict[str, Any]:
    inputs = [getattr(spec.arg, "name", "") for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    specs = signature.output_specs
    return {
        "updated_inputs": [inputs.index(spec.target) for spec in specs if spec.kind is OutputKind.USER_INPUT_MUTATION],
        "outputs": sum(spec.kind is OutputKind.USER_OUTPUT for spec in specs),
    }


def _specs_of(partitioners: Iterable[Any]) -> list[Any]:
    return [each.delegation_spec for each in partitioners if hasattr(each, "delegation_spec")]


def _choose(precisions: Sequence[str]) -> str:
    otherwise = "this backend has no such precision, but takes a model that build() has quantized"
    return f"give --precision {' or '.join(precisions)}" if precisions else otherwise
