"""Arm's real lowering on Arm's reference model, and the search for the pass at fault in it."""

import re
from pathlib import Path

import pytest
from commands import seen_by

from tools import require, require_backend


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    require_backend("tosa")
    require("g++")
    return seen_by(Path(__file__).with_name("on_tosa.py"), tmp_path_factory.mktemp("tosa"))


def test_a_planted_fault_is_charged_to_its_pass(seen):
    assert len(seen["culprits"]) >= 10
    assert seen["culprits"] == {name: [name, "changed"] for name in seen["culprits"]}


def test_a_healthy_graph_is_cleared(seen):
    assert [(trace["changed"], trace["cleared"], trace["passes"] > 100) for trace in seen["healthy"]] == [
        ([], True, True)
    ] * 4


def test_the_reference_model_runs_what_was_lowered(seen):
    assert seen["verdicts"] == {"fp32": ["pass", "wrong-result"], "int8": ["pass", "wrong-result"]}


def test_dynamic_shapes_are_worked_out_for_each_call(seen):
    assert seen["dynamic"] == "pass"


def test_a_graph_that_cannot_run_is_an_error_with_its_reason(seen):
    assert "3 inputs and outputs, but ReferenceModel has 1 and 1" in seen["an input too few"]
    assert re.search("refuses the graph: .*Transpose", seen["invalid graph"])
