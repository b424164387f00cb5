"""The invariants of ExecuTorch's own passes hold after a real lowering, and fail on a planted fault."""

import dataclasses
import functools
from unittest import mock

import pytest
import torch
from checks import checks, outcome
from executorch.exir import memory_planning
from torch.utils._pytree import tree_leaves

from edge_cts.backends.inspection.observing import View, observe_passes
from edge_cts.backends.portable import PortableBackend
from edge_cts.conformance.operands import State, W, X, case
from edge_cts.conformance.suites.transforms import CASES, edge, to_executorch
from edge_cts.conformance.suites.transforms.shared import ROWS
from edge_cts.reference.invariants.memory_plan import live_values_do_not_overlap
from edge_cts.reference.programs.listing import WRITTEN, written

INVARIANTS = {real.name: real.invariant for table in (edge, to_executorch) for real in table.PASSES if real.invariant}


def everything(x, weight, total):
    viewed = x.tanh().view(-1, 2)
    early = (x.sin().cos().exp() * weight).double()
    total.add_(x.sum(0))
    return early, (x.abs().view(-1, 2) + viewed).neg()


MODELS = {
    "plain": case("everything", everything, X(ROWS, 4), W(4), State(4)),
    "branches": CASES["passes/to_executorch/MemoryPlanningPass/fires/branches"].case,
}


@functools.cache
def lowering(name):
    """The last run of each pass."""
    model, seen = MODELS[name].model(0), {}

    def keep(run):
        seen[run.name] = run

    observe_passes(
        PortableBackend(), model.module, model.inputs, model.dynamic_shapes, "fp32", keep, to_executorch=True
    )
    return seen


def violations(name, spoil, model="plain"):
    """`spoil` changes a copy of what the pass left."""
    run = lowering(model)[name]
    after = View(run.after.snapshot, lambda _: run.after.calls).listing
    spoil(after)
    return "; ".join(INVARIANTS[name](run.before.listing, after))


def call(listing, operator):
    return next(node for node in listing.calls() if operator in written(node).operator.split("."))


def room(listing, operator):
    return call(listing, operator).kwargs["out"]


def placeholder(listing, name):
    return next(node for node in listing.graph.nodes if node.name == name)


def change(node, **fields):
    node.meta["spec"] = dataclasses.replace(node.meta["spec"], **fields)


def put(node, onto, shift=0):
    arena, offset = onto.meta["spec"].place
    change(node, place=(arena, offset + shift))


@pytest.mark.parametrize("model", MODELS)
def test_every_invariant_holds_after_its_real_pass(model):
    ran = INVARIANTS.keys() & lowering(model).keys()
    assert len(ran) > 20
    assert {name: found for name in ran if (found := violations(name, lambda _: None, model))} == {}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda g: put(room(g, "cos"), room(g, "sin")), "aten_sin_default and aten_cos_default are live at once"),
        # Only a view of the first is read later.
        (lambda g: put(room(g, "exp"), room(g, "tanh")), "aten_tanh_default and aten_exp_default are live at once"),
        # Nothing reads the first again, but it is returned.
        (lambda g: put(room(g, "neg"), room(g, "_to_dim_order_copy")), "copy_default and aten_neg_default are live"),
        (lambda g: put(room(g, "sin"), placeholder(g, "x0")), "x0 and aten_sin_default are live at once"),
        (lambda g: put(room(g, "neg"), placeholder(g, "b_w2")), "b_w2 and aten_neg_default are live at once"),
        # The traced 3 rows end at 48 bytes, and the largest 5 at 80.
        (lambda g: put(room(g, "cos"), room(g, "sin"), 64), "aten_cos_default are live at once, and share 16 bytes"),
        (lambda g: put(room(g, "cos"), room(g, "cos"), 4), "not aligned to 16"),
        (lambda g: put(room(g, "cos"), room(g, "cos"), 2**20), "do not lie within arena 1"),
        (lambda g: change(room(g, "cos"), place=None), "aten_cos_default has no place"),
        (lambda g: put(call(g, "view"), room(g, "tanh"), 16), "does not lie where aten_tanh_default does"),
    ],
)
def test_a_planted_fault_in_the_memory_plan_is_found(spoil, message):
    assert message in violations("MemoryPlanningPass", spoil)


def test_a_branch_may_not_use_what_its_caller_still_needs():
    def spoil(listing):
        put(room(listing, "tanh"), room(listing, "exp"))

    assert "aten_tanh_default and aten_exp_default of graph 1" in violations("MemoryPlanningPass", spoil, "branches")


def test_the_real_plan_reuses_memory_so_that_liveness_is_what_clears_it():
    listing = lowering("plain")["MemoryPlanningPass"].after.listing
    places = [node.meta["spec"].place for node in listing.calls() if written(node).operator == "alloc"]
    assert len(set(places)) < len(places)
    assert not list(live_values_do_not_overlap(listing, listing))


def test_a_planner_that_frees_too_early_fails_its_check():
    real = memory_planning.update_all_tensors_lifetime

    def too_early(module, *rest):
        found = real(module, *rest)
        for spec in tree_leaves([node.meta.get("spec") for node in module.graph.nodes]):
            spec.lifetime = [spec.lifetime[0], min(spec.lifetime[1], spec.lifetime[0] + 3)]
        return found

    (check,) = [each for each in checks("transforms") if each.row.id.endswith("MemoryPlanningPass/fires/residual")]
    with mock.patch.object(memory_planning, "update_all_tensors_lifetime", too_early):
        found = outcome(check)
    assert found.verdict == "wrong-result" and "are live at once" in found.detail


def note(node, **notes):
    node.meta |= notes


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("SpecPropPass", lambda g: change(call(g, "sin"), dtype=torch.int32), "its spec says torch.int32"),
        ("SpecPropPass", lambda g: change(call(g, "sin"), is_static=True), "whether its sizes vary"),
        ("SpecPropPass", lambda g: change(call(g, "sin"), dim_order=(1, 0)), "its spec says (1, 0)"),
        ("ConstraintBasedSymShapeEvalPass", lambda g: change(call(g, "sin"), shape=(3, 4)), "as large as [5, 4]"),
        ("PropagateDevicePass", lambda g: change(call(g, "sin"), device="cuda:0"), "reads aten_sin_default on cuda:0"),
        ("ToOutVarPass", lambda g: room(g, "sin").update_arg(0, ((3, 4), torch.float32)), "is not given [([5, 4]"),
        ("ToOutVarPass", lambda g: call(g, "cos").update_kwarg("out", room(g, "sin")), "memory of another kernel"),
        ("ToOutVarPass", lambda g: call(g, "sum").update_arg(1, [1]), "was [0], and is [1]"),
        ("DebugHandleGeneratorPass", lambda g: note(call(g, "sin"), debug_handle=1), "stands for several operators"),
        (
            "MemoryFormatOpsPass",
            lambda g: note(node := call(g, "_to_dim_order_copy"), **{WRITTEN: written(node)._replace(dim_order=[0])}),
            "gives no order",
        ),
    ],
)
def test_a_planted_fault_in_the_notes_is_found(name, spoil, message):
    assert message in violations(name, spoil)
