"""A lowering of index_put to QNN must write what eager PyTorch writes, and leave every other element as it was.

The data are exact in fp16, so results must be too, unless the backend's quantizer picks the encoding. Each graph runs
in the interpreter and on the HTP emulator. If the interpreter rejects it or gets another result, the lowering is
wrong. If only the emulator does, a kernel is. `--index-put` takes a function like the reference, or a NodeVisitor.
"""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from parameterized import parameterized

from edge_cts.backends.base import Program
from edge_cts.backends.qnn_capture import capture_graphs, source_name
from edge_cts.backends.qnn_emulator import MAX_RANK, compile_graph, used_inputs
from edge_cts.conformance.case import Model
from edge_cts.conformance.diagnosis.lowerings import builders_of
from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.harness.checks.emitted import THE_ADAPTERS_OWN, graph_from, results_of
from edge_cts.conformance.harness.checks.rules import check
from edge_cts.conformance.harness.preparation import call_module
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.index_put import REFERENCE_IN_INTERPRETER, REFERENCE_ON_EMULATOR, ROWS
from edge_cts.conformance.suites.index_put.forms import Form
from edge_cts.reference.emitted.errors import InvalidGraph, NotInterpretable
from edge_cts.reference.emitted.graph import Graph
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expectation, Results, Value
from edge_cts.reference.programs.running import cloned
from edge_cts.reference.qnn import LIBRARY, lower_index_put
from edge_cts.reports.records import Verdict

SUBJECT = "aten.index_put.default"


@parameterized.expand(REFERENCE_IN_INTERPRETER)
@check("--index-put", {"reference": lower_index_put}, takes_yours=False)
def test_graph_is_right_in_the_interpreter(form: Form, lower: Any, context: Context) -> None:
    _right_graph(lower, *form.exact(context.seed), context)


@parameterized.expand(REFERENCE_ON_EMULATOR)
@check("--index-put", {"reference-on-emulator": lower_index_put}, takes_yours=False)
def test_graph_is_right_on_the_emulator(form: Form, lower: Any, context: Context) -> None:
    _assert_function(form, lower, context)


@parameterized.expand(ROWS)
@check("--index-put", {"IndexPutVisitor": THE_ADAPTERS_OWN})
def test_lowering_is_right_in_both(form: Form, lowering: Any, context: Context) -> None:
    if lowering is THE_ADAPTERS_OWN:
        _assert_builder(form, context)
    elif inspect.isclass(lowering):
        with builders_of(context.backend).replacing({SUBJECT: lowering}):
            _assert_builder(form, context)
    else:
        # ExecuTorch's @register_node_visitor gives None in place of the class.
        mistake = f"{context.implementation} is {lowering!r}, not a function or an undecorated NodeVisitor class"
        context.fail_if(not callable(lowering) and f"TypeError: {mistake}", Verdict.LOWERING_ERROR)
        _assert_function(form, lowering, context)


def _right_graph(lower: Any, model: Model, expected: Expectation, context: Context) -> Graph:
    program = torch.export.export(model.module, model.inputs[0])
    graph = graph_from(lambda: lower(program), [SUBJECT], context)
    try:
        fault = _difference(expected, results_of(graph, LIBRARY, model.inputs, expected))
    except (InvalidGraph, ValueError) as error:
        fault = str(error)
    except NotInterpretable as error:
        context.conclude(Verdict.INVALID, f"the graph cannot be checked: {error}\n{graph}")
    context.fail_if(fault and f"wrong lowering: {fault}\n{graph}")
    return graph


def _assert_function(form: Form, lower: Any, context: Context) -> None:
    model, expected = form.exact(context.seed)
    graph = _right_graph(lower, model, expected, context)
    calls = [used_inputs(graph, inputs) for inputs in model.inputs]
    too_high = any(tensor.ndim > MAX_RANK for tensor in calls[0])
    context.invalid_if(too_high and f"right in the interpreter; the HTP takes no input above rank {MAX_RANK}")
    with context.under_test():
        program = compile_graph(context.backend, graph, model.inputs[0])
    _assert_kernels(_difference(expected, _emulated(program, calls, expected, context)), graph, context)


def _assert_builder(form: Form, context: Context) -> None:
    """ExecuTorch's whole flow: its quantizer, partitioner and passes, and the builder."""
    quantized = context.backend.precision_row(context.precision).quantized
    model, expected = form.calibrated(context.seed) if quantized else form.exact(context.seed)
    program, graphs = _lowered(model, expected, context)
    delegated = any(node.delegated for node in program.nodes if SUBJECT in (node.op, node.source))
    _decline_unless(delegated, "the partitioner left index_put on the CPU", context)

    emulated, graph = _emulated(program, model.inputs, expected, context), graphs[-1]
    on_emulator = _difference(expected, emulated)
    try:
        interpreted = _interpreted(graphs, model, expected)
    except (InvalidGraph, ValueError) as error:
        luck = "wrong" if on_emulator else "right by luck"
        context.conclude(Verdict.WRONG_RESULT, f"wrong lowering: {error}; the emulator's result is {luck}\n{graph}")
    except NotInterpretable as error:
        doubt = f"the graph cannot be checked: {error}\n{graph}"
        context.fail_if(on_emulator and f"wrong lowering or kernel: {on_emulator}; {doubt}")
        context.conclude(Verdict.INVALID, doubt)

    if fault := _difference(expected, interpreted):
        otherwise = "gives yet another result" if on_emulator else "is right"
        emulator = otherwise if _difference(expected, emulated, interpreted) else "agrees with the interpreter"
        finding = f"{fault}; the emulator {emulator}\n{graph}"
        modelled = program.quantized and [call_module(program.quantized, inputs) for inputs in model.inputs]
        if modelled and _difference(expected, modelled) and not _difference(expected, interpreted, modelled):
            outcome = context.outcome(Verdict.WRONG_RESULT, f"wrong quantization: {finding}")
            context.end_with(replace(outcome, blame="quantizer"))
        context.conclude(Verdict.WRONG_RESULT, f"wrong lowering: {finding}")
    _assert_kernels(on_emulator, graph, context)
    encoded = any(tensor.encoding for op in graph.ops for tensor in op.outputs)
    _decline_unless(encoded or not quantized, "index_put was not quantized", context)


def _assert_kernels(on_emulator: str, graph: Graph, context: Context) -> None:
    lead = "wrong kernel: the graph is right in the interpreter, and on the emulator"
    context.fail_if(on_emulator and f"{lead} {on_emulator}\n{graph}")


def _decline_unless(done: bool, shortfall: str, context: Context) -> None:
    context.note([SUBJECT], float(done))
    context.decline_if(not done and shortfall)


def _lowered(model: Model, expected: Expectation, context: Context) -> tuple[Program, list[Graph]]:
    context.decline_beyond_limits(model)
    context.note([SUBJECT])
    with context.under_test(), capture_graphs() as graphs:
        try:
            return context.backend.lower(model.module, model.inputs[0], None, context.precision), graphs
        except Exception as error:
            if graphs and (finding := _why_not_compiled(graphs, model, expected)):
                raise RuntimeError(f"{finding}\n{graphs[-1]}") from error
            raise


def _why_not_compiled(graphs: Sequence[Graph], model: Model, expected: Expectation) -> str:
    """Another result proves nothing here: the graph may be only a part of the model."""
    try:
        differs = _difference(expected, _interpreted(graphs, model, expected))
    except InvalidGraph as error:
        return f"wrong lowering: {error}; it does not compile"
    except (NotInterpretable, ValueError):
        return ""
    return "" if differs else "the graph is right in the interpreter, and does not compile"


def _interpreted(graphs: Sequence[Graph], model: Model, expected: Expectation) -> Results:
    """The partitioner orders the delegate's arguments as it likes, so they are found by name."""
    names = ["x", "values", *(f"indices_{number}" for number in range(len(model.inputs[0]) - 2))]
    sources = [source_name(tensor) for tensor in graphs[-1].inputs]
    if len(graphs) > 1 or not set(sources) <= set(names):
        raise NotInterpretable("part of the model lies outside the delegate")
    calls = [[inputs[names.index(source)] for source in sources] for inputs in model.inputs]
    return results_of(graphs[0], LIBRARY, calls, expected)


def _emulated(program: Program, calls: Sequence[Any], expected: Expectation, context: Context) -> Results:
    with context.under_test(Stage.LOAD):
        run = context.backend.load(program)
    with context.under_test(Stage.RUN):
        outputs = [run(*inputs)[0] for inputs in cloned(calls)]
    # The HTP widens fp16 to float32 with noise in the new bits, so an exact result is rounded back first.
    exact = not np.any(expected.calls[0][0].bound)
    return [[Value.of(output.half().to(output.dtype) if exact else output)] for output in outputs]


def _difference(expected: Expectation, results: Results, others: Results | None = None) -> str:
    """How the results differ from the right ones or, by the same bound, from `others`."""
    if others is not None:
        expected = Expectation.within(others, expected.calls[0][0].bound)
    if not (faults := judge(expected, results).faults):
        return ""
    call, outside = faults[0].call, faults[0].outside
    if call is None or outside is None:  # The fault is in the number, shape or type of the outputs.
        return str(faults[0])
    first = tuple(np.argwhere(outside)[0].tolist())
    got, wanted = results[call - 1][0].array[first], expected.calls[call - 1][0].value.array[first]
    return f"{outside.sum()} of {outside.size} elements differ in call {call}: {list(first)} is {got:g}, not {wanted:g}"
