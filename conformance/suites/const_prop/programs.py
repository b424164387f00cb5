"""Builds a case's edge program, and runs a program from its graph and signature alone."""

import copy
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, to_edge
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves

from edge_cts.backends.edge_graph import operator_name
from edge_cts.conformance.suites.const_prop.cases import FoldCase
from edge_cts.reference.programs.queries import base_name

# The verifier of the edge dialect knows no quantized operators.
EDGE_CONFIG = EdgeCompileConfig(_check_ir_validity=False)
_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_STATE_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_NOT_COUNTED = ("clone", "getitem", "alias_copy", "_assert_tensor_metadata")

# What one call left behind, by label: the outputs, the input, and the state that is mutated.
Observation = dict[str, Any]


def edge_program(case: FoldCase, as_attributes: bool = False) -> ExportedProgram:
    model, inputs = case.build()
    exported = torch.export.export(model, (inputs[0],), dynamic_shapes=case.dynamic_shapes())
    program: ExportedProgram = to_edge(exported, compile_config=EDGE_CONFIG).exported_program()
    if as_attributes:
        _turn_constants_into_attributes(program)
    return program


def mutated_state(program: ExportedProgram) -> list[str]:
    return [str(spec.target) for spec in program.graph_signature.output_specs if spec.kind in _STATE_MUTATIONS]


def _turn_constants_into_attributes(program: ExportedProgram) -> None:
    """The form in which passes on graph modules, such as ConstPropPass, can see the values of weights."""
    graph, mutated = program.graph, mutated_state(program)
    first_call = next(node for node in graph.nodes if node.op != "placeholder")
    specs = []
    for node, spec in zip(graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        if spec.kind not in _STATE or spec.target in mutated:
            specs.append(spec)
            continue
        holder: dict[Any, Any] = program.state_dict if spec.target in program.state_dict else program.constants
        value = holder.pop(spec.target)
        if node.users:
            program.graph_module.register_parameter(f"held_{node.name}", nn.Parameter(value, requires_grad=False))
            with graph.inserting_before(first_call):
                attribute = graph.get_attr(f"held_{node.name}")
            node.replace_all_uses_with(attribute, propagate_meta=True)
        graph.erase_node(node)
    program.graph_signature.input_specs = specs
    program.graph_module.recompile()


def count_operators(program: ExportedProgram) -> Counter[str]:
    names = (base_name(operator_name(node)) for node in program.graph.nodes if node.op == "call_function")
    return Counter(name for name in names if name not in _NOT_COUNTED)


def stored_bytes(program: ExportedProgram) -> int:
    """What the constants take once serialized, so a broadcast view counts in full."""
    attributes = [operator.attrgetter(n.target)(program.graph_module) for n in program.graph.find_nodes(op="get_attr")]
    values = [*program.state_dict.values(), *program.constants.values(), *attributes]
    return sum(value.numel() * value.element_size() for value in values if isinstance(value, Tensor))


def unused_constants(program: ExportedProgram) -> set[str]:
    signature = program.graph_signature
    inputs = zip(program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True)
    read = {spec.target for node, spec in inputs if node.users} | set(mutated_state(program))
    return {*program.state_dict, *program.constants} - read


def observe_eager(case: FoldCase, state_names: Sequence[str]) -> list[Observation]:
    model, inputs = case.build()
    return list(observe(model, inputs, lambda: {name: operator.attrgetter(name)(model) for name in state_names}))


def observe_program(
    program: ExportedProgram, inputs: Sequence[Tensor], state_names: Sequence[str]
) -> list[Observation]:
    """Unlike program.module(), this runs a program whose pass has dropped state that it still claims to update."""
    signature = program.graph_signature
    state = copy.deepcopy({**program.state_dict, **program.constants})

    def call(x: Tensor) -> list[Any]:
        given = {InputKind.USER_INPUT: x, InputKind.TOKEN: torch.empty(0)}
        arguments = [
            given[spec.kind] if spec.kind in given else state[str(spec.target)] for spec in signature.input_specs
        ]
        results = list(zip(signature.output_specs, program.graph_module(*arguments), strict=True))
        for spec, value in results:
            if spec.kind in _STATE_MUTATIONS:
                state[str(spec.target)] = value.clone()
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                x.copy_(value)
        return [value for spec, value in results if spec.kind is OutputKind.USER_OUTPUT]

    return list(observe(call, inputs, lambda: {name: state.get(name) for name in state_names}))


def observe(
    call: Callable[[Tensor], Any], inputs: Sequence[Tensor], state: Callable[[], dict[str, Any]] = dict
) -> Iterator[Observation]:
    for number, original in enumerate(inputs):
        x = original.clone()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(number)  # Random operators draw the same in both runs, and anew on each call.
            outputs = tree_leaves(call(x))
        seen = {f"output {index}": value for index, value in enumerate(outputs)}
        seen |= {"the input": x} | {f"state '{name}'": value for name, value in state().items()}
        yield {label: value.detach().clone() if isinstance(value, Tensor) else value for label, value in seen.items()}


def first_difference(actual: Sequence[Observation], expected: Sequence[Observation]) -> str | None:
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True), 1):
        if got.keys() != wanted.keys():
            return f"call {number}: got {', '.join(got)}; expected {', '.join(wanted)}"
        for label, value in wanted.items():
            try:
                torch.testing.assert_close(got[label], value, rtol=0, atol=0)
            except (AssertionError, TypeError) as error:
                return f"call {number}: {label} differs from eager: {' '.join(str(error).split())}"
    return None
