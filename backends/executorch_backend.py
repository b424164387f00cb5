"""What the adapters of all ExecuTorch delegates share."""

import contextlib
import dataclasses
import importlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

import torch
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, to_edge, to_edge_transform_and_lower
from executorch.extension.pybindings import portable_lib
from torch.export import ExportedProgram

from edge_cts.backends import methods
from edge_cts.backends.base import ExportSetting, Inexpressible, Platform, Program, Runnable, TargetNeeds
from edge_cts.backends.exporting import ExportingBackend
from edge_cts.backends.inspection.inspector import Inspector, PassInspector
from edge_cts.backends.large_data import free_copies
from edge_cts.backends.observer_speedups import search_histograms_in_numpy
from edge_cts.backends.provenance import delegates_in, lowered_nodes
from edge_cts.backends.pte_files import FORWARD, SIGNATURE
from edge_cts.backends.pte_runtime import LoadedProgram
from edge_cts.backends.pte_writing import write_program
from edge_cts.backends.recipe import Call, Recipe
from edge_cts.backends.torch_speedups import BACKEND_PATCHES

__all__ = ["ExecuTorchBackend"]

# The kernels of undelegated quantize and dequantize. They must follow the runtime: loaded before it, on executorch 1.6
# they make a delegate compute otherwise than it does in a C++ program.
importlib.import_module("executorch.kernels.quantized")

BACKEND_PATCHES.append(search_histograms_in_numpy)


class ExecuTorchBackend(ExportingBackend):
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
    def lower(self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Program:
        with tempfile.TemporaryDirectory(prefix="edge-cts-") as folder:
            program = self._lower_into(Path(folder), module, inputs, dynamic_shapes, precision)
            paths = sorted(Path(folder).iterdir())
            free_copies(sum(path.stat().st_size for path in paths))  # ExecuTorch's go before this one is made.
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
        fuses = self.fuses_quantization(precision) and not self.recipe.quantizes
        settings = self.export_settings | ({ExportSetting.QUANT_FUSION} if fuses else frozenset())
        files = {SIGNATURE: write_program(edge, names, self.recipe, settings, folder)}
        return Program("pte", files, nodes, quantized, undefined, self.recipe.flow)

    def _refuse_unless_followed(self, precision: str) -> None:
        recipe, name = self.recipe, type(self).__name__
        for spec in _specs_of(recipe.partitioners or ()):
            self.check_partitioner(spec, precision)
        if self._has_own_flow and not recipe.export_recipe and (recipe.partitioners is not None or recipe.edge_config):
            advice = "leave them out, or give an ExportRecipe"
            raise Inexpressible(f"{name} has its own to_edge(), which takes no partitioners or edge_config; {advice}")
        if self.edge_pass and (recipe.export_recipe or recipe.schedule):
            raise Inexpressible(f"--after-pass cannot be combined with {recipe.flow}")
        super()._refuse_unless_followed(precision)

    def _edge_of(self, programs: dict[str, ExportedProgram], inputs: Call, dynamic_shapes: Any, precision: str) -> Any:
        recipe = self.recipe
        if recipe.export_recipe:
            from edge_cts.backends.export_recipes import edge_by

            return edge_by(recipe.export_recipe, programs, self._edge_config)
        if not recipe.schedule:
            return self.to_edge(programs[FORWARD], inputs, dynamic_shapes, precision)
        shapes = {name: recipe.method_shapes.get(name) for name in programs}
        return self.methods_to_edge(programs, methods.first_inputs(recipe.schedule, inputs), shapes, precision)


def _specs_of(partitioners: Iterable[Any]) -> list[Any]:
    return [each.delegation_spec for each in partitioners if hasattr(each, "delegation_spec")]
