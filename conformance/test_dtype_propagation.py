"""A dtype propagation, `propagate(graph)`, gives no value a dtype other than the one that it has when the graph runs.

It changes nothing but types. Leaving unknown what the reference resolves is declined, and so is refusing the graph.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from parameterized import parameterized

from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.harness.checks.rules import check
from edge_cts.conformance.suites.dtype_propagation import ROWS
from edge_cts.conformance.suites.dtype_propagation.trials import Trial, observe
from edge_cts.reference.dtype_propagation import propagate_dtypes
from edge_cts.reference.torchscript import Graph, Value, api, graphs

_FAULTS_SHOWN = 5


@parameterized.expand(ROWS)
@check("--dtype-propagation", {"reference": propagate_dtypes, "torch": api.torch_propagate_dtypes})
def test_dtypes_are_those_at_run_time(case: Callable[[int], Iterable[Trial]], propagate: Any, context: Context) -> None:
    observed = [(trial, seen) for trial in case(context.seed) if (seen := observe(trial))]
    context.invalid_if(not observed and "eager PyTorch refuses every input")
    kinds = {node.kind() for node in graphs.all_nodes(observed[0][0].graph)} - {graphs.CONSTANT}
    context.note(sorted(kind.replace("::", ".") for kind in kinds))

    counts: Counter[str] = Counter(values=0, resolved=0, refused=0, wrong=0)
    faults, shortfall = [], ""
    for trial, seen in observed:
        graph, refusal = _propagated(trial, propagate, context)
        changed = _structure(graph) != _structure(trial.graph)
        context.fail_if(changed and f"it changed the graph's nodes, and not only types\n{graph}")
        values, unknown = graphs.all_values(graph), []
        for position, dtypes in sorted(seen.items()):
            value, claim = values[position], values[position].type().dtype()
            # A value that takes several dtypes has none to find, so it counts only if one is claimed.
            counts["values"] += len(dtypes) == 1 or claim is not None
            if claim is None:
                counts["refused"] += len(dtypes) == 1 and refusal is not None
                unknown.append(position)
            elif dtypes == {claim}:
                counts["resolved"] += 1
            else:
                counts["wrong"] += 1
                truth = " or ".join(sorted(map(str, dtypes)))
                faults.append((f"{_describe(value)} is {truth}, but was given {claim}, for {trial}", graph))
        if unknown and not shortfall and (missed := _resolved_by_the_reference(trial, unknown)):
            left = f"left {_describe(values[missed[0]])} unknown, for {trial}"
            shortfall = f"refused: {refusal}" if refusal else left

    context.delegated = counts["resolved"] / max(counts["values"], 1)
    context.metrics = {name: float(count) for name, count in counts.items()}
    context.fail_if(faults and "\n".join([*(text for text, _ in faults[:_FAULTS_SHOWN]), str(faults[0][1])]))
    context.decline_if(shortfall)
    context.decline_if(counts["values"] and not counts["resolved"] and "resolved no value")


def _propagated(trial: Trial, propagate: Any, context: Context) -> tuple[Graph, str | None]:
    """The graph as the propagation leaves it, or else as it was, with the reason why it was refused."""
    graph = trial.typed_graph()
    with context.under_test():
        try:
            propagate(graph)
        except RuntimeError as error:
            if propagate is propagate_dtypes:  # The reference must take every graph.
                raise
            return trial.typed_graph(), str(error).strip().partition("\n")[0]
    return graph, None


def _resolved_by_the_reference(trial: Trial, positions: Iterable[int]) -> list[int]:
    propagate_dtypes(graph := trial.typed_graph())
    values = graphs.all_values(graph)
    return [position for position in positions if values[position].type().dtype() is not None]


def _structure(graph: Graph) -> list[str]:
    return [value.node().kind() for value in graphs.all_values(graph)]


def _describe(value: Value) -> str:
    return f"%{value.debugName()} of {value.node().kind()}"
