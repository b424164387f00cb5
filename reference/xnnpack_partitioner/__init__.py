"""The XNNPACK partitioner: which nodes of a graph the delegate takes, and in which pieces.

The rule
    A node is claimed if `rules.RULES` has a row for its operator, the row has an enabled precision that fits the node,
    and the node meets the common constraints and the row's own. Its companions go with it: weights and bias, the
    quantize and dequantize nodes around it, a fused activation. Claimed nodes are then merged into as few partitions
    as is possible without a cycle; in per-op mode, each stays alone with its companions.

When it applies
    To the top-level graph of a functional program, decomposed as for the edge dialect and with ATen operators.
    `kept_from_decomposition` is asked one step earlier.

What it preserves
    Everything: it only describes. Each operator gets either the rule that claimed it or the reason why none did, and
    what is claimed, XNNPACK computes as eager PyTorch does.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.lowerings.merging import merge
from edge_cts.reference.programs.queries import is_getitem, is_quantization
from edge_cts.reference.xnnpack_partitioner.claims import NO_RULE, NOT_ENABLED, Claim, Decisions, Options, Refusal
from edge_cts.reference.xnnpack_partitioner.rules import RULES, Precision
from edge_cts.reference.xnnpack_partitioner.site import PartitionError

__all__ = [
    "NOT_ENABLED",
    "NO_RULE",
    "RULES",
    "PartitionError",
    "Partitioning",
    "Precision",
    "kept_from_decomposition",
    "partition",
]


@dataclass(frozen=True)
class Partitioning:
    """Nodes go by name. Every call is in `claims` or in `refusals`; so are the constants that go with a claim."""

    claims: Mapping[str, str]  # the operator of the rule that claimed the node
    refusals: Mapping[str, str]  # the reason
    partitions: tuple[tuple[str, ...], ...]  # of calls, in the graph's order; constants are copied to their readers
    absorbed: frozenset[str]  # quantize and dequantize nodes that only describe a quantized operator's tensors


def partition(
    program: ExportedProgram,
    *,
    precisions: Iterable[Precision | str] = (),
    per_op: bool = False,
    force_fp32_dynamic_linear: bool = False,
) -> Partitioning:
    """Asking for no precisions enables all. With `force_fp32_dynamic_linear`, the weights and bias of a float linear
    are inputs of the delegate, not its own. Raise PartitionError, which names the node, on a graph that is unfit."""
    decisions = Decisions(program, Options(frozenset(map(Precision, precisions)), force_fp32_dynamic_linear))
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    claims: dict[str, str] = {}
    reasons: dict[Node, str] = {}
    groups: list[list[Node]] = []
    absorbed: set[str] = set()
    # A quantize or dequantize stands alone only if no operator has taken it along.
    for node in sorted(calls, key=is_quantization):
        if node.name in claims:
            continue
        match decisions[node]:
            case Claim(rule, companions):
                for member in (node, *companions):
                    claims.setdefault(member.name, rule.op)
                groups.append([member for member in (node, *companions) if member.op == "call_function"])
                absorbed.update(member.name for member in companions if is_quantization(member))
            case Refusal(reason):
                reasons[node] = reason
    for node in filter(is_getitem, calls):
        reasons[node] = reasons.get(node.all_input_nodes[0], NO_RULE)
    return Partitioning(
        claims,
        {node.name: reasons[node] for node in calls if node.name not in claims},
        tuple(tuple(node.name for node in part) for part in merge(calls, groups, per_op)),
        frozenset(absorbed),
    )


def kept_from_decomposition(
    program: ExportedProgram, *, precisions: Iterable[Precision | str] = (), force_fp32_dynamic_linear: bool = False
) -> frozenset[str]:
    """The nodes that must reach `partition` whole. One that would be refused is better decomposed."""
    decisions = Decisions(program, Options(frozenset(map(Precision, precisions)), force_fp32_dynamic_linear))
    return frozenset(
        node.name
        for node in program.graph.nodes
        if (rule := RULES.get(str(node.target)))
        and rule.kept_whole
        and (rule.companion_only or isinstance(decisions[node], Claim))
    )
