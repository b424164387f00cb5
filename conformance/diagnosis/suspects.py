"""Who else may be at fault where a builder emits wrong ops. This runs in a child process."""

import contextlib
from typing import Any

from torch.fx import Node

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.builder_inspector import Call, Recording
from edge_cts.conformance.case import Case
from edge_cts.conformance.harness import pipeline
from edge_cts.reference.programs.queries import is_dequantize


def passes_behind_builders(case: Case, backend: Backend, precision: str, seed: int) -> list[str]:
    passes = backend.inspector().passes
    return list(passes.behind_builders) if passes else []


def builders_sharing_a_constant(name: str, case: Case, backend: Backend, precision: str, seed: int) -> list[str]:
    """A constant is defined once, by the first builder that reads it, and in the layout that suits that one."""
    recording, builders = Recording(), backend.inspector().builders
    if builders is None:
        return []
    with contextlib.suppress(Exception), builders.watching(recording):  # The calls up to a failure are enough.
        pipeline.lower([case], backend, precision, seed)
    own = [call for call in recording.calls if name in (str(call.builder), call.builder.class_name)]
    shared = {node for call in own for node in _constants(call)}
    others = (
        call
        for call in recording.calls
        if call.builder not in {each.builder for each in own} and not is_dequantize(call.node)
    )
    return list(dict.fromkeys(str(call.builder) for call in others if shared & _constants(call)))


def _constants(call: Call) -> set[Node]:
    inputs: Any = call.program.graph_signature.user_inputs
    sources = (node.all_input_nodes[0] if is_dequantize(node) else node for node in call.node.all_input_nodes)
    return {node for node in sources if node.op in ("placeholder", "get_attr") and node.name not in inputs}
