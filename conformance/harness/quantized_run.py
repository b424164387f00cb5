"""Runs a backend's quantize/dequantize graph, which is what its quantized program is held against."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.fx import Graph, GraphModule
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.case import Model
from edge_cts.conformance.harness.preparation import call_module, fresh, updated_values
from edge_cts.reference.judging.expected import Results
from edge_cts.reference.judging.quantized import has_lone_operator, tie_margins
from edge_cts.reference.precision import Arithmetic


@dataclass(frozen=True)
class QuantizedRun:
    graph: Graph
    results: Results  # for each call, the outputs and then every input as the call left it
    nudged: list[Results]  # the same, with near ties in the inputs decided upwards and downwards
    updated_state: set[str]  # the buffers and parameters that the calls change


def run_quantized(module: GraphModule, model: Model, arithmetic: Arithmetic) -> QuantizedRun:
    state = dict([*module.named_parameters(), *module.named_buffers()])
    versions = {name: tensor._version for name, tensor in state.items()}
    results = _calls(module, model)
    updated = {name for name, tensor in state.items() if tensor._version != versions[name]}
    # A graph with state cannot be run again, and only the rule for one operator has a use for it.
    signs = (1, -1) if not updated and has_lone_operator(module.graph) else ()
    margins = tie_margins(module.graph, arithmetic)
    nudged = [_calls(module, model, [sign * margin for margin in margins]) for sign in signs]
    return QuantizedRun(module.graph, results, nudged, updated)


def _calls(module: GraphModule, model: Model, shifts: Sequence[float] = ()) -> Results:
    results = []
    for inputs in fresh(model.inputs):
        flat = tree_leaves(inputs)
        for value, shift in zip(flat, shifts, strict=False):
            if shift and isinstance(value, torch.Tensor):
                value.add_(shift)
        results.append([*call_module(module, inputs), *updated_values(inputs, range(len(flat)))])
    return results
