"""The first half of an ExecuTorch adapter: from a module to ATen programs, quantized as its recipe says."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from edge_cts.backends import methods
from edge_cts.backends.base import Backend, GraphCannotRun, Inexpressible
from edge_cts.backends.calibration import InitialState, blaming_the_quantizer, samples_of
from edge_cts.backends.provenance import label_sources, with_own_paths
from edge_cts.backends.pte_files import FORWARD
from edge_cts.backends.quantized_form import QuantizedForm
from edge_cts.backends.recipe import Call


class ExportingBackend(Backend):
    """An adapter derives from ExecuTorchBackend, and may replace these methods too."""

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

    def _refuse_unless_followed(self, precision: str) -> None:
        recipe = self.recipe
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
        return state.restore(_with_overloads(quantized))


def _with_overloads(graph: GraphModule) -> GraphModule:
    """torchao's observers of blocks write calls that name no overload, and so have no schema to be judged by."""
    for node in graph.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverloadPacket) and node.target.overloads() == ["default"]:
            node.target = node.target.default
    return graph


def _choose(precisions: Sequence[str]) -> str:
    otherwise = "this backend has no such precision, but takes a model that build() has quantized"
    return f"give --precision {' or '.join(precisions)}" if precisions else otherwise
