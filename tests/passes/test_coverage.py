import importlib.metadata
from pathlib import Path
from unittest import mock

import pytest
from checks import checks, outcome
from commands import seen_by
from executorch.backends.xnnpack import _passes
from executorch.exir.pass_base import ExportPass
from pass_faults import lower_the_bound, with_fault

from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance import test_transforms as subject
from edge_cts.conformance.diagnosis.passes import PassStep, PassTrace, installed_passes
from edge_cts.conformance.suites.transforms import PIPELINES, is_installed

PAGE = Path(__file__).parents[2] / "docs" / "generated" / "pass-coverage.md"
CHECKS = {each.row.id: each for each in checks("transforms") if each.implementation == "pipeline"}
FIRES = CHECKS["passes/xnnpack/FuseActivationPass/fires/add_hardtanh"]
OUTSIDE = CHECKS["passes/xnnpack/FuseActivationPass/outside/div"]
RUNS_AGAIN = CHECKS["passes/qnn/LayoutTransform/fires/repeat"]
NOTES = CHECKS["passes/edge/DebugHandleGeneratorPass/fires/operators"]
UNREACHABLE = CHECKS["passes/xnnpack/ConvertToUpsampleBilinear2d/outside/double"]
UNRUNNABLE = (True, "undetermined", "", False, "RuntimeError: bad rank")


@pytest.fixture(scope="module")
def qnn(tmp_path_factory):
    return seen_by(Path(__file__).with_name("on_qnn.py"), tmp_path_factory.mktemp("qnn"))


def listed(heading):
    page = PAGE.read_text(encoding="utf-8")
    if f"executorch {importlib.metadata.version('executorch')}" not in page:
        pytest.skip("the page describes another release of executorch")
    rows = page.partition(f"## {heading}\n")[2].partition("\n## ")[0].splitlines()
    return {row.split("`")[1] for row in rows if row.startswith("| `")}


def assert_page_lists(backend, title, passes, builders):
    for pipeline in PIPELINES:
        if pipeline.name == backend or pipeline.backends:
            rows = {real.name for real in pipeline.passes if is_installed(real)}
            assert listed(f"{pipeline.title} passes") == rows >= {n for owner, n in passes if owner == pipeline.name}
    assert listed(f"{title} builders") == set(builders)


def test_the_page_lists_every_pass_and_builder_of_xnnpack():
    passes = installed_passes(XnnpackBackend(), "xnnpack")
    assert {("xnnpack", real.__name__) for real in _passes.XNNPACKPassManager(None).passes} < set(passes)
    builders = XnnpackBackend().inspector().builders.installed()
    assert_page_lists("xnnpack", "XNNPACK", passes, [builder.op for builder in builders])


def test_the_page_lists_every_pass_and_builder_of_qnn(qnn):
    assert_page_lists("qnn", "QNN", qnn["passes"], qnn["builders"])


def test_faults_in_qnn_passes_are_attributed_and_a_healthy_lowering_is_cleared(qnn):
    assert qnn["culprits"] == {name: [name, "changed"] for name in qnn["culprits"]}
    assert len(qnn["culprits"]) == 6 and qnn["cleared"]


def test_a_transformation_is_lowered_for_the_chosen_soc(qnn):
    assert qnn["chips"] == ["pass", "SM8550"]


def test_every_pass_that_can_be_reached_is_specified_and_has_a_case_that_applies():
    for pipeline in PIPELINES:
        applying = {each.real for each in pipeline.cases() if each.expects != "outside"}
        for real in pipeline.passes:
            specified = real.reference or real.invariant or real.specified_by
            assert real.unreachable or (specified and real in applying), real.name


def test_a_new_pass_shows_as_uncovered():
    class BrandNewPass(ExportPass):
        pass

    real = _passes.XNNPACKPassManager.transform

    def transform(manager):
        manager.passes.append(BrandNewPass)
        return real(manager)

    with mock.patch.object(_passes.XNNPACKPassManager, "transform", transform):
        found = outcome(CHECKS["passes/xnnpack/all_have_cases"])
    assert found.verdict == "declined" and "BrandNewPass" in found.detail
    assert "FuseActivationPass" not in found.detail


@pytest.mark.parametrize(
    ("each", "steps", "error", "verdict"),
    [
        (FIRES, [(True, "same")], "", "pass"),
        (FIRES, [(False, "same")], "", "declined"),
        (FIRES, [(True, "undetermined")], "", "invalid"),
        (FIRES, [UNRUNNABLE], "RuntimeError: bad rank", "lowering-error"),
        (FIRES, [UNRUNNABLE], "RuntimeError: something else", "invalid"),
        (FIRES, [UNRUNNABLE], "", "invalid"),
        (FIRES, [(True, "raised")], "", "lowering-error"),
        (OUTSIDE, [(False, "same")], "", "pass"),
        (OUTSIDE, [(True, "changed")], "", "wrong-result"),
        (OUTSIDE, [], "", "declined"),
        (OUTSIDE, [], "ValueError: elsewhere", "invalid"),
        (NOTES, [(True, "same", "", False, "", "", True)], "", "pass"),
        (NOTES, [(True, "same", "", False, "", "a note is missing", True)], "", "wrong-result"),
        (NOTES, [(True, "same")], "", "invalid"),
        (UNREACHABLE, [(False, "same")], "", "pass"),
        (UNREACHABLE, [(True, "same")], "", "invalid"),
        (RUNS_AGAIN, [(True, "same")], "", "declined"),
        (RUNS_AGAIN, [(True, "same"), (True, "same", "", True)], "", "pass"),
    ],
)
def test_only_a_pass_that_was_seen_at_work_gets_credit(each, steps, error, verdict):
    trace = PassTrace([PassStep(each.row.case.real.name, *step) for step in steps], error)
    with mock.patch.object(subject, "trace_passes", return_value=trace):
        assert outcome(each, XnnpackBackend()).verdict == verdict


def spoiled(name):
    def spoil(module):
        lower_the_bound(module)
        for node in module.graph.nodes:
            node.meta.pop("XNN_FUSED_ACTIVATION", None)

    return with_fault(XnnpackBackend, getattr(_passes, name), spoil)


@pytest.mark.parametrize(("name", "verdict"), [("FuseActivationPass", "wrong-result"), ("ConstPropPass", "pass")])
def test_a_check_fails_for_its_own_pass_only(name, verdict):
    assert outcome(FIRES, spoiled(name)).verdict == verdict


def test_the_seed_chooses_the_data_of_a_pipelines_check():
    first, other = (outcome(FIRES, spoiled("FuseActivationPass"), seed).detail for seed in (0, 1))
    assert "elements differ" in first and "elements differ" in other and first != other
