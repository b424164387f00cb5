import pytest
import torch

from edge_cts.conformance.suites.glow_fuser.generate import random_program
from edge_cts.conformance.suites.glow_fuser.programs import recorded_program
from edge_cts.reference.glow import (
    GROUP_KIND,
    SUPPORTED_KINDS,
    FuserSettings,
    fuse,
    inventory,
    list_nodes,
    unfuse,
    verify_groups,
)
from edge_cts.reference.torchscript import api


def scripted(body, prelude=""):
    return api.script(prelude + "\n    ".join(["def forward(x, y):", *body.splitlines()]) + "\n")


def recorded(name):
    return recorded_program(name)


def groups(graph, kind=GROUP_KIND):
    bodies = [group.g("Subgraph") for group in graph.findAllNodes(kind)]
    return [[node.kind() for node in body.nodes() if node.kind() != "prim::Constant"] for body in bodies]


def behaviour(graph):
    inputs = [torch.linspace(-1, 1, 16).reshape(4, 4), torch.linspace(2, -1, 16).reshape(4, 4)]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return api.interpret(graph, inputs), inputs


TRAPS = {
    "dropout_returns_its_input": "a = x.tanh()\ntorch.dropout(a, 0.5, False).relu_()\nreturn a.neg()",
    "type_as_returns_its_input": "a = x.sin()\nx.type_as(y).add_(1)\nreturn a + x.sin()",
    "comparison_in_place_keeps_the_dtype": "return x.tanh().gt_(y)",
    "loop_of_no_trips": "a = x\nfor _ in range(x.dim() - 2):\n    a = y.sin()\na.relu_()\nreturn y.neg()",
    "random_draws_keep_their_order": "a = x.neg()\nb = torch.rand_like(y)\nc = torch.rand_like(a)\nreturn b, c",
    "a_written_draw_stays_first": "a = torch.rand_like(x)\nb = torch.rand_like(y)\nreturn a.relu_(), b",
    "running_statistics": (
        "m, v = y[0], y[1].abs()\na = x.neg()\nb = m.sin()\n"
        "return b, torch.batch_norm(a, None, None, m, v, True, 0.1, 1e-5, False)"
    ),
    "write_through_a_list": "a = x.neg()\nl = [a, y]\nb = a.sin()\nl[0].relu_()\nreturn a.cos() * b",
    "foreach": "a = x.neg()\nb = y.sin()\ntorch._foreach_add_([a, y], 1)\nreturn a.cos(), b",
}


@pytest.mark.parametrize("unsupported", ["", "aten::sin"])
@pytest.mark.parametrize("name", TRAPS)
def test_effects_that_schemas_or_torchs_passes_miss_are_preserved(name, unsupported):
    graph = scripted(TRAPS[name])
    expected = behaviour(graph)
    fuse(graph, lambda node: node.kind() != unsupported)
    torch.testing.assert_close(behaviour(unfuse(graph)), expected)


def test_it_is_deterministic():
    program = random_program(1, 150)
    graphs = [program.graph() for _ in range(4)]
    for graph in graphs:
        fuse(graph, program.supported)
    assert len(set(map(str, graphs))) == 1


def test_a_predicate_and_a_group_kind_of_the_callers_choice():
    graph = scripted("first = x.sin().cos()\nskip = first.sin()\nreturn skip.tanh().neg()")
    fuse(graph, lambda node: not node.output().debugName().startswith("skip"), group_kind="acme::Group")
    assert groups(graph, "acme::Group") == [["aten::sin", "aten::cos"], ["aten::tanh", "aten::neg"]]
    assert groups(graph) == []


def test_calls_are_inlined():
    graph = scripted("return inner(x).neg()", prelude="def inner(v):\n    return v.tanh()\n")
    fuse(graph, SUPPORTED_KINDS)
    assert groups(graph) == [["aten::tanh", "aten::neg"]]


def test_a_tensorexpr_group_stays_outside():
    graph = api.parse("""
graph(%x : Tensor):
  %a : Tensor = aten::neg(%x)
  %b : Tensor = tensorexpr::Group(%a)
  %c : Tensor = aten::tanh(%b)
  %d : Tensor = aten::relu(%c)
  return (%d)""")
    graph.findNode("tensorexpr::Group").g_("Subgraph", api.script("def forward(x):\n    return x.sin()\n"))
    fuse(graph, lambda node: True)
    assert [node.kind() for node in graph.nodes()] == ["aten::neg", "tensorexpr::Group", GROUP_KIND]


def test_fusing_again_changes_no_group():
    graph = scripted("return x.tanh().neg().sinh().relu().exp()")
    fuse(graph, SUPPORTED_KINDS)
    fuse(graph, SUPPORTED_KINDS)
    assert groups(graph) == [["aten::tanh", "aten::neg"], ["aten::relu", "aten::exp"]]


def test_torchs_passes_keep_a_write_to_a_groups_output():
    program = recorded("write_dropped_after_grouping")
    graph = program.graph()
    fuse(graph, program.supported)
    api.eliminate_dead_code(graph)
    assert graph.findNode("aten::relu_") is not None


@pytest.mark.parametrize("name", ["last_offset_forced", "last_offset_padding_overload"])
def test_include_last_offset_is_forced_and_the_last_bag_is_kept(name):
    program = recorded(name)
    graph = program.graph()
    fuse(graph, program.supported)
    graph = unfuse(graph)
    assert graph.findNode("aten::embedding_bag").namedInput("include_last_offset").toIValue() is True
    inputs = program.arguments(0)
    inputs[2] = torch.tensor([0, 2])  # the last bag is not empty
    torch.testing.assert_close(api.interpret(graph, inputs), api.interpret(program.graph(), inputs))


@pytest.mark.parametrize("supported", [[], ["glow::fused_broadcast_cat_rc", "aten::neg"]])
def test_batch_indices_go_with_a_broadcast_cat(supported):
    api.register_operator(
        "fb::broadcast_cat_rc(Tensor[] tensors, int dim, Tensor batch) -> Tensor",
        lambda tensors, dim, batch: torch.cat([*tensors, batch * 2], dim),
    )
    graph = scripted("return torch.ops.fb.broadcast_cat_rc([x, x], 1, y).neg()")
    expected = behaviour(graph)
    fuse(graph, supported)
    assert groups(graph) == ([supported] if supported else [])
    torch.testing.assert_close(behaviour(unfuse(graph)), expected)


def test_the_listing_gives_the_indices_that_the_range_counts():
    graph = scripted("a = x.tanh()\na.relu_()\nb = a.neg()\nc = b.exp()\nreturn c.abs()")
    before, listing = str(graph), list_nodes(graph)
    assert str(graph) == before
    assert [node.kind for node in listing][:3] == ["aten::tanh", "aten::relu", "aten::neg"]
    fuse(graph, SUPPORTED_KINDS, FuserSettings(fusion_start_index=listing[1].position, fusion_end_index=3))
    assert groups(graph) == [["aten::relu", "aten::neg"]]


def test_the_inventory_counts_instances_supported_and_fused():
    graph = scripted("return x.tanh().neg().sinh().tanh()")
    fuse(graph, SUPPORTED_KINDS)
    assert inventory(graph, SUPPORTED_KINDS) == {
        "aten::neg": (1, 1, 1),
        "aten::sinh": (1, 0, 0),
        "aten::tanh": (2, 2, 1),
    }


def test_a_group_that_returns_a_number_is_rejected():
    graph = api.parse("graph(%x : Tensor):\n  %n : int = glow::FusionGroup(%x)\n  return (%n)")
    with pytest.raises(ValueError, match=r"%n.*not a tensor"):
        verify_groups(graph)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda graph: fuse(graph, "aten::neg"), "not the one string"),
        (lambda graph: fuse(graph, ["neg"]), "not a node kind"),
        (lambda graph: fuse(graph, [], group_kind="Group"), "not a node kind"),
        (lambda graph: fuse(graph, [], group_kind="aten::neg"), "already has"),
        (lambda graph: fuse(graph, [], FuserSettings(max_fusion_merge_size=-1)), "at least 0"),
    ],
)
def test_bad_arguments_are_refused_before_the_graph_is_touched(call, words):
    graph = scripted("return x.neg().relu_()")
    before = str(graph)
    with pytest.raises(ValueError, match=words):
        call(graph)
    assert str(graph) == before


def test_the_graph_still_runs_after_the_predicate_raises():
    graph = scripted("return torch.stack([x, y])")
    expected = behaviour(graph)
    with pytest.raises(ZeroDivisionError):
        fuse(graph, lambda node: 1 / 0)
    torch.testing.assert_close(behaviour(graph), expected)
