"""A quantized program is held against its quantize/dequantize graph, and that graph and the program against float."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import GraphCannotRun
from edge_cts.conformance.case import Model
from edge_cts.conformance.harness.preparation import Prepared, call_module, updated_values
from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.judging import quantizer
from edge_cts.reference.judging.expected import Expectation, Results, Value
from edge_cts.reference.judging.faults import Fault, FaultKind
from edge_cts.reference.judging.rules import expect_quantized
from edge_cts.reference.precision import MODEL_FLOOR_DB, Precision
from edge_cts.reference.programs.running import cloned


@dataclass(frozen=True)
class QuantizedRun:
    module: GraphModule
    results: Results  # for each call, the outputs and then the inputs that the model updates
    expectation: Expectation
    updated_state: set[str]  # the buffers and parameters that the calls change


@dataclass(frozen=True)
class Accuracy:
    """What a quantized program's outputs are measured against."""

    floats: quantizer.Floats
    graph_results: Results  # empty for a program that came without its graph
    measured_calls: list[int]  # of a whole model: those that it was not calibrated on, if there are any
    choice_sqnr_db: float  # of the values in the graph that an index is chosen among
    of_pieces: bool
    on_calibration_inputs: bool = False  # there were no others to measure
    requirement_met: bool = False  # on the user's data, by the user's metric

    @classmethod
    def of(cls, prepared: Prepared, graph: Expectation, results: Results) -> "Accuracy":
        floats, unseen = prepared.expectation.calls, _unseen_calls(prepared.model)
        calls = (unseen or [0]) if prepared.case.is_whole_model else []
        scores = [
            (dataclasses.replace(exact, value=Value(exact.candidates.values, "")), Value(rule.candidates.values, ""))
            for call in calls
            for exact, rule in zip(floats[call], graph.calls[call], strict=True)
            if exact.candidates and rule.candidates
        ]
        of_choices = quantizer.sqnr_db([[exact] for exact, _ in scores], [[got] for _, got in scores], by_origin=False)
        return cls(floats, results, calls, of_choices, prepared.case.in_pieces, not unseen)

    @classmethod
    def without_graph(cls, prepared: Prepared) -> "Accuracy":
        """For a program that was quantized elsewhere, of which only the float model is known."""
        model = prepared.model
        calls = (model.task and model.task.judged_calls) or range(len(model.inputs))
        return cls(prepared.expectation.calls, [], list(calls), math.inf, of_pieces=False)

    @property
    def graph_sqnr_db(self) -> float:
        """On the calibration inputs."""
        return quantizer.sqnr_db(self.floats[:1], self.graph_results[:1], by_origin=False)

    @property
    def graph_is_healthy(self) -> bool:
        """It is finite, and so far above the floor that rounding cannot take a program below."""
        graph = self.graph_results
        return (
            bool(graph)
            and self.sqnr_db(graph) > 2 * MODEL_FLOOR_DB
            and not quantizer.lost_finiteness(self.floats, graph)
        )

    def sqnr_db(self, results: Results) -> float:
        if not self.measured_calls:
            return self.graph_sqnr_db
        floats, got = [self.floats[at] for at in self.measured_calls], [results[at] for at in self.measured_calls]
        return min(quantizer.sqnr_db(floats, got, by_origin=True), self.choice_sqnr_db)

    def vouches_for(self, position: int, graph: Expectation, results: Results) -> bool:
        """Whether a result that its limits say too little of is near enough to be right.

        One outlier makes the step of a whole tensor coarse, so a kernel with a scale for each row is far from the graph
        and near float.
        """
        rule, exact, got = graph.calls[0][position], self.floats[0][position], results[0][position]
        if self.of_pieces:
            return quantizer.is_near_either(got, rule.value, exact.value)
        # A whole model's floats have been held to the floor, or to its user's requirement.
        return bool(self.measured_calls and rule.origins) and all(each.quantized for each in rule.origins.values())

    def ruin(self, results: Results) -> Fault | None:
        """Why the program's outputs are of no use, whoever is at fault."""
        if lost := quantizer.lost_finiteness(self.floats, results):
            return Fault(FaultKind.VALUES, lost)
        if not self.measured_calls or (sqnr := self.sqnr_db(results)) >= MODEL_FLOOR_DB:
            return None
        # Beside a healthy graph the noise is the program's own, which no requirement excuses.
        if self.requirement_met and not self.graph_is_healthy:
            return None
        inputs = "its calibration inputs" if self.on_calibration_inputs else "inputs that it was not calibrated on"
        found = f"the program has an SQNR of {sqnr:.1f} dB against float, on {inputs}"
        return Fault(FaultKind.NOISE, f"{found}; the floor is {MODEL_FLOOR_DB:.0f} dB")


def _unseen_calls(model: Model) -> list[int]:
    """Those that the quantizer was not calibrated on. Real samples, where there are any, speak for the model."""
    if model.task and model.task.judged_calls:
        return list(model.task.judged_calls)
    inputs = [[Value.of(each).array.tobytes() for each in tree_leaves(call)] for call in model.inputs]
    return [call for call, given in enumerate(inputs) if model.recipe.calibration or given != inputs[0]]


def run_quantized(module: GraphModule, model: Model, updated: list[int], arithmetic: Arithmetic) -> QuantizedRun:
    """`updated` holds the positions of the flat inputs that the model updates."""
    state = dict([*module.named_parameters(), *module.named_buffers()])
    before = {name: (tensor._version, tensor.detach().clone()) for name, tensor in state.items()}
    try:
        results = [[*call_module(module, given), *updated_values(given, updated)] for given in cloned(model.inputs)]
    except MemoryError:
        raise
    except Exception as error:
        raise GraphCannotRun from error
    changed = {name for name, tensor in state.items() if tensor._version != before[name][0]}
    with torch.no_grad():
        for name in changed:
            state[name].copy_(before[name][1])
    calls = [tree_leaves(inputs) for inputs in model.inputs]
    return QuantizedRun(module, results, expect_quantized(module, calls, results, updated, arithmetic), changed)


def quantizer_fault(
    prepared: Prepared,
    run: QuantizedRun,
    nodes: Sequence[torch.fx.Node],
    prefix: str,
    inputs: Sequence[object],
    accuracy: Accuracy,
    precision: Precision,
) -> Fault | None:
    """What is wrong with the graph itself. `nodes` and `prefix` are this case's share of it."""
    if lost := [name for name in prepared.updated_state if prefix + name not in run.updated_state]:
        message = f"the model updates {', '.join(lost)}, and its quantized graph no longer does"
        return Fault(FaultKind.LOST_UPDATES, message)
    if prepared.case.is_model:
        return None
    if (sqnr := accuracy.graph_sqnr_db) < (floor := precision.sqnr_floor_db):
        message = f"the quantized graph has an SQNR of {sqnr:.1f} dB against float; the floor is {floor:.0f} dB"
        return Fault(FaultKind.NOISE, message)
    weights = [*prepared.exported.state_dict.values(), *prepared.exported.constants.values()]
    tensors = [each for each in weights if isinstance(each, torch.Tensor)]
    missing = quantizer.missing_bits(run.module, nodes, inputs, tensors, precision)
    return Fault(FaultKind.VALUES, missing) if missing else None
