import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from edge_cts.conformance.suites.glow_fuser import checks

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("fuser", "case", "verdict", "words"),
    [
        ("ignores_aliasing", "random/5", "wrong-result", "differ"),
        ("makes_a_cycle", "recorded/diamond_hazard", "wrong-result", "invalid"),
        ("ignores_blocklist", "recorded/blocklist", "wrong-result", "blocklist"),
        ("ignores_range", "recorded/start_index", "wrong-result", "index range"),
        ("ignores_minimum", "recorded/min_size_3", "wrong-result", "minimum"),
        ("ignores_maximum", "recorded/max_merge_4", "wrong-result", "merge limit"),
        ("ignores_support", "recorded/chain_split", "wrong-result", "not supported"),
        ("always_removes_mutation", "recorded/inplace_kept_unsupported", "wrong-result", "removal is off"),
        ("always_forces_offsets", "recorded/last_offset_setting_off", "wrong-result", "offsets is off"),
        ("drops_exceptions", "recorded/exception_removed", "wrong-result", "raises nothing"),
        ("drops_writes", "recorded/inplace_pair", "wrong-result", "final state"),
        ("does_nothing", "recorded/chain_all", "declined", "left unfused"),
        ("does_nothing", "recorded/cat_fused", "declined", "aten::cat"),
        ("does_nothing", "recorded/chain_none", "pass", ""),
    ],
)
def test_a_broken_fuser_gets_its_verdict(monkeypatch, fuser, case, verdict, words):
    monkeypatch.syspath_prepend(HERE)
    (check,) = [check for check in checks([f"broken_fusers:{fuser}"]) if check.id == f"passes/glow_fuser/{case}"]
    outcome = check.run()
    assert outcome.verdict == verdict, outcome.detail
    assert words in outcome.detail.splitlines()[0] if words else not outcome.detail


def test_through_the_harness_an_abort_is_a_crash_and_an_exception_a_lowering_error(tmp_path):
    command = [sys.executable, "-m", "pytest", "conformance", "--backend", "glow", "--results", str(tmp_path)]
    command += ["--case", "passes/glow_fuser/recorded/chain_split"]
    command += ["--glow-fuser", "broken_fusers:aborts", "--glow-fuser", "broken_fusers:raises"]
    run = subprocess.run(
        command, cwd=HERE.parents[1], env={**os.environ, "PYTHONPATH": str(HERE)}, capture_output=True, text=True
    )
    assert run.returncode == 1, run.stdout + run.stderr
    records = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert {record["implementation"]: record["verdict"] for record in records} == {
        "broken_fusers:aborts": "crash",
        "broken_fusers:raises": "lowering-error",
    }
