"""The patches that put work off still do it for a graph that needs it."""

import dataclasses
import importlib.resources

import torch
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from executorch.exir.dialects._ops import ops
from executorch.exir.dialects.edge import _ops as edge_ops
from ruamel.yaml import YAML
from torch._functorch._activation_checkpointing import graph_info_provider

from edge_cts.backends.import_speedups import _decompose_auto_functionalized
from edge_cts.backends.xnnpack_patterns import IN_ATTENTION, IN_INTERPOLATION
from edge_cts.conformance import catalogue
from edge_cts.conformance.catalogue import lookup
from edge_cts.conformance.catalogue.lookup import CasesById


def operators(pattern):
    return {node.target for node in pattern.graph.nodes if node.op == "call_function"}


def test_no_pattern_can_change_a_graph_that_lacks_its_operator():
    assert {IN_ATTENTION in operators(each) for each in sdpa.get_graphs()} == {True}
    whole = {ops.edge.aten.upsample_bilinear2d.vec}
    assert {IN_INTERPOLATION in each or each == whole for each in map(operators, bilinear_2d.get_graphs())} == {True}


@torch.library.custom_op("deferred_work::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


class Doubles(torch.nn.Module):
    def forward(self, x):
        double_(y := x + 1)
        return y


def test_a_mutating_operator_is_still_unwrapped():
    graph = torch.export.export(Doubles(), (torch.ones(2),)).run_decompositions().graph
    operator = torch.ops.deferred_work.double_.default
    assert operator not in {node.target for node in graph.nodes}
    _decompose_auto_functionalized(graph)
    assert operator in {node.target for node in graph.nodes}


def test_networkx_is_there_when_torch_wants_it():
    assert list(graph_info_provider.nx.DiGraph([(1, 2)]).edges) == [(1, 2)]


def test_the_table_of_edge_operators_is_read_as_it_would_be():
    text = importlib.resources.files(edge_ops.edge_package).joinpath("edge.yaml").read_text(encoding="utf-8")
    as_any_other = YAML(typ="safe").load(f"\n{text}")
    assert list(edge_ops._load_edge_dialect_info().values()) == as_any_other


def test_one_case_is_found_without_building_other_families(monkeypatch):
    monkeypatch.setattr(catalogue.chains, "cases", lambda: 1 / 0)
    assert CasesById()["relu/plain"].level == "smoke"


def test_a_case_whose_family_does_not_spell_its_id_is_found_too(monkeypatch):
    hidden = dataclasses.replace(CasesById()["relu/plain"], id="unspelt/plain")
    monkeypatch.setattr(lookup, "MODULES", [catalogue.storage])
    monkeypatch.setattr(catalogue.storage, "cases", lambda: [hidden])
    assert "unspelt/plain" in CasesById() and "unspelt/other" not in CasesById()
