"""Turns a case into a sketch, by way of torch.export."""

from collections import Counter
from functools import partial
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.preparation import as_checked
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.models.libraries import is_defined, load_libraries
from edge_cts.conformance.models.prequantized import LIBRARIES
from edge_cts.conformance.models.sketches.reading import NotWritable, Reader, ranges_of
from edge_cts.conformance.models.sketches.sketch import Ref, Role, Sketch, Source
from edge_cts.reference.programs.running import cloned

_ROLES: dict[InputKind, Role] = {
    InputKind.USER_INPUT: "input",
    InputKind.PARAMETER: "parameter",
    InputKind.BUFFER: "buffer",
    InputKind.CONSTANT_TENSOR: "constant",
}
_PREFIXES = {"input": "x", "parameter": "w", "buffer": "b", "constant": "c"}


def sketch_of(trials: Trials, address: Address) -> Sketch | str:
    """One that this process can run and edit, or why there is none."""
    if address.given.program:
        return "the program was lowered elsewhere, in a way that a smaller model cannot repeat"
    reply = trials.probe(partial(capture, imports=address.given.imports), address)
    if not reply.ok:
        return reply.why.removeprefix("NotWritable: ")
    sketch = reply.value
    if _undefined(sketch):
        try:
            load_libraries(sketch.imports)
        except UsageError as error:
            return str(error)
    return f"no --import defines {missing[0]}" if (missing := _undefined(sketch)) else sketch


def _undefined(sketch: Sketch) -> list[str]:
    others = (step for step in sketch.steps if step.namespace not in ("", *LIBRARIES))
    return [name for step in others if not is_defined(name := step.target.removeprefix("torch.ops."))]


def capture(case: Case, backend: Backend, precision: str, seed: int, imports: tuple[str, ...] = ()) -> Sketch:
    """In a child. The model as the backend is given it, so already at the working precision and with every call."""
    model, program, _ = as_checked(case, backend, precision, seed)
    if model.recipe.flow:
        raise NotWritable(f"it is lowered by its own recipe ({model.recipe.flow}), which a smaller model cannot repeat")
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
            sources[key] = Source(name, role, cloned(values), ranges_of(node))
        arguments.append(Ref(sources[key].name))
    reader = Reader(custom_operators=bool(imports))
    outputs = reader.read(program.graph_module, arguments)
    with backend.with_settings(model.settings, model.recipe):
        settings = tuple(sorted(map(str, backend.export_settings)))
    steps, calls = tuple(reader.steps), len(model.inputs)
    return Sketch(tuple(sources.values()), steps, tuple(outputs), calls, settings, imports=imports)
