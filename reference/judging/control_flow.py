"""Branches and loops, for the ensemble. Their graphs are run node by node, so each operator gets its own rounding."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.judging.members import Environment, Values

Run = Callable[[Node, Sequence[Values]], list[Values]]  # takes the node that holds a graph, and its operands


def results_of(node: Node, values: Environment, run: Run) -> list[Values] | None:
    """None if it is no such node, or if rounding decides its way. Each member must then go its own."""

    def given(operands: Any) -> list[Values]:
        return [values[each] if isinstance(each, Node) else Values([each]) for each in tree_leaves(operands)]

    operators, target = torch.ops.higher_order, node.target
    args: Any = node.args
    if target is operators.wrap_with_set_grad_enabled:
        return run(args[1], given(args[2:]))
    if target is operators.cond:
        (condition,) = given(args[0])
        return run(args[1 if condition.exact else 2], given(args[3])) if condition.is_certain else None
    if target is operators.map_impl:
        return _scan(run, args[0], [], given(args[1]), given(args[2]))
    if target is operators.scan:
        return _scan(run, args[0], given(args[1]), given(args[2]), given(args[3]))
    if target is operators.while_loop and not node.kwargs:  # With those, its body updates its operands.
        return _while(run, args[0], args[1], given(args[2]), given(args[3]))
    return None


def _scan(
    run: Run, body: Node, carried: list[Values], scanned: list[Values], fixed: list[Values]
) -> list[Values] | None:
    """A map is a scan that carries nothing."""
    steps = []
    for index in range(len(scanned[0].exact)):
        rows = [replace(each, runs=[whole[index] for whole in each.runs]) for each in scanned]
        results = run(body, [*carried, *rows, *fixed])
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return [*carried, *map(_stacked, zip(*steps, strict=True))] if steps else None


def _while(run: Run, test: Node, body: Node, carried: list[Values], fixed: list[Values]) -> list[Values] | None:
    while (goes_on := run(test, [*carried, *fixed])[0]).is_certain:
        if not goes_on.exact:
            return [replace(each, random=each.random or goes_on.random) for each in carried]
        carried = run(body, [*carried, *fixed])
    return None


def _stacked(rows: Sequence[Values]) -> Values:
    if rows[0].exact is None:
        return rows[0]
    runs = [torch.stack([row.of(run) for row in rows]) for run in range(max(len(row.runs) for row in rows))]
    return replace(rows[-1], runs=runs, random=any(row.random for row in rows))
