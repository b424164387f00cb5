"""What real failures on XNNPACK leave in their reports."""

import os
import shutil

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from edge_cts.cli import app
from edge_cts.conformance.known_defects.expectations import shipped_defects, summaries
from edge_cts.reports.runs import read_results

pytestmark = pytest.mark.xdist_group("chromium")
MODEL = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.Softmax(-1)).eval(), (torch.randn(1, 2, 4, 4),)
"""


def test_a_run_that_is_killed_after_a_record_explains_it(show, tmp_path):
    class Killer:
        """The folder as it is at that moment is all that a kill would leave."""

        @pytest.hookimpl(trylast=True)
        def pytest_runtest_logreport(self, report):
            if report.when == "call":
                shutil.copytree(tmp_path / "run", tmp_path / "killed")

    alone = ["-c", os.devnull, "--noconftest", "-p", "no:cacheprovider", "-p", "edge_cts.conformance.plugin"]
    chosen = ["--backend=xnnpack", "--case=addmm/beta_3", "--in-process", f"--results={tmp_path / 'run'}"]
    assert pytest.main([*alone, *chosen, "--pyargs", "edge_cts.conformance.test_execution"], plugins=[Killer()]) == 0
    page = show(*read_results(tmp_path / "killed"))
    expect(page.get_by_role("alert")).to_contain_text("The run is incomplete")
    page.locator("#operators").get_by_role("link", name="addmm").click()
    summary = summaries(shipped_defects())["xnnpack", "addmm_scalars"]
    for text in (summary, "Culpritpartitioner", "Confirmed.", "edge-cts reduce addmm/beta_3"):
        expect(page.locator("#failures")).to_contain_text(text)


def test_a_failing_check_names_the_defect_that_it_resembles_and_what_to_run_next(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(MODEL)
    done = CliRunner().invoke(app, ["check", "net.py", "--backend", "xnnpack", "--in-process", "--results", "out"])
    assert done.exit_code == 1
    page = visit(tmp_path / "out/report.html")
    for text in ("softmax_layout: ", "--precision fp32 --diagnose", "edge-cts reduce net.py --backend xnnpack"):
        assert text in done.output
        expect(page.locator("#failures")).to_contain_text(text)
