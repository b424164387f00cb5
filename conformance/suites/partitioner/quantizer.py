"""Makes the quantized patterns that XNNPACK's own quantizer does not."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver, PlaceholderObserver
from torchao.quantization.pt2e.quantizer import (
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
    SharedQuantizationSpec,
)
from torchao.utils import unwrap_tensor_subclass

from edge_cts.conformance.suites.partitioner.rows import Scheme
from edge_cts.reference.programs.queries import is_bookkeeping

_ACTIVATIONS = {
    "static": QuantizationSpec(torch.int8, MinMaxObserver, -128, 127, torch.per_tensor_affine),
    "dynamic": QuantizationSpec(torch.int8, PlaceholderObserver, -128, 127, torch.per_tensor_affine, is_dynamic=True),
}


def affine_linear(module: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[ExportedProgram, GraphModule]:
    """A linear as torchao's `quantize_` leaves it: inputs quantized by token, and 4-bit weights by group."""
    weight = next(module.parameters())
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight = torch.nn.Parameter(weight.detach().clone())
    model = torch.nn.Sequential(layer).eval()
    int4 = torch.int4  # type: ignore[attr-defined]
    quantize_(model, Int8DynamicActivationIntxWeightConfig(weight_dtype=int4, weight_granularity=PerGroup(32)))
    program = torch.export.export(unwrap_tensor_subclass(model), inputs)
    return program, program.module(check_guards=False)


class SchemeQuantizer(Quantizer):  # type: ignore[misc]
    """Quantizes every operator of a small graph by one scheme."""

    def __init__(self, scheme: Scheme) -> None:
        super().__init__()
        self._scheme = scheme

    def annotate(self, model: GraphModule) -> GraphModule:
        from_weights = set(model.graph.find_nodes(op="get_attr"))
        for node in model.graph.nodes:
            if not isinstance(node.target, torch._ops.OpOverload) or is_bookkeeping(str(node.target)):
                continue
            inputs = {operand: self._input(operand, operand in from_weights) for operand in node.all_input_nodes}
            if from_weights.issuperset(inputs):
                from_weights.add(node)  # a transposition, which stays between the dequantize and the product
            node.meta["quantization_annotation"] = QuantizationAnnotation(
                {operand: spec for operand, spec in inputs.items() if spec is not None},
                None if node in from_weights else self._output(node),
                _annotated=True,
            )
        return model

    def validate(self, model: GraphModule) -> None:
        """Any graph will do."""

    def _input(self, operand: Node, is_weight: bool) -> Any:
        if not is_weight:
            return _ACTIVATIONS[self._scheme.inputs] if self._scheme.inputs else None
        if operand.op != "get_attr" or operand.meta["val"].dim() < 2:
            return None
        if (axis := self._scheme.weight_axis) is None:
            return QuantizationSpec(torch.int8, MinMaxObserver, -127, 127, torch.per_tensor_symmetric)
        return QuantizationSpec(torch.int8, PerChannelMinMaxObserver, -127, 127, torch.per_channel_symmetric, axis)

    def _output(self, node: Node) -> Any:
        if self._scheme.output == "shared":
            return SharedQuantizationSpec((node.all_input_nodes[0], node))
        return _ACTIVATIONS["static"] if self._scheme.output else None
