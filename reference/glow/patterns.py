"""Rewrites of known patterns into the single nodes that Glow's loader wants. `placeholders` gives their meaning."""

from collections.abc import Callable, Collection

from edge_cts.reference.glow import placeholders
from edge_cts.reference.torchscript import Graph, Node, Value, api, graphs
from edge_cts.reference.torchscript.effects import Effects

Rewrite = Callable[[], None]

_BAGS = frozenset(
    {"aten::embedding_bag"}
    | {f"{space}::embedding_bag_{bits}_rowwise_offsets" for space in ("quantized", "fb") for bits in ("byte", "4bit")}
)


def include_last_offsets(graph: Graph) -> None:
    """Turn `include_last_offset` on in top-level embedding bags, and append the end of the last bag to the offsets.

    A bag is left alone if the flag is not the constant False, if it may have no offsets, or if the program uses one
    of its bookkeeping outputs, whose lengths depend on the flag.
    """
    for node in [node for node in graph.nodes() if node.kind() in _BAGS]:
        schema = api.schema_of(node)
        names = [argument.name for argument in schema.arguments] if schema else []
        if "indices" not in names or "offsets" not in names:
            continue
        flag = names.index("include_last_offset") if "include_last_offset" in names else len(names) - 1
        indices, offsets = node.namedInput("indices"), node.namedInput("offsets")
        if node.inputsAt(flag).toIValue() is not False or not graphs.is_tensor(offsets):
            continue
        if any(value.uses() for value in list(node.outputs())[1:]):
            continue
        one_more = graphs.constant_before(node, graph, [0, 1])
        count = graphs.insert_before(node, graph, "aten::numel", [indices], one_more.type().containedTypes())
        padded = graphs.insert_before(
            node, graph, "aten::constant_pad_nd", [offsets, one_more, count.output()], [api.tensor_type()]
        )
        node.replaceInput(names.index("offsets"), padded.output())
        node.replaceInput(flag, graphs.constant_before(node, graph, True))


def rewrite(graph: Graph, effects: Effects, blocklist: Collection[str]) -> None:
    """Apply each rewrite whose kinds are not on the blocklist, whatever is supported."""
    matches = []
    for rule, roots, gates, top_level_only in _RULES:
        if not any(kind in blocklist for kind in gates.split()):
            nodes = [node for kind in roots for node in graph.findAllNodes(kind, not top_level_only)]
            matches += [match for node in nodes if (match := rule(graph, node, effects))]
    # All matches are found first, since the analysis does not know the nodes that a rewrite makes. They share no node.
    for apply in matches:
        apply()


def _sole_source(value: Value, kind: str) -> Node | None:
    """The node of this kind that makes the value, if the value has just one use."""
    return value.node() if value.node().kind() == kind and len(value.uses()) == 1 else None


def _branched_linear(graph: Graph, branch: Node, effects: Effects) -> Rewrite | None:
    """`bias + x.mm(w.t()) if x.dim() == c else x.matmul(w.t()).add_(bias, alpha)` becomes `glow::fused_linear`."""
    test = branch.input().node()
    then, otherwise = (list(block.nodes()) for block in branch.blocks())
    if (
        test.kind() != "aten::eq"
        or [node.kind() for node in then] != ["aten::t", graphs.CONSTANT, "aten::mm", "aten::add"]
        or [node.kind() for node in otherwise] != ["aten::t", "aten::matmul", "aten::add_"]
    ):
        return None
    (t, one, mm, add), (other_t, matmul, add_) = then, otherwise
    x, weight, bias, alpha = mm.inputsAt(0), t.input(), add.inputsAt(0), list(add_.inputs())[-1]
    wiring = [
        (mm.inputs(), [x, t.output()]),
        (add.inputs(), [bias, mm.output(), one.output()]),
        (other_t.inputs(), [weight]),
        (matmul.inputs(), [x, other_t.output()]),
        (add_.inputs(), [matmul.output(), bias, alpha]),
        *zip((block.outputs() for block in branch.blocks()), ([add.output()], [add_.output()]), strict=True),
    ]
    if one.output().toIValue() != 1 or any(list(found) != expected for found, expected in wiring):
        return None
    for position in (0, 1):
        rank = test.inputsAt(position).node()
        if rank.kind() == "aten::dim" and rank.input() is x and not _written_between(rank, branch, effects):
            break
    else:
        return None

    def apply() -> None:
        # Read again: an earlier match may have replaced what this one takes.
        inputs = [mm.inputsAt(0), t.input(), add.inputsAt(0), test.inputsAt(1 - position), add_.inputsAt(2)]
        graphs.substitute(graph, branch, "glow::fused_linear", inputs)

    return apply


def _written_between(first: Node, last: Node, effects: Effects) -> bool:
    """Whether what `first` read may have changed by the time that `last` runs."""
    regions = effects.reads(first)
    if not regions:
        return False
    if first.owningBlock() != last.owningBlock():
        return True
    node = last.prev()
    while node is not first:
        if regions & effects.writes(node):
            return True
        node = node.prev()
    return False


def _concat(graph: Graph, node: Node, effects: Effects) -> Rewrite | None:
    """A cat or stack, along a constant dimension, of a list that nothing changes takes the elements directly."""
    tensors, *rest = node.inputs()
    kind = placeholders.CONCATS[node.kind()]
    dims = [value for value in rest if not graphs.is_tensor(value)]
    if tensors.node().kind() != "prim::ListConstruct" or effects.is_resized(tensors):
        return None
    if len(dims) != 1 or len(rest) != 1 + kind.endswith("_rc") or type(dim := dims[0].toIValue()) is not int:
        return None

    def apply() -> None:
        batch_indices = [value for value in node.inputs() if graphs.is_tensor(value)]
        graphs.substitute(graph, node, kind, [*tensors.node().inputs(), *batch_indices]).i_("dim", dim)
        if not tensors.uses():
            tensors.node().destroy()

    return apply


def _unpacked_weights(graph: Graph, node: Node, effects: Effects) -> Rewrite | None:
    """A quantized operator takes its weights directly, if they are packed for it alone and stay as they were."""
    pack = _sole_source(node.inputsAt(1), f"{node.kind()}_prepack") if node.inputsSize() == 4 else None
    if pack is None or pack.owningBlock() != node.owningBlock() or _written_between(pack, node, effects):
        return None

    def apply() -> None:
        x, _, *scale_and_zero_point = node.inputs()
        inputs = [x, *pack.inputs(), *scale_and_zero_point]
        new = graphs.substitute(graph, node, placeholders.UNPACKED[node.kind()], inputs, keep_names=False)
        pack.destroy()
        if effects.none:
            _hoist(graph, new)

    return apply


def _hoist(graph: Graph, node: Node) -> None:
    """Put a top-level node right after its last input, as Glow's pattern rewriter does. Groups depend on the order."""
    if node is graphs.top_level(node):
        latest = graph.param_node()
        for value in node.inputs():
            if value.node().isAfter(latest):
                latest = value.node()
        if latest is not graph.param_node():
            node.moveAfter(latest)


def _number_round_trip(graph: Graph, node: Node, effects: Effects) -> Rewrite | None:
    """`Int(NumToTensor(n))` is n, if n is an integer."""
    wrap = _sole_source(node.input(), "prim::NumToTensor")
    if wrap is None or wrap.input().type().kind() != "IntType":
        return None

    def apply() -> None:
        graphs.replace(node, [wrap.input()], keep_names=False)
        wrap.destroy()

    return apply


def _split(graph: Graph, unpack: Node, effects: Effects) -> Rewrite | None:
    """An `fb::equally_split` that is only unpacked becomes `glow::fused_split`, or vanishes if it has one part."""
    split = _sole_source(unpack.input(), "fb::equally_split")
    if split is None or effects.is_written(split.output()):
        return None

    def apply() -> None:
        if unpack.outputsSize() == 1:
            graphs.replace(unpack, [split.inputsAt(0)], keep_names=False)
        else:
            graphs.substitute(graph, unpack, "glow::fused_split", list(split.inputs()))
        split.destroy()

    return apply


# A rule, the kinds that it starts from, the kinds that turn it off when blocked, and whether it stays at top level.
_RULES: list[tuple[Callable[[Graph, Node, Effects], Rewrite | None], Collection[str], str, bool]] = [
    (
        _branched_linear,
        ["prim::If"],
        "aten::dim aten::eq prim::If aten::t aten::mm aten::add aten::matmul aten::add_",
        True,
    ),
    (_concat, placeholders.CONCATS, "aten::cat aten::stack prim::ListConstruct", True),
    (
        _unpacked_weights,
        ["quantized::conv2d", "quantized::conv3d"],
        "quantized::conv2d_prepack quantized::conv2d",
        False,
    ),
    (_unpacked_weights, ["quantized::linear"], "quantized::linear_prepack quantized::linear", False),
    (_number_round_trip, ["aten::Int"], "prim::NumToTensor aten::Int", False),
    (_split, ["prim::ListUnpack"], "prim::ListUnpack fb::equally_split", True),
]
