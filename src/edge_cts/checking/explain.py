"""Says what XNNPACK left on the CPU, and why.

Which nodes were taken is read from the real partitioner. The reasons are the reference's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.conformance.suites.partitioner.observer import Comparison, Observer, StopLowering, origin_of
from edge_cts.conformance.suites.partitioner.spec import Options
from edge_cts.reference.programs.queries import is_bookkeeping, is_quantize_or_dequantize, module_path

__all__ = ["explain"]

_LOST = "the reference would take it, and ExecuTorch's partitioner did not: a lost opportunity"
_NAMES_SHOWN = 3


def explain(program: ExportedProgram, precision: str) -> str:
    """`program` is the ATen program that the adapter lowers, quantized already at a quantized precision."""
    seen = _partition(program)
    operators = [node for node in seen.calls if _is_operator(node)]
    counted = [node for node in operators if not is_quantize_or_dequantize(str(node.target))]
    taken = sum(node.name in seen.taken for node in counted)
    total, partitions = _count(len(counted), "operator"), _count(len(seen.partitions), "partition")
    lines = [f"XNNPACK at {precision} took {taken} of {total}, in {partitions}."]

    if left := [(_why_left(node, seen), node) for node in operators if node.name not in seen.taken]:
        lines += ["On the CPU, by reason:", *_grouped(left)]
    else:
        lines.append("Nothing stayed on the CPU.")
    if risky := [(seen.reference.refusals[node.name], node) for node in seen.over_claimed if _is_operator(node)]:
        lines += ["Taken, though the reference refuses them; they may fail or compute wrongly:", *_grouped(risky)]
    return "\n".join(lines)


def _partition(program: ExportedProgram) -> Comparison:
    seen: list[Comparison] = []

    def note(comparison: Comparison) -> None:
        seen.append(comparison)
        raise StopLowering  # The rest of the lowering may well fail, and that is when an explanation is wanted.

    observer = Observer(XnnpackPartitioner(), Options(), note)
    with suppress(StopLowering):
        to_edge_transform_and_lower(
            program, partitioner=[observer], compile_config=EdgeCompileConfig(_check_ir_validity=False)
        )
    return seen[0]


def _is_operator(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OperatorBase) and not is_bookkeeping(str(node.target))


def _why_left(node: Node, seen: Comparison) -> str:
    origin = origin_of(node)
    if origin is not None and origin.op != str(node.target):
        return f"part of {origin.op}, which was decomposed: {origin.refusal or _LOST}"
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "the partitioner does not look into nested graphs, so all that is in them stays too"
    return seen.reference.refusals.get(node.name, _LOST)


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
