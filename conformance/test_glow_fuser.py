"""A Glow-style fuser, `fuser(graph, supported, settings)`, leaves a valid graph that behaves as the program does.

Its groups hold only what is supported, and obey the settings. One that fuses less than the reference is declined.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from parameterized import parameterized
from torch.utils._pytree import tree_leaves, tree_structure

from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.harness.checks.rules import check
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.glow_fuser import ROWS
from edge_cts.conformance.suites.glow_fuser.programs import FuserProgram
from edge_cts.reference.glow import GROUP_KIND, FuserSettings, fuse, inventory, list_nodes, unfuse, verify_groups
from edge_cts.reference.glow.placeholders import STANDS_FOR
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expectation, Value
from edge_cts.reference.torchscript import Graph, Node, api, graphs

_TRIALS = 4  # enough for both values of two flags
# Only mutation removal may change the rounding: other strides can select another vector path.
_RELATIVE_BOUND, _ABSOLUTE_BOUND = 1e-5, 1e-6
_ALWAYS_FUSABLE = (graphs.CONSTANT, "prim::GetAttr")
_STANDS_FOR = STANDS_FOR | {"glow::fused_linear": "prim::If"}


@parameterized.expand(ROWS)
@check("--glow-fuser", {"reference": "edge_cts.reference.glow:fuse"})
def test_fusing_keeps_behaviour_and_obeys(case: Callable[[], FuserProgram], fuser: Any, context: Context) -> None:
    program = case()
    original, graph, ours = program.graph(), program.graph(), program.graph()
    expected = [_call(original, program.arguments(trial, context.seed)) for trial in range(_TRIALS)]
    context.invalid_if(expected[0].raised and f"the program itself raises: {expected[0].raised}")
    fuse(ours, program.supported, program.settings)
    context.note(sorted({node.kind().replace("::", ".") for node in graphs.all_nodes(original)} - {"prim.Constant"}))

    def fail_on(faults: Iterator[str]) -> None:
        context.fail_if(next((f"{fault}\n\n{program.settings}\n{program.ir}" for fault in faults), None))

    with context.under_test():
        fuser(graph, frozenset(program.supported), program.settings)
    # The graph is now the fuser's work, and a malformed one can kill the process.
    with context.under_test(Stage.RUN):
        fail_on(_malformations(graph))
        unfused = unfuse(graph)
        for trial, wanted in enumerate(expected):
            fail_on(_differences(wanted, _call(unfused, program.arguments(trial, context.seed)), trial))
        fail_on(_groups_against_the_settings(program, graph))
        fail_on(_switches_ignored(original, unfused, program.settings))

    (fused, outside), (we_fused, we_left) = _tally(graph), _tally(ours)
    context.delegated = fused.total() / max(fused.total() + outside.total(), 1)
    # Fewer fused is no shortfall if the fuser got rid of the nodes, so more must also remain outside.
    left = sorted((we_fused - fused) & (outside - we_left))
    context.decline_if(left and f"left unfused what the reference fuses: {', '.join(left)}")


@dataclass(frozen=True)
class _Call:
    inputs: list[Any]  # in their final state
    result: Any = None
    raised: str = ""


def _call(graph: Graph, inputs: list[Any]) -> _Call:
    try:
        return _Call(inputs, api.interpret(graph, inputs))
    except (RuntimeError, torch.jit.Error) as error:
        return _Call(inputs, raised=str(error).strip().splitlines()[-1])


def _differences(wanted: _Call, found: _Call, trial: int) -> Iterator[str]:
    if found.raised != wanted.raised:
        yield f"it raises {found.raised or 'nothing'}, where the program raises {wanted.raised or 'nothing'}"
    for what, ours, theirs in (
        ("the results differ", wanted.result, found.result),
        ("the inputs' final state differs", wanted.inputs, found.inputs),
    ):
        if tree_structure(theirs) != tree_structure(ours):
            yield f"{what} in trial {trial}\ngot {tree_structure(theirs)}, expected {tree_structure(ours)}"
        values, others = (map(Value.of, tree_leaves(side)) for side in (ours, theirs))
        for position, (value, got) in enumerate(zip(values, others, strict=False)):
            bound = _ABSOLUTE_BOUND + _RELATIVE_BOUND * np.nan_to_num(np.abs(value.array), posinf=0)
            for fault in judge(Expectation.within([[value]], bound, [f"value {position}"]), [[got]]).faults:
                yield f"{what} in trial {trial}\n{fault}"


def _malformations(graph: Graph) -> Iterator[str]:
    try:
        graph.lint()
        for group in graph.findAllNodes(GROUP_KIND):
            if not group.hasAttribute(graphs.SUBGRAPH):
                yield "a group has no Subgraph"
            body = group.g(graphs.SUBGRAPH)
            body.lint()
            if (group.inputsSize(), group.outputsSize()) != (len(list(body.inputs())), len(list(body.outputs()))):
                yield "a group and its subgraph differ in their number of inputs or outputs"
        verify_groups(graph)
    except RuntimeError as error:
        yield f"the graph is invalid, as when a value is used before it is defined\n{error}"
    except ValueError as error:
        yield str(error)


def _groups_against_the_settings(program: FuserProgram, graph: Graph) -> Iterator[str]:
    settings = program.settings
    out_of_range = {
        (_plain_name(name), node.kind)
        for node in list_nodes(program.graph(), settings)
        if not settings.in_range(node.position)
        for name in node.outputs
        if not name.isdigit()
    }
    for group in graph.findAllNodes(GROUP_KIND):
        nodes = list(group.g(graphs.SUBGRAPH).nodes())
        for node in nodes:
            if (kind := node.kind()) in _ALWAYS_FUSABLE:
                continue
            if kind not in program.supported:
                yield f"a group holds {kind}, which is not supported"
            if kind in settings.op_blocklist:
                yield f"a group holds {kind}, which is on the blocklist"
            for value in node.outputs():
                if (_plain_name(value.debugName()), kind) in out_of_range:
                    yield f"a group holds %{value.debugName()}, which is outside the index range"
        if len(nodes) < settings.min_fusion_group_size:
            yield f"a group has {len(nodes)} nodes, fewer than the minimum of {settings.min_fusion_group_size}"
        # Constants are copied in after the limit is tested, so only the other nodes must fit.
        if 0 < settings.max_fusion_merge_size < (size := sum(node.kind() != graphs.CONSTANT for node in nodes)):
            yield f"a group has {size} operators, more than the merge limit of {settings.max_fusion_merge_size}"


def _switches_ignored(original: Graph, result: Graph, settings: FuserSettings) -> Iterator[str]:
    if not settings.enable_remove_mutation:
        before, after = (Counter(node.kind() for node in graphs.all_nodes(graph)) for graph in (original, result))
        for kind in after - before:
            if after[f"{kind}_"] < before[f"{kind}_"]:
                yield f"mutation removal is off, yet {kind}_ became {kind}"
    forced = [any(map(_includes_last_offset, graphs.all_nodes(graph))) for graph in (original, result)]
    if not settings.set_include_last_offsets and forced == [False, True]:
        yield "set_include_last_offsets is off, yet include_last_offset was turned on"


def _includes_last_offset(node: Node) -> bool:
    return node.kind() == "aten::embedding_bag" and node.namedInput("include_last_offset").toIValue() is True


def _plain_name(name: str) -> str:
    """Without the suffix that torch adds to keep names unique."""
    return re.sub(r"\.\d+$", "", name)


def _tally(graph: Graph) -> tuple[Counter[str], Counter[str]]:
    """The nodes inside and outside groups. In-place forms and placeholders count as the operator they stand for."""
    fused: Counter[str] = Counter()
    outside: Counter[str] = Counter()
    for kind, count in inventory(graph, ()).items():
        operator = _STANDS_FOR.get(kind, kind).removesuffix("_")
        fused[operator] += count.fused
        outside[operator] += count.instances - count.fused
    return fused, outside
