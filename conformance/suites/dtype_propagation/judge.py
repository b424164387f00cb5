"""Holds a propagation's dtypes against those that the values have when the graph runs."""

import pkgutil
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reference.dtype_propagation import propagate_dtypes
from edge_cts.reference.torchscript import Graph, Node, Value, api, graphs
from edge_cts.reports.records import Verdict

REFERENCE = "edge_cts.reference.dtype_propagation:propagate_dtypes"
_REFUSALS = (RuntimeError, NotImplementedError)


@dataclass(frozen=True)
class Trial:
    """A graph, and one or more sets of inputs whose tensors have the same dtypes and shapes."""

    graph: Graph
    input_sets: Sequence[Sequence[Any]]
    with_sizes: bool = False  # the inputs' types give sizes, and not only ranks

    def typed_graph(self) -> Graph:
        graph = self.graph.copy()
        for value, example in zip(graph.inputs(), self.input_sets[0], strict=True):
            if isinstance(example, torch.Tensor):
                value.setType(
                    api.tensor_type(example.dtype, example.shape if self.with_sizes else [None] * example.dim())
                )
        return graph

    def __str__(self) -> str:
        tensors = [x for x in self.input_sets[0] if isinstance(x, torch.Tensor)]
        return ", ".join(f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in tensors)


def observe(trial: Trial) -> dict[int, set[torch.dtype]]:
    """The dtypes that each inner tensor value is seen to have, by its position in `all_values`.

    The interpreter calls the eager kernels, one node at a time. Inputs that they refuse are passed over.
    """
    graph = trial.graph.copy()
    values = graphs.all_values(graph)
    first = next(iter(graph.nodes()))
    tensors = graphs.insert_before(first, graph, "prim::ListConstruct", [], [api.list_type(api.tensor_type())]).output()
    int_type = graphs.constant_before(first, graph, 0).type()
    positions = graphs.insert_before(first, graph, "prim::ListConstruct", [], [api.list_type(int_type)]).output()
    for position, value in list(enumerate(values))[len(list(graph.inputs())) :]:
        if graphs.is_tensor(value) and value.node().kind() not in (graphs.CONSTANT, "prim::Uninitialized"):
            place = _first_node_after(value)
            for log, item in ((tensors, value), (positions, graphs.constant_before(place, graph, position))):
                graphs.insert_before(place, graph, "aten::append", [log, item], [log.type()])
    graph.registerOutput(tensors)
    graph.registerOutput(positions)
    api.inline_calls(graph)
    run = api.as_function(graph)
    seen = defaultdict(set)
    for inputs in trial.input_sets:
        try:
            with warnings.catch_warnings(action="ignore"):
                *_, logged, where = run(*(x.clone() if isinstance(x, torch.Tensor) else x for x in inputs))
        except RuntimeError:
            continue
        for position, tensor in zip(where, logged, strict=True):
            seen[position].add(tensor.dtype)
    return seen


def _first_node_after(value: Value) -> Node:
    block = value.node().owningBlock()
    nodes = [*block.nodes(), block.returnNode()]
    return nodes[0] if value.node().kind() == "prim::Param" else nodes[nodes.index(value.node()) + 1]


def judge(trials: Iterable[Trial], implementation: str) -> Outcome:
    """A wrong dtype fails. Unknowns and refusals are coverage: `declined`, if the reference resolves the value."""
    observed = [(trial, seen) for trial in trials if (seen := observe(trial))]
    if not observed:
        return Outcome(Verdict.INVALID, "eager PyTorch refuses every input")
    ops = sorted(
        {node.kind().replace("::", ".") for node in graphs.all_nodes(observed[0][0].graph)} - {"prim.Constant"}
    )
    stages.enter(Stage.LOAD, ops=ops)
    propagate = pkgutil.resolve_name(implementation)
    counts: Counter[str] = Counter(values=0, resolved=0, refused=0, wrong=0)
    faults = []
    shortfalls: list[str] = []
    for trial, seen in observed:
        graph, refusal = trial.typed_graph(), None
        structure = _structure(graph)
        stages.enter(Stage.LOWER)
        try:
            propagate(graph)
        except _REFUSALS as error:
            if implementation == REFERENCE:
                raise
            graph, refusal = trial.typed_graph(), str(error).strip().partition("\n")[0]
        stages.enter(Stage.JUDGE)
        if _structure(graph) != structure:
            return Outcome(Verdict.WRONG_RESULT, f"it changed the graph's nodes, and not only types\n{graph}", ops)
        values, unresolved = graphs.all_values(graph), []
        for position, dtypes in sorted(seen.items()):
            value, claim = values[position], values[position].type().dtype()
            # A value that takes several dtypes has none to find, so it counts only if one is claimed.
            counts["values"] += len(dtypes) == 1 or claim is not None
            if claim is None:
                counts["refused"] += len(dtypes) == 1 and refusal is not None
                unresolved.append(position)
            elif dtypes == {claim}:
                counts["resolved"] += 1
            else:
                counts["wrong"] += 1
                truth = " or ".join(sorted(map(str, dtypes)))
                faults.append((f"{_describe(value)} is {truth}, but was given {claim}, for {trial}", graph))
        if unresolved and implementation != REFERENCE and not shortfalls:
            propagate_dtypes(ours := trial.typed_graph())
            our_values = graphs.all_values(ours)
            shortfalls = [
                f"refused: {refusal}" if refusal else f"left {_describe(values[position])} unknown, for {trial}"
                for position in unresolved
                if our_values[position].type().dtype() is not None
            ]
    share, metrics = counts["resolved"] / max(counts["values"], 1), {key: float(n) for key, n in counts.items()}
    if faults:
        detail = "\n".join([*(text for text, _ in faults[:5]), str(faults[0][1])])
        return Outcome(Verdict.WRONG_RESULT, detail, ops, share, metrics=metrics)
    if shortfalls or (counts["values"] and not counts["resolved"]):
        return Outcome(Verdict.DECLINED, next(iter(shortfalls), "resolved no value"), ops, share, metrics=metrics)
    return Outcome(Verdict.PASS, "", ops, share, metrics=metrics)


def _structure(graph: Graph) -> list[str]:
    return [value.node().kind() for value in graphs.all_values(graph)]


def _describe(value: Value) -> str:
    return f"%{value.debugName()} of {value.node().kind()}"
