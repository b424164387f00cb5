"""What any fuser owes a program."""

import pkgutil
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch

from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.glow_fuser.programs import FuserProgram
from edge_cts.reference.glow import GROUP_KIND, FuserSettings, fuse, inventory, list_nodes, unfuse, verify_groups
from edge_cts.reference.glow.placeholders import STANDS_FOR
from edge_cts.reference.torchscript import Graph, Node, api, graphs
from edge_cts.reports.records import Verdict

_TRIALS = 4  # enough for both values of two flags
_ALWAYS_FUSABLE = (graphs.CONSTANT, "prim::GetAttr")
_STANDS_FOR = STANDS_FOR | {"glow::fused_linear": "prim::If"}


def judge(program: FuserProgram, implementation: str) -> Outcome:
    """Hold the fuser at `module:function` to the program."""
    original = program.graph()
    expected = [_observe(original, program.arguments(trial)) for trial in range(_TRIALS)]
    if expected[0]["raised"]:
        return Outcome(Verdict.INVALID, f"the program itself raises: {expected[0]['raised']}")
    ours = program.graph()
    fuse(ours, program.supported, program.settings)
    ops = sorted({node.kind().replace("::", ".") for node in graphs.all_nodes(original)} - {"prim.Constant"})

    stages.enter(Stage.LOAD, ops=ops)
    fuser = pkgutil.resolve_name(implementation)
    graph = program.graph()
    stages.enter(Stage.LOWER)
    fuser(graph, frozenset(program.supported), program.settings)

    # From here on the graph is the fuser's work, and a malformed one can kill the process.
    stages.enter(Stage.RUN)
    fault = _malformation(graph) or next(_misbehaviour(program, graph, expected), None)
    fault = fault or next(_disobedience(program, graph), None)
    if fault:
        return Outcome(Verdict.WRONG_RESULT, f"{fault}\n\n{program.settings}\n{program.ir}", ops)

    stages.enter(Stage.JUDGE)
    (fused, outside), (we_fused, we_left) = _tally(graph), _tally(ours)
    share = fused.total() / max(fused.total() + outside.total(), 1)
    # Fewer fused is no shortfall if the fuser got rid of the nodes, so more must also remain outside.
    left = sorted((we_fused - fused) & (outside - we_left))
    if left:
        return Outcome(Verdict.DECLINED, f"left unfused what the reference fuses: {', '.join(left)}", ops, share)
    return Outcome(Verdict.PASS, ops=ops, delegated=share)


def _tally(graph: Graph) -> tuple[Counter[str], Counter[str]]:
    """The nodes inside and outside groups. In-place forms and placeholders count as the operator they stand for."""
    fused: Counter[str] = Counter()
    outside: Counter[str] = Counter()
    for kind, count in inventory(graph, ()).items():
        operator = _STANDS_FOR.get(kind, kind).removesuffix("_")
        fused[operator] += count.fused
        outside[operator] += count.instances - count.fused
    return fused, outside


def _observe(graph: Graph, inputs: list[Any]) -> dict[str, Any]:
    try:
        result, raised = api.interpret(graph, inputs), ""
    except (RuntimeError, torch.jit.Error) as error:
        result, raised = None, str(error).strip().splitlines()[-1]
    return {"raised": raised, "result": result, "inputs": inputs}


def _malformation(graph: Graph) -> str | None:
    try:
        graph.lint()
        for group in graph.findAllNodes(GROUP_KIND):
            if not group.hasAttribute(graphs.SUBGRAPH):
                return "a group has no Subgraph"
            body = group.g(graphs.SUBGRAPH)
            body.lint()
            if (group.inputsSize(), group.outputsSize()) != (len(list(body.inputs())), len(list(body.outputs()))):
                return "a group and its subgraph differ in their number of inputs or outputs"
        verify_groups(graph)
    except RuntimeError as error:
        return f"the graph is invalid, as when a value is used before it is defined\n{error}"
    except ValueError as error:
        return str(error)
    return None


def _misbehaviour(program: FuserProgram, graph: Graph, expected: list[dict[str, Any]]) -> Iterator[str]:
    runnable = unfuse(graph)
    for trial, wanted in enumerate(expected):
        found = _observe(runnable, program.arguments(trial))
        if found["raised"] != wanted["raised"]:
            yield f"it raises {found['raised'] or 'nothing'}, where the program raises {wanted['raised'] or 'nothing'}"
        for part, what in (("result", "the results differ"), ("inputs", "the inputs' final state differs")):
            try:
                # Only mutation removal may change the rounding: other strides can select another vector path.
                torch.testing.assert_close(found[part], wanted[part], rtol=1e-5, atol=1e-6, equal_nan=True)
            except (AssertionError, TypeError) as error:
                yield f"{what} in trial {trial}\n{error}"


def _disobedience(program: FuserProgram, graph: Graph) -> Iterator[str]:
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
    yield from _switches_ignored(program.graph(), unfuse(graph), settings)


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
