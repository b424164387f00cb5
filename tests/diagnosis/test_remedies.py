"""A remedy is printed only if it passes, and its lines are the flow that passed."""

import runpy
from dataclasses import replace

import pytest
import remedy_scripts
from commands import records_in
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from typer.testing import CliRunner

from edge_cts.backends.inspection.remedy_inspector import Candidate
from edge_cts.backends.targets.protocol import PTE
from edge_cts.backends.xnnpack_capture import delegates_of, read_graphs
from edge_cts.cli import app
from edge_cts.conformance.diagnosis.culprits import Diagnosis, Part
from edge_cts.conformance.diagnosis.remedies import Lead, needed_among, remedied
from edge_cts.conformance.diagnosis.remedy_flows import LeavingOut
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address

MODEL = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return {}

def build():
    torch.manual_seed(0)
    return Model().eval(), (torch.randn(4, 8),)
"""
OWN_PARTITIONER = """
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

def export_recipe():
    return {"partitioners": [XnnpackPartitioner(per_op_mode=True)]}
"""


def written(folder, body, more=""):
    path = folder / "model.py"
    path.write_text(MODEL.format(body) + more)
    return Address("model", None, str(path))


def plain_script(address, lines, **names):
    """Gives the program, which must be right."""
    module, inputs = runpy.run_path(address.model)["build"]()
    pte = remedy_scripts.with_partitioners(lines, module, inputs, **names)
    assert remedy_scripts.error_of(pte, module, inputs) < 1e-6
    return pte


def test_the_lines_make_the_very_program_that_passed_and_leave_out_only_the_faulty_node(tmp_path):
    address, attempts = written(tmp_path, "x.sigmoid(), x[0].sigmoid()"), []
    with Runner(Settings(in_process=True)) as runner:
        trials = Trials(runner, "faulty_builders:XnnpackNegatesVectors", "fp32")
        record, attempt = trials.record(address, trials.attempt(address)), runner.attempt
        runner.attempt = lambda *arguments: attempts.append(attempt(*arguments)) or attempts[-1]
        remedies = remedied(trials, address, record, Lead(Diagnosis(Part.UNDETERMINED))).remedies
    for remedy, sigmoids in zip(remedies, (2, 1), strict=True):
        (tried,) = (each for each in attempts if each.facts.get("script") == remedy.script)
        pte = plain_script(address, remedy.script)
        assert delegates_of(pte) == delegates_of(tried.lowered.program.files[PTE])
        assert [op.type for graph in read_graphs(pte) for op in graph.ops].count("Sigmoid") == sigmoids
        assert remedy.cost.latency_ms > 0 and remedy.cost_without.latency_ms > 0
    assert "edge_cts" not in remedies[1].script


def test_the_models_own_partitioner_keeps_its_options(tmp_path):
    flow = LeavingOut((Candidate("", "aten.abs.default", "aten.abs.default"),), whole_operators=True)
    address = written(tmp_path, "x.abs().sigmoid().neg()", OWN_PARTITIONER)
    with Runner(Settings(in_process=True)) as runner:
        tried = Trials(runner, "xnnpack", "fp32").attempt(replace(address, variation=flow))
    pte = plain_script(address, tried.facts["script"], partitioners=[XnnpackPartitioner(per_op_mode=True)])
    assert delegates_of(pte) == delegates_of(tried.lowered.program.files[PTE])
    assert [[op.type for op in graph.ops] for graph in read_graphs(pte)] == [["Sigmoid"], ["Negate"]]


def test_a_flow_that_fails_or_delegates_nothing_is_no_remedy(tmp_path):
    arguments = ["check", written(tmp_path, "x.tanh()").model, "--diagnose", "--in-process"]
    arguments += ["--results", str(tmp_path / "r"), "--backend", "faulty_builders:XnnpackWrongTanh"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 1 and "remedies" not in records_in(tmp_path / "r")["model"]
    assert "No remedy was found" in result.stdout
    assert "xnnpack-reference gives wrong-result" in result.stdout
    assert "aten.tanh.default (1 node) gives declined: nothing was delegated" in result.stdout


@pytest.mark.parametrize("culprits", [{0}, {6}, {2, 5}, {0, 1, 6}, set(range(7))])
def test_halving_finds_all_that_must_be_left_out_and_no_more(culprits):
    assert set(needed_among(range(7), culprits.issubset)) == culprits
