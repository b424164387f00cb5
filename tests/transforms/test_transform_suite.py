"""The suite's verdicts, on real passes and on implementations with a planted fault."""

import importlib.resources
import sys
import types

import pytest
import transforming
from checks import checks
from checks import outcome as outcome_of
from executorch.backends.xnnpack import _passes
from executorch.exir.pass_base import PassResult

from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.suites.transforms import REFERENCE_ROWS, REFERENCES


class FusesNothing(_passes.FuseActivationPass):
    def call(self, graph_module):
        return PassResult(graph_module, False)


class ForgetsTheUpperBound(_passes.FuseActivationPass):
    def get_output_min_max_from_activation(self, activation_node):
        bounds = super().get_output_min_max_from_activation(activation_node)
        bounds.output_max = "+inf"
        return bounds


@pytest.fixture(autouse=True)
def planted(monkeypatch):
    module = types.ModuleType("planted")
    module.IDLE = dict.fromkeys(REFERENCES, transforming.idle)
    module.IDLE_CLASS = {"FuseActivationPass": FusesNothing}
    module.FAULTY_CLASS = {"FuseActivationPass": ForgetsTheUpperBound}
    monkeypatch.setitem(sys.modules, "planted", module)


def outcome(id, implementation, seed=0):
    """A function needs nothing of its row's backend, so all run on one that is always there."""
    named = checks("transforms", "--transforms", implementation)
    (check,) = [each for each in named if each.row.id == f"passes/transforms/{id}"]
    return outcome_of(check, XnnpackBackend(), seed)


@pytest.mark.parametrize(
    ("implementation", "id", "verdict", "detail"),
    [
        ("FuseBatchNormPass", "batch_norm_folding/conv", "pass", ""),
        ("FuseActivationPass", "activation_fusion/linear_hardtanh", "pass", ""),
        ("FuseActivationPass", "activation_fusion/clamp", "declined", "0 of the 1"),
        ("ChannelsLastTaggedReshapePass", "channels_last/relu", "pass", ""),
        ("planted:IDLE_CLASS", "activation_fusion/linear_hardtanh", "declined", "0 of the 1"),
        ("planted:FAULTY_CLASS", "activation_fusion/linear_hardtanh", "wrong-result", "elements differ"),
        ("transforming:FAULTY", "batch_norm_folding/conv", "wrong-result", "elements differ"),
        ("transforming:FAULTY", "activation_fusion/conv_relu", "pass", ""),
        ("transforming:FAULTY", "activation_fusion/hardtanh_relu", "wrong-result", "elements differ"),
        ("transforming:FAULTY", "clones/returned_with_source", "wrong-result", "another output"),
        ("transforming:FAULTY", "clones/returned_input", "wrong-result", "an input"),
        ("transforming:FAULTY", "channels_last/softmax", "wrong-result", "elements differ"),
        ("transforming:FAULTY", "conv1d/geometry", "wrong-result", "does not run"),
        ("transforming:FAULTY", "linear/addmm_untransposed", "wrong-result", "elements differ"),
        ("transforming:FAULTY", "decompose_expm1/large", "pass", ""),
        ("transforming:FAULTY", "decompose_expm1/near_zero", "wrong-result", "ULP"),
        ("transforming:FAULTY", "int32/large_input", "wrong-result", "elements differ"),
        ("transforming:FAULTY", "prelu/one_slope", "declined", "no PReLUReshapePass"),
        ("transforming:STALE", "batch_norm_folding/updated_weight", "wrong-result", "once the state is updated"),
        ("transforming:LAZY", "batch_norm_folding/conv", "declined", "0 of the 1"),
        ("transforming:LAZY", "layout/relu", "declined", "4 layout copies, where 2"),
        ("transforming:LAZY", "channels_last/relu", "declined", "0 of the 2"),
        ("transforming:LAZY", "quantization_folding/two_encodings", "declined", "0 of the 4"),
    ],
)
def test_verdict(implementation, id, verdict, detail):
    found = outcome(id, implementation)
    assert (found.verdict, detail in found.detail) == (verdict, True), found.detail


def test_doing_nothing_earns_no_pass_for_any_transformation():
    one_each = {row.case.real: row.id for row in REFERENCE_ROWS if row.case.sites and not row.case.decomposed}
    verdicts = {outcome(id.removeprefix("passes/transforms/"), "planted:IDLE").verdict for id in one_each.values()}
    assert verdicts == {"declined"}


def test_the_seed_chooses_the_data():
    first, again, other = (outcome("batch_norm_folding/conv", "transforming:FAULTY", seed).detail for seed in (0, 0, 1))
    assert "elements differ" in first and "elements differ" in other and first == again != other


def test_a_users_implementations_take_the_place_of_the_built_in_ones():
    def listed(*names):
        return [each for each in checks("transforms", "--transforms", *names) if each.rule.option]

    yours = listed("vendor:PASSES")
    assert {each.implementation for each in yours} == {"vendor:PASSES"}
    assert [each.row for each in yours] == [each.row for each in listed() if each.implementation == "reference"]


@pytest.mark.parametrize(
    ("implementation", "message"),
    [
        ("transforming:idle", "must be a dict such as {'FuseBatchNormPass': yours}"),
        ("transforming:MISSPELT", "'FuseBatchnormPass', which names no pass"),
        ("transforming:RETURNS_NOTHING", "NoneType"),
    ],
)
def test_bad_implementations_get_clear_errors(implementation, message):
    found = outcome("batch_norm_folding/conv", implementation)
    assert found.verdict == "lowering-error" and message in found.detail


def test_every_decompose_pass_of_the_pinned_executorch_has_a_rule():
    # From the source, since importing Qualcomm's package without its SDK tries to download that.
    folder = importlib.resources.files("executorch.exir").joinpath("..", "backends", "qualcomm", "_passes")
    lines = folder.joinpath("__init__.py").read_text(encoding="utf-8").splitlines()
    installed = {line.split()[-1] for line in lines if line.startswith("from .decompose_")}
    assert len(installed) > 30
    assert installed <= REFERENCES.keys()
