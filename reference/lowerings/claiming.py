"""The partitioner of a backend that is made of references.

The rule
    A node is claimed if its reference lowering takes it where it stands. That is found out by rehearsal: the claimed
    nodes are merged into as few partitions as possible, each is lowered, and what is refused goes to the CPU, until
    nothing is. So no table of constraints can be out of step with the lowerings.

    What only prepares an operand goes with its readers: a dequantize with the first of them, and the computing of a
    constant or a dynamic scale only if they are all in one partition.

When it applies
    To the top-level graph of a functional program with ATen operators. Its constants need have no values.

What it preserves
    Everything: it only describes.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.lowerings.driver import Driver, RuleFor, is_foldable
from edge_cts.reference.lowerings.merging import stages_of
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.quantization import is_dynamic
from edge_cts.reference.programs.queries import (
    is_bookkeeping,
    is_dequantize,
    is_getitem,
    is_quantization,
    is_tensor,
    name_of,
)
from edge_cts.reference.programs.state import STATE, mutated_state, placeholders

_LAYERS = ("conv", "linear", "batch_norm")  # parts of the names of operators whose other operands are weights
_NUMBER = "_lifted_tensor_constant"  # the edge dialect makes a buffer of this name of each number in a model's code


@dataclass(frozen=True)
class Claims:
    """Nodes go by name."""

    partitions: Sequence[Sequence[str]]  # of calls, in the graph's order
    constants: Collection[str]  # the placeholders that the partitions which read them hold
    refusals: Mapping[str, str]  # why each other call is left out


def claim(
    program: ExportedProgram, op_set: type[OpSet], rule_for: RuleFor, leaves_out: Callable[[Node], bool]
) -> Claims:
    held = _constants(program)
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    constant = set(held)
    for node in calls:
        if is_foldable(node, constant):
            constant.add(node)
    refusals = {node: "it is left out on request" for node in calls if leaves_out(node)}
    refusals |= {node: "it gives no tensor" for node in calls if not _gives_tensors(node)}
    while True:
        partitions = _placed(calls, constant, refusals)
        found = {x: why for each in partitions for x, why in _rehearsed(each, held, op_set(), rule_for).items()}
        if not found:
            break
        refusals |= found
    claimed = {node for each in partitions for node in each}
    return Claims(
        [[node.name for node in each] for each in partitions],
        {node.name for node in held},
        {node.name: refusals.get(node, "no one partition reads it") for node in calls if node not in claimed},
    )


def always_lowers(node: Node, op_set: type[OpSet], rule_for: RuleFor) -> bool:
    """Even if none of its operands is a constant. Only such a node may be kept from decomposition."""
    picked = [user for user in node.users if is_getitem(user)]
    return not _rehearsed([node, *picked], {}, op_set(), rule_for)


def _constants(program: ExportedProgram) -> dict[Node, None]:
    """A buffer counts only as a weight or a number: this method does not update it, but another may."""
    mutated = mutated_state(program)

    def is_weight(node: Node) -> bool:
        layers = (user for user in node.users if any(part in name_of(user) for part in _LAYERS))
        is_read_as_one = any(map(is_quantization, node.users)) or any(user.args[0] is not node for user in layers)
        return is_read_as_one or any(map(_is_cast_zero_point, node.users)) or node.name.startswith(_NUMBER)

    return {
        node: None
        for node, spec in placeholders(program).items()
        if spec.kind in STATE and spec.target not in mutated and (spec.kind is not InputKind.BUFFER or is_weight(node))
    }


def _is_cast_zero_point(node: Node) -> bool:
    """A real backend's flow may have cast them to int32."""
    is_cast = node.target is torch.ops.aten._to_copy.default
    return is_cast and all(is_dequantize(user) and user.args[0] is not node for user in node.users)


def _gives_tensors(node: Node) -> bool:
    several = isinstance(node.meta.get("val"), tuple | list) and bool(node.meta["val"])
    return (is_tensor(node) or several) and not is_bookkeeping(str(node.target))


def _placed(calls: Sequence[Node], constant: Collection[Node], refused: Collection[Node]) -> list[list[Node]]:
    claimed = {node: node for node in calls if node not in refused and node not in constant}
    stages = {node: stage for node, stage in stages_of(calls, claimed).items() if node in claimed}
    for node in reversed(calls):
        if node in refused:
            continue
        readers = {stages.get(user) for user in node.users}
        inside = sorted(stage for stage in readers if stage is not None)
        if node in constant or is_dynamic(node):
            stages.pop(node, None)
            if len(readers) == len(inside) == 1:
                stages[node] = inside[0]
        elif is_dequantize(node) and inside and None not in readers:
            stages[node] = inside[0]
    partitions = defaultdict(list)
    for node in calls:
        # A result is picked where it is computed.
        if node in stages and (not is_getitem(node) or node.args[0] in stages):
            partitions[stages[node]].append(node)
    return list(partitions.values())


def _rehearsed(nodes: Sequence[Node], held: Collection[Node], ops: OpSet, rule_for: RuleFor) -> dict[Node, str]:
    read = {operand: None for node in nodes for operand in node.all_input_nodes if operand in held}
    driver, refusals, inside = Driver(ops, rule_for, read, rehearsal=True), {}, set(nodes)
    for node in nodes:
        try:
            driver.lower(node)
            if not inside.issuperset(node.users):
                driver.give(node)
        except Refused as refusal:
            refusals[node] = str(refusal)
    return refusals or driver.left_over()
