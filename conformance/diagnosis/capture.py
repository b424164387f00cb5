"""Turns a case into a sketch, by way of torch.export. This runs in a child process."""

from collections import Counter
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case
from edge_cts.conformance.harness.preparation import as_checked, fresh
from edge_cts.conformance.models.sketches.reading import NotWritable, Reader, ranges_of
from edge_cts.conformance.models.sketches.sketch import Ref, Role, Sketch, Source

_ROLES: dict[InputKind, Role] = {
    InputKind.USER_INPUT: "input",
    InputKind.PARAMETER: "parameter",
    InputKind.BUFFER: "buffer",
    InputKind.CONSTANT_TENSOR: "constant",
}
_PREFIXES = {"input": "x", "parameter": "w", "buffer": "b", "constant": "c"}


def capture(case: Case, backend: Backend, precision: str, seed: int) -> Sketch:
    """The model as the backend is given it, so already at the working precision and with every call."""
    model, program, _ = as_checked(case, backend, precision, seed)
    held = {**program.state_dict, **program.constants}
    given = zip(*map(tree_leaves, model.inputs), strict=True)
    sources: dict[object, Source] = {}
    numbers: Counter[str] = Counter()
    arguments: list[Any] = []
    for declared, node in zip(program.graph_signature.input_specs, program.graph.nodes, strict=False):
        if (role := _ROLES.get(declared.kind)) is None:
            raise NotWritable(f"it holds a {declared.kind.name.lower().replace('_', ' ')}")
        values = next(given) if role == "input" else (held[str(declared.target)],)
        if not isinstance(values[0], torch.Tensor):
            arguments.append(values[0])
            continue
        key = node if role == "input" else id(values[0])  # tied weights stay one tensor
        if key not in sources:
            name = f"{_PREFIXES[role]}{numbers[role]}"
            numbers[role] += 1
            sources[key] = Source(name, role, fresh(values), ranges_of(node))
        arguments.append(Ref(sources[key].name))
    reader = Reader()
    outputs = reader.read(program.graph_module, arguments)
    with backend.with_settings(model.settings, model.recipe):
        settings = tuple(sorted(map(str, backend.export_settings)))
    return Sketch(tuple(sources.values()), tuple(reader.steps), tuple(outputs), len(model.inputs), settings)
