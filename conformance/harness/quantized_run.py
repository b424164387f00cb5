"""A quantized program is held against its quantize/dequantize graph, and that graph and the program against float."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import GraphCannotRun
from edge_cts.backends.large_data import free_copies
from edge_cts.conformance.case import Model
from edge_cts.conformance.harness.preparation import Prepared, call_module, updated_values
from edge_cts.reference.arithmetic import Arithmetic
from edge_cts.reference.judging import quantizer
from edge_cts.reference.judging.expected import Expectation, Results, Value
from edge_cts.reference.judging.faults import Fault, FaultKind
from edge_cts.reference.judging.rules import expect_quantized
from edge_cts.reference.judging.structure import written
from edge_cts.reference.precision import MODEL_FLOOR_DB, Precision
from edge_cts.reference.programs.queries import is_dequantize
from edge_cts.reference.programs.running import as_declared, as_function, cloned

_MANY_CALLS = 8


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
    measured_calls: list[int]  # of a whole model: those that it was not calibrated on, if there are any
    choice_sqnr_db: float  # of the values in the graph that an index is chosen among
    of_pieces: bool
    on_calibration_inputs: bool = False  # there were no others to measure
    requirement_met: bool = False  # on the user's data, by the user's metric
    graph_sqnr_db: float | None = None  # on the calibration inputs; None for a program that came without its graph
    graph_is_healthy: bool = False  # it is finite, and so far above the floor that rounding cannot take a program below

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
        of_graph = quantizer.sqnr_db(floats[:1], results[:1], by_origin=False)
        found = cls(floats, calls, of_choices, prepared.case.in_pieces, not unseen, graph_sqnr_db=of_graph)
        healthy = found.sqnr_db(results) > 2 * MODEL_FLOOR_DB and not quantizer.lost_finiteness(floats, results)
        return dataclasses.replace(found, graph_is_healthy=healthy)

    @classmethod
    def without_graph(cls, prepared: Prepared) -> "Accuracy":
        """For a program that was quantized elsewhere, of which only the float model is known."""
        model = prepared.model
        calls = (model.task and model.task.judged_calls) or range(len(model.inputs))
        return cls(prepared.expectation.calls, list(calls), math.inf, of_pieces=False)

    def sqnr_db(self, results: Results) -> float:
        if not self.measured_calls:
            return math.inf if self.graph_sqnr_db is None else self.graph_sqnr_db
        floats, got = [self.floats[at] for at in self.measured_calls], [results[at] for at in self.measured_calls]
        return min(quantizer.sqnr_db(floats, got, by_origin=True), self.choice_sqnr_db)

    def vouches_for(self, position: int, graph: Expectation, results: Results) -> bool:
        """Whether a result that its limits say too little of is near enough to be right.

        One outlier makes the step of a whole tensor coarse, so a kernel with a scale for each row is far from the graph
        and near float.
        """
        if self.of_pieces:
            return all(
                quantizer.is_near_either(got[position], rules[position].value, exact[position].value)
                for got, rules, exact in zip(results, graph.calls, self.floats, strict=True)
            )
        rule = graph.calls[0][position]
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
        results = _called(_dequantizing_once(module) if len(model.inputs) >= _MANY_CALLS else module, model, updated)
    except MemoryError:
        raise
    except Exception as error:
        raise GraphCannotRun from error
    changed = {name for name, tensor in state.items() if tensor._version != before[name][0]}
    with torch.no_grad():
        for name in changed:
            state[name].copy_(before[name][1])
    size = sum(tensor.numel() * tensor.element_size() for tensor in state.values())
    del before
    free_copies(size)
    expectation = expect_quantized(module, [tree_leaves(call) for call in model.inputs], results, updated, arithmetic)
    free_copies(size)
    return QuantizedRun(module, results, expectation, changed)


def _called(graph: Callable[..., Any], model: Model, updated: list[int]) -> Results:
    return [[*call_module(graph, given), *updated_values(given, updated)] for given in cloned(model.inputs)]


def _dequantizing_once(module: GraphModule) -> Callable[..., Any]:
    """In a decoder's many short calls, dequantizing the weights would be nearly all of the work."""
    changing, weights = written(module), dict[Node, Any]()

    def evaluate(node: Node, value_of: Callable[[Node], Any]) -> Any:
        if node in weights:
            return weights[node]
        result, sources = as_declared(node, value_of), node.all_input_nodes
        if is_dequantize(node) and all(e.op == "get_attr" for e in sources) and changing.isdisjoint([node, *sources]):
            weights[node] = result
        return result

    return lambda *inputs: as_function(module, evaluate)(*tree_leaves(inputs))


def quantizer_fault(
    prepared: Prepared,
    run: QuantizedRun,
    nodes: Sequence[Node],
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
    if (sqnr := accuracy.graph_sqnr_db) is not None and sqnr < (floor := precision.sqnr_floor_db):
        message = f"the quantized graph has an SQNR of {sqnr:.1f} dB against float; the floor is {floor:.0f} dB"
        return Fault(FaultKind.NOISE, message)
    weights = [*prepared.exported.state_dict.values(), *prepared.exported.constants.values()]
    tensors = [each for each in weights if isinstance(each, torch.Tensor)]
    missing = quantizer.missing_bits(run.module, nodes, inputs, tensors, precision)
    return Fault(FaultKind.VALUES, missing) if missing else None
