"""The part that a fault was planted in is confirmed by its reference, and no other part is."""

import dataclasses
import pickle

import pytest
import torch
import torch.nn.functional as F

from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.diagnosis.confirming import Confirmer
from edge_cts.conformance.diagnosis.culprits import Diagnosis, Part, confirm
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.transforms import REFERENCE_PASSES
from edge_cts.reference.transforms.rewriting import transformation

SIGMOID, ABS = "Sigmoid (aten.sigmoid.default)", "AbsVisitor (aten.abs.default)"
LAYOUT = "ChannelsLastTaggedReshapePass"


def _two_overclaims(x, w, zeros, bias):
    """With a bias of zeros, the ignored beta does no harm."""
    return torch.addmm(bias, torch.addmm(zeros, x, w, beta=2), w, alpha=3).relu()


CASES = [
    case("chain", lambda x, w: F.conv2d(x, w).relu().abs().sigmoid(), X(1, 2, 3, 3), W(2, 2, 1, 1)),
    case("overclaims", _two_overclaims, X(2, 2), W(2, 2), W(2).exactly([0.0, 0.0]), W(2), subject="relu"),
]


@pytest.fixture
def planted():
    apply_speedups()
    runners = []

    def trials(fault):
        runners.append(Runner(Settings(backend_options={"fault": fault}, in_process=True)))
        return Trials(runners[-1], "planted_parts:Xnnpack", "fp32", references=REFERENCE_PASSES)

    yield trials
    for runner in runners:
        runner.close()


def address(id="chain"):
    return Address(id, __file__)


def test_a_planted_pass_is_confirmed_and_its_neighbours_are_not(planted):
    confirmer = Confirmer(planted("pass:FuseActivationPass"), address())
    assert confirmer.of_pass("FuseActivationPass").confirmation.confirmed
    for innocent in (confirmer.of_pass(LAYOUT), confirmer.of_builder(ABS)):
        assert innocent.tried and "it gives wrong-result" in innocent.confirmation.detail
        assert not innocent.confirmation.confirmed
    for untried in (confirmer.of_pass("NoSuchPass"), confirmer.of_builder("NoSuchBuilder"), confirmer.of_partitioner()):
        assert not (untried.tried or untried.confirmation.confirmed)


def test_a_planted_builder_is_confirmed_and_its_neighbours_are_not(planted):
    confirmer = Confirmer(planted("raising-builder:aten.sigmoid.default"), address())
    found = [confirmer.of_builder(SIGMOID), confirmer.of_builder(ABS), confirmer.of_pass("FuseActivationPass")]
    assert [each.confirmation.confirmed for each in found] == [True, False, False]


@transformation
def _steps_around_sigmoid(rewriter):
    for node in rewriter.visit("sigmoid"):
        rewriter.replace(
            node, rewriter.inline(lambda x: (x.neg().expm1() + torch.full_like(x, 2)).reciprocal(), *node.args)
        )


def test_pushing_the_node_out_of_the_delegate_confirms_nothing(planted):
    references = {"RemoveNoopPass": _steps_around_sigmoid}
    trials = dataclasses.replace(planted("builder:aten.sigmoid.default"), references=references)
    found = Confirmer(trials, address()).of_pass("RemoveNoopPass").confirmation
    assert not found.confirmed and "the failure is gone, but aten.expm1.default" in found.detail


def test_a_failure_that_goes_by_itself_confirms_nothing(planted):
    found = Confirmer(planted(""), address()).of_builder(SIGMOID).confirmation
    assert not found.confirmed and "with nothing replaced" in found.detail


def test_the_blame_moves_from_a_builder_to_the_layout_pass_that_mends_it(planted):
    trials = planted(f"pass:{LAYOUT}")
    found = confirm(Confirmer(trials, address()), Diagnosis(Part.LOWERING, "", ABS))
    assert (found.culprit, found.confirmation.confirmed) == (f"pass {LAYOUT}", True)
    assert f"It shows in lowering {ABS}" in found.evidence


def test_every_reference_can_be_sent_to_a_child():
    assert pickle.loads(pickle.dumps(REFERENCE_PASSES)).keys() == REFERENCE_PASSES.keys()


def test_the_one_rule_of_the_partitioner_is_named(planted):
    confirmer = Confirmer(planted(""), address("overclaims"))
    found = confirmer.of_partitioner().confirmation
    assert len(confirmer.restrained.facts["withheld"]) == 2
    assert (found.confirmed, found.rule) == (True, "alpha is not 1")
