"""The suite's verdicts, on the real passes and on passes with a planted fault."""

import sys
import types

import pytest
import torch
from checks import checks, outcome
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeProgramManager, to_edge
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from executorch.runtime import Runtime
from parameterized import parameterized

from edge_cts.backends.edge_graph import from_aten, operator_name, to_aten
from edge_cts.backends.folding import FOLDS, fold_first
from edge_cts.backends.portable import PortableBackend
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.suites.constant_propagation import CASES, DELEGATED_CASES
from edge_cts.reference.constant_propagation import FoldError, propagate_constants

FOLDINGS = {each.case.id: each for each in (*CASES, *DELEGATED_CASES)}


def edge_program(name):
    return Context(PortableBackend(), "fp32", 0, "").edge_program(FOLDINGS[name].case.model(0))


def checked(name, implementation, backend=None, seed=0):
    listed = checks("constant_propagation", "--const-prop", implementation)
    return outcome(next(each for each in listed if each.row.id == f"passes/const_prop/{name}"), backend, seed)


def idle(program, propagate_quant=False):
    return program


def off_by_a_little(program):
    folded = FOLDS["reference"](program)
    for value in folded.constants.values():
        value.add_(2**-10)
    return folded


def keeps_old_weights(program):
    folded = FOLDS["reference"](program)
    folded.state_dict.update(program.state_dict)
    return folded


def loses_a_constant(program):
    folded = FOLDS["reference"](program)
    folded.constants.clear()
    return folded


def folds_quantization(program):
    return constant_prop_pass(program, custom_skip_targets=set())


def drops_effects(program):
    folded = FOLDS["reference"](program)
    (effect,) = [node for node in folded.graph.nodes if operator_name(node) == "with_effects"]
    for user in list(effect.users):
        folded.graph_signature.replace_all_uses(user.name, effect.args[0].name)
        user.replace_all_uses_with(effect.args[0])
        folded.graph.erase_node(user)
    folded.graph.erase_node(effect)
    folded.graph_module.recompile()
    return folded


@pytest.fixture(autouse=True)
def planted(monkeypatch):
    module = types.ModuleType("planted")
    vars(module).update(globals(), __name__="planted", returns_nothing=lambda program: None)
    monkeypatch.setitem(sys.modules, "planted", module)


@parameterized.expand(
    [
        ("reference", "float/arguments/memory_format", False, "pass", ""),
        ("reference", "quant/per_channel", True, "pass", ""),
        ("constant_prop_pass", "float/mutated/buffer", False, "pass", ""),
        ("constant_prop_pass", "float/growth/large_expand", False, "declined", "grew by 1,0"),
        ("ConstPropPass", "float/source/parameter", False, "declined", "left unfolded: abs"),
        ("ConstPropPass", "float/source/parameter", True, "pass", ""),
        ("ConstPropPass", "quant/per_tensor", True, "pass", ""),
        ("planted:idle", "float/random/rand", False, "declined", "left unfolded"),
        ("planted:idle", "quant/quantize", False, "declined", "left unfolded"),
        (
            "planted:off_by_a_little",
            "float/source/buffer",
            False,
            "wrong-result",
            "differs from eager: call 1, output 0",
        ),
        ("planted:off_by_a_little", "quant/quantize", False, "declined", "no propagate_quant"),
        ("planted:keeps_old_weights", "float/source/buffer", False, "declined", "nothing reads any more: b"),
        ("planted:loses_a_constant", "float/source/buffer", False, "wrong-result", "does not run"),
        ("planted:folds_quantization", "float/quantized/per_tensor", False, "wrong-result", "must leave alone"),
        ("planted:drops_effects", "float/effect/print", False, "wrong-result", "side effect"),
    ]
)
def test_verdict(implementation, name, as_attributes, verdict, detail):
    found = checked(f"{name}.{'attributes' if as_attributes else 'lifted'}", implementation)
    assert (found.verdict, detail in found.detail) == (verdict, True), found.detail


def test_the_seed_changes_the_data():
    details = [checked("float/source/buffer.lifted", "planted:off_by_a_little", seed=seed).detail for seed in (0, 0, 1)]
    assert details[0] == details[1] != details[2]


def test_the_folded_graph_is_lowered_by_the_adapter():
    class Undelegating(XnnpackBackend):
        def partitioners(self, precision):
            return []

    assert checked("then_xnnpack/add", "reference").verdict == "pass"
    assert checked("then_xnnpack/add", "reference", Undelegating()).detail == "nothing was delegated"


def test_a_pass_is_refused_where_it_would_not_run():
    class WithItsOwnFlow(XnnpackBackend):
        def to_edge(self, program, inputs, dynamic_shapes, precision):
            return to_edge(program)

    with pytest.raises(ValueError, match="runs its edge_pass"):
        fold_first(WithItsOwnFlow(), "reference")


def test_a_users_pass_takes_the_place_of_the_built_in_ones():
    listed = checks("constant_propagation", "--const-prop", "vendor:fold")
    assert {check.implementation for check in listed} == {"vendor:fold"}
    assert len({check.row.id for check in listed}) == len(listed) == len(checks("constant_propagation")) // 3


def test_bad_passes_get_clear_errors():
    program = edge_program("float/source/buffer")
    with pytest.raises(ValueError, match="unknown pass 'typo'"):
        fold_first(PortableBackend(), "typo")
    assert "returned NoneType" in checked("float/source/buffer.lifted", "planted:returns_nothing").detail
    with pytest.raises(FoldError, match=r"aten_abs_default.*to_aten"):
        propagate_constants(program)


@parameterized.expand([("float/arguments/memory_format",), ("float/effect/cond",)])
def test_edge_graphs_survive_the_round_trip(name):
    edge = edge_program(name)
    before = str(edge)
    aten = to_aten(edge)
    assert "executorch" not in str(aten)
    assert [node.name for node in aten.graph.nodes] == [node.name for node in edge.graph.nodes]
    assert str(from_aten(aten, like=edge).graph) == str(edge.graph)
    assert str(edge) == before


def test_a_folded_linear_is_lowered_rightly_once_it_no_longer_says_that_it_was_one():
    """So the fault in then_xnnpack/linear_module lies in XNNPACK's ConvertToLinearPass, which trusts that label."""
    name = "then_xnnpack/linear_module.narrow"
    folded = FOLDS["constant_prop_pass"](edge_program(name))
    for node in folded.graph.nodes:
        node.meta.pop("nn_module_stack", None)
    edge = EdgeProgramManager(folded).to_backend(XnnpackPartitioner())
    assert "executorch_call_delegate" in str(edge.exported_program().graph)
    loaded = Runtime.get().load_program(edge.to_executorch().buffer)
    model = FOLDINGS[name].case.model(0)
    assert torch.equal(loaded.load_method("forward").execute(model.inputs[0])[0], model.module(*model.inputs[0]))
