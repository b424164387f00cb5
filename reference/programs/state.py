"""What a program holds: its parameters, buffers and constants, and the placeholders that stand for them."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.fx import Node

from edge_cts.reference.programs.queries import attribute_of

STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
STATE_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def state_of(program: ExportedProgram) -> dict[str, Any]:
    """By the names that the signature has as targets."""
    return {**program.state_dict, **program.constants}


def placeholders(program: ExportedProgram) -> dict[Node, InputSpec]:
    return dict(zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True))


def mutated_state(program: ExportedProgram) -> list[str]:
    """The names of the state that a functional program gives new values for."""
    return [str(spec.target) for spec in program.graph_signature.output_specs if spec.kind in STATE_UPDATES]


def stored_tensors(program: ExportedProgram) -> dict[Node, torch.Tensor]:
    """Parameters, buffers, lifted constants and tensor attributes, mutated or not."""
    state = state_of(program)
    stored = {node: state[str(spec.target)] for node, spec in placeholders(program).items() if spec.kind in STATE}
    stored |= {node: attribute_of(node) for node in program.graph.find_nodes(op="get_attr")}
    return {node: value for node, value in stored.items() if isinstance(value, torch.Tensor)}


def with_state(program: ExportedProgram, state: Mapping[str, Any]) -> ExportedProgram:
    """The same graph, with other values for those of its tensors that `state` names."""
    other = copy.copy(program)
    other._state_dict = {name: state.get(name, value) for name, value in program.state_dict.items()}
    other._constants = {name: state.get(name, value) for name, value in program.constants.items()}
    return other
