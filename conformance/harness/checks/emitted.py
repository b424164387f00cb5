"""For the checks of what a lowering emits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.harness.checks.context import Context
from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Graph
from edge_cts.reference.emitted.interpreter import Library
from edge_cts.reference.judging.expected import Expectation, Results, Value
from edge_cts.reports.records import Verdict

THE_ADAPTERS_OWN = object()  # the implementation that leaves the builders as they are


def graph_from(lower: Callable[[], Any], ops: Sequence[str], context: Context) -> Graph:
    """A lowering that refuses the program has declined."""
    context.note(ops)
    with context.under_test():
        try:
            graph = lower()
        except Refused as refusal:
            context.note(ops, 0.0)
            context.conclude(Verdict.DECLINED, str(refusal))
        if not isinstance(graph, Graph):
            kind = type(graph).__name__
            raise TypeError(f"a lowering must give an edge_cts.reference.emitted.graph.Graph, not {kind}")
    context.note(ops, 1.0)
    return graph


def results_of(graph: Graph, library: Library, calls: Sequence[Any], expectation: Expectation) -> Results:
    """Raises ValueError if the graph takes other inputs. It has no rank 0: the expectation says what is a scalar."""
    scalars = {position for position, each in enumerate(expectation.calls[0]) if each.value.array.ndim == 0}
    results = []
    for inputs in calls:
        arrays = library.interpret(graph, [torch.atleast_1d(each).contiguous().numpy() for each in tree_leaves(inputs)])
        tensors = [torch.tensor(array.copy()) for array in arrays]
        results.append([Value.of(tensor.squeeze(0) if at in scalars else tensor) for at, tensor in enumerate(tensors)])
    return results
