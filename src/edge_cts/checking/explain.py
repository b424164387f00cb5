"""Says what a backend left on the CPU, and why.

Which nodes were taken is read from the real partitioners. The reasons are the reference's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import torch
from torch.fx import Node

from edge_cts.backends.base import Backend, ExportSetting
from edge_cts.backends.inspection.partitioner_inspector import Claims, PartitionerInspector
from edge_cts.conformance.case import Case
from edge_cts.conformance.harness.preparation import at_precision
from edge_cts.reference.programs.queries import is_bookkeeping, is_quantize_or_dequantize, module_path

_LOST = "the reference would take it, and the real partitioner did not: a lost opportunity"
_NESTED = "the partitioner does not look into nested graphs, so all that is in them stays too"
_NAMES_SHOWN = 3


class _Enough(BaseException):
    """The rest of the lowering may well fail, and that is when an explanation is wanted."""


def explain(case: Case, backend: Backend, precision: str, seed: int) -> str:
    """This runs in a child process."""
    if (inspector := backend.inspector().partitioner) is None:
        return f"No explanation: {type(backend).__name__}.inspector() has no part for the partitioner."
    seen: list[Claims] = []

    def note(claims: Claims) -> None:
        seen.append(claims)
        if claims.partitioner is watched[-1]:
            raise _Enough

    model = at_precision(case.model(seed), backend, precision)
    if len(model.recipe.methods) > 1:
        return "No explanation: the model has several methods. Check one alone to see what it leaves on the CPU."
    settings = (model.settings or frozenset()) | {ExportSetting.NO_VERIFIER}
    watching = inspector.watching(backend, precision, note)
    with suppress(_Enough), backend.with_settings(settings, model.recipe), watching as watched:
        backend.lower(model.module, model.inputs[0], model.dynamic_shapes, precision)
    if not seen:
        return f"No explanation: {type(backend).__name__} lowers without the partitioners that its inspector watches."
    return "\n".join(_lines(inspector, seen, precision))


def _lines(inspector: PartitionerInspector, seen: list[Claims], precision: str) -> Iterator[str]:
    taken = [node for claims in seen for node in claims.calls if node.name in claims.taken and _is_operator(node)]
    left = list(_left_with_reasons(inspector, seen[-1]))
    share = f"{_computing(taken)} of {_count(_computing([*taken, *(node for _, node in left)]), 'operator')}"
    partitions = _count(sum(len(claims.partitions) for claims in seen), "partition")
    yield f"{inspector.name} at {precision} took {share}, in {partitions}."
    yield "On the CPU, by reason:" if left else "Nothing stayed on the CPU."
    yield from _grouped(left)

    risky = []
    for claims in seen:
        refusals = inspector.refusals(claims.partitioner, claims.program)
        risky += [(refusals[node.name], node) for node in claims.taken_despite(refusals) if _is_operator(node)]
    if risky:
        yield "Taken, though the reference refuses them; they may fail or compute wrongly:"
        yield from _grouped(risky)


def _left_with_reasons(inspector: PartitionerInspector, claims: Claims) -> Iterator[tuple[str, Node]]:
    refusals = inspector.refusals(claims.partitioner, claims.program)
    refusals_of_origins = inspector.refusals(claims.partitioner, claims.undecomposed)
    for node in claims.calls:
        if node.name in claims.taken or not _is_operator(node):
            continue
        op, name = claims.origin_of(node) or (str(node.target), node.name)
        if op != str(node.target):
            yield f"part of {op}, which was decomposed: {refusals_of_origins.get(name, _LOST)}", node
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            yield _NESTED, node
        else:
            yield refusals.get(node.name, _LOST), node


def _is_operator(node: Node) -> bool:
    """The call of a delegate that an earlier partitioner has made is none."""
    op = str(node.target)
    return isinstance(node.target, torch._ops.OperatorBase) and not (is_bookkeeping(op) or "call_delegate" in op)


def _computing(nodes: Iterable[Node]) -> int:
    return sum(not is_quantize_or_dequantize(str(node.target)) for node in nodes)


def _grouped(entries: Iterable[tuple[str, Node]]) -> Iterator[str]:
    """The reason with the most nodes comes first."""
    groups: dict[str, dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for reason, node in entries:
        groups[reason][str(node.target)].append(node)
    sizes = {reason: sum(map(len, by_op.values())) for reason, by_op in groups.items()}
    for reason in sorted(groups, key=lambda reason: -sizes[reason]):
        yield f"  {reason} ({sizes[reason]})"
        for op, nodes in groups[reason].items():
            places = list(dict.fromkeys(module_path(node) or node.name for node in nodes))
            more = f" and {len(places) - _NAMES_SHOWN} more" if len(places) > _NAMES_SHOWN else ""
            yield f"    {op} x{len(nodes)}: {', '.join(places[:_NAMES_SHOWN])}{more}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
