"""Compares three results: the reference's, a graph's in the interpreter, and that graph's on the emulator.

If the interpreter rejects the graph or gets another result, the lowering is wrong. If only the emulator does, a
kernel is.
"""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram

from edge_cts.backends.base import Backend, Program
from edge_cts.backends.qnn_capture import capture_graphs, qualcomm, source_name
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.index_put.emulator import compile_graph, used_inputs
from edge_cts.conformance.suites.index_put.forms import Form
from edge_cts.conformance.suites.index_put.trial import Inputs, Trial
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reference.qnn import Graph, InvalidGraph, NotInterpretable, Refused, lower_index_put
from edge_cts.reference.qnn.graph import Array
from edge_cts.reports.records import Blame, Verdict

SUBJECT = "aten.index_put.default"
HTP_MAX_RANK = 5


def check_named(form: Form, name: str) -> Outcome:
    """Check a vendor's `module:name`: a function like the reference, or a class like ExecuTorch's builder."""
    backend = adapter_named("qnn")  # Their module may import Qualcomm's, which must follow the SDK.
    stages.enter(Stage.LOWER, ops=[SUBJECT])
    implementation = pkgutil.resolve_name(name)
    if not callable(implementation):
        # ExecuTorch's @register_node_visitor gives None in place of the class.
        raise TypeError(f"{name} is {implementation!r}, not a function or an undecorated NodeVisitor class")
    stages.enter(Stage.PREPARE)
    if inspect.isclass(implementation):
        return check_builder(form, implementation)
    return check_function(form, implementation, backend)


def check_reference_on_emulator(form: Form) -> Outcome:
    return check_function(form, lower_index_put, adapter_named("qnn"))


def check_function(form: Form, lower: Callable[[ExportedProgram], Graph], backend: Backend | None = None) -> Outcome:
    """Check the graph that `lower` gives: in the interpreter and then, given a backend, on the emulator."""
    trial = Trial.exact(form)
    program = torch.export.export(trial.module, trial.input_sets[0])
    stages.enter(Stage.LOWER, ops=[SUBJECT])
    try:
        graph = lower(program)
    except Refused as refusal:
        return _outcome(Verdict.DECLINED, str(refusal))
    if not isinstance(graph, Graph):
        raise TypeError(f"a lowering must give an edge_cts.reference.qnn.Graph, not {type(graph).__name__}")

    stages.enter(Stage.JUDGE)
    interpreted = _interpret(trial, graph)
    if backend is None or isinstance(interpreted, Exception) or trial.difference(interpreted):
        return _judge(trial, graph, interpreted, None)
    if any(tensor.ndim > HTP_MAX_RANK for tensor in used_inputs(graph, trial.input_sets[0])):
        return _outcome(Verdict.INVALID, f"right in the interpreter; the HTP takes no input above rank {HTP_MAX_RANK}")
    stages.enter(Stage.LOWER)
    compiled = compile_graph(backend, graph, trial.input_sets[0])
    emulated = _emulate(trial, backend, compiled, [used_inputs(graph, inputs) for inputs in trial.input_sets])
    return _judge(trial, graph, interpreted, emulated)


def check_builder(form: Form, visitor: type | None = None) -> Outcome:
    """Check ExecuTorch's whole QNN flow, with `visitor` as its builder of index_put if one is given."""
    backend = adapter_named("qnn")
    _hold_reference_against_eager(form)
    trial = Trial.calibrated(form) if PRECISIONS[form.precision].quantized else Trial.exact(form)
    stages.enter(Stage.LOWER, ops=[SUBJECT])
    with _installed(visitor), capture_graphs() as graphs:
        try:
            program = backend.lower(trial.module, trial.input_sets[0], None, form.precision)
        except Exception as error:
            if graphs and (finding := _explain_failed_compilation(trial, graphs)):
                raise RuntimeError(f"{finding}\n{graphs[-1]}") from error
            raise
    if not any(node.delegated for node in program.nodes if SUBJECT in (node.op, node.source)):
        return _outcome(Verdict.DECLINED, "the partitioner left index_put on the CPU")

    emulated = _emulate(trial, backend, program, trial.input_sets)
    modelled = None
    if program.quantized is not None:
        modelled = [program.quantized(*inputs).numpy() for inputs in trial.input_sets]
    outcome = _judge(trial, graphs[-1], _interpret_captured(trial, graphs), emulated, modelled)
    in_float = not any(tensor.encoding for graph in graphs for op in graph.ops for tensor in op.outputs)
    if outcome.verdict is Verdict.PASS and PRECISIONS[form.precision].quantized and in_float:
        return _outcome(Verdict.DECLINED, "index_put was not quantized")
    return outcome


def _installed(visitor: type | None) -> AbstractContextManager[Any]:
    if visitor is None:
        return nullcontext()
    return patch.dict(qualcomm("builders.node_visitor_manager")._node_visitor_dict, {SUBJECT: visitor})


def _hold_reference_against_eager(form: Form) -> None:
    """Eager's results then stand for the reference's. It refuses masks, so eager alone judges those."""
    if not form.has_mask:
        trial = Trial.exact(form)
        graph = lower_index_put(torch.export.export(trial.module, trial.input_sets[0]))
        if difference := trial.difference(trial.interpret(graph)):
            raise AssertionError(f"the reference disagrees with eager PyTorch: {difference}")


def _interpret(trial: Trial, graph: Graph, positions: Sequence[int] | None = None) -> list[Array] | Exception:
    try:
        return trial.interpret(graph, positions)
    except (InvalidGraph, NotInterpretable, ValueError) as error:
        return error


def _interpret_captured(trial: Trial, graphs: Sequence[Graph]) -> list[Array] | Exception:
    names = ["x", "values", *(f"indices_{number}" for number in range(len(trial.input_sets[0]) - 2))]
    sources = [source_name(tensor) for tensor in graphs[-1].inputs]
    if len(graphs) > 1 or not set(sources) <= set(names):
        return NotInterpretable("part of the model lies outside the delegate")
    return _interpret(trial, graphs[0], [names.index(source) for source in sources])


def _explain_failed_compilation(trial: Trial, graphs: Sequence[Graph]) -> str | None:
    """Another result proves nothing here: the graph may be only a part of the model."""
    interpreted = _interpret_captured(trial, graphs)
    if isinstance(interpreted, InvalidGraph):
        return f"wrong lowering: {interpreted}; it does not compile"
    if isinstance(interpreted, list) and trial.difference(interpreted) is None:
        return "the graph is right in the interpreter, and does not compile"
    return None


def _fault(trial: Trial, interpreted: list[Array] | Exception) -> str | None:
    """What the interpreter has shown to be wrong with a graph."""
    if isinstance(interpreted, NotInterpretable):
        return None
    return str(interpreted) if isinstance(interpreted, Exception) else trial.difference(interpreted)


def _emulate(trial: Trial, backend: Backend, program: Program, input_sets: Sequence[Inputs]) -> list[Array]:
    stages.enter(Stage.LOAD)
    run = backend.load(program)
    stages.enter(Stage.RUN)
    outputs = [run(*(tensor.clone() for tensor in inputs))[0] for inputs in input_sets]
    stages.enter(Stage.JUDGE)
    return [trial.from_emulator(output) for output in outputs]


def _judge(
    trial: Trial,
    graph: Graph,
    interpreted: list[Array] | Exception,
    emulated: list[Array] | None,
    modelled: list[Array] | None = None,
) -> Outcome:
    """`modelled` is what the quantizer's own quantize/dequantize graph gives."""
    fault = _fault(trial, interpreted)
    on_emulator = None if emulated is None else trial.difference(emulated)
    blame: Blame = "backend"
    if isinstance(interpreted, NotInterpretable):
        if on_emulator is None:
            return _outcome(Verdict.INVALID, f"the graph cannot be checked: {interpreted}\n{graph}")
        finding = f"wrong lowering or kernel: {on_emulator}; the graph cannot be checked: {interpreted}"
    elif fault is None:
        if on_emulator is None:
            return _outcome(Verdict.PASS)
        finding = f"wrong kernel: the graph is right in the interpreter, and on the emulator {on_emulator}"
    elif emulated is None:
        finding = f"wrong lowering: {fault}"
    elif isinstance(interpreted, Exception):
        finding = f"wrong lowering: {fault}; the emulator's result is {'wrong' if on_emulator else 'right by luck'}"
    else:
        agrees = trial.difference(emulated, interpreted) is None
        faithful = modelled is not None and trial.difference(modelled) and not trial.difference(interpreted, modelled)
        blame = "quantizer" if faithful else "backend"
        finding = f"wrong {'quantization' if faithful else 'lowering'}: {fault}; the emulator "
        finding += (
            "agrees with the interpreter" if agrees else "gives yet another result" if on_emulator else "is right"
        )
    return _outcome(Verdict.WRONG_RESULT, f"{finding}\n{graph}", blame)


def _outcome(verdict: Verdict, detail: str = "", blame: Blame | None = None) -> Outcome:
    return Outcome(verdict, detail, [SUBJECT], float(verdict is not Verdict.DECLINED), blame)
