import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from checks import checks, outcome

from edge_cts.conformance.suites.glow_fuser.programs import recordings

HERE = Path(__file__).parent
OF_THE_REFERENCE = {check.row.id.removeprefix("passes/glow_fuser/"): check for check in checks("glow_fuser")}


def outcome_of(fuser, case, seed=0):
    return outcome(replace(OF_THE_REFERENCE[case], implementation=fuser), seed=seed)


@pytest.mark.parametrize("name", recordings())
def test_the_reference_preserves_the_program_even_where_glow_did_not(name):
    found = outcome_of("reference", f"recorded/{name}")
    assert found.verdict == "pass", found.detail


@pytest.mark.parametrize("number", [*range(30), 100, 181, 313, 391, 457])  # the last five trip torch's DCE or removal
def test_random_programs_conform(number):
    found = outcome_of("reference", f"random/{number}")
    assert found.verdict == "pass", found.detail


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
        ("slightly_off", "recorded/chain_all", "wrong-result", "results differ"),
        ("does_nothing", "recorded/chain_all", "declined", "left unfused"),
        ("does_nothing", "recorded/cat_fused", "declined", "aten::cat"),
        ("does_nothing", "recorded/chain_none", "pass", ""),
    ],
)
def test_a_broken_fuser_gets_its_verdict(monkeypatch, fuser, case, verdict, words):
    monkeypatch.syspath_prepend(HERE)
    found = outcome_of(f"broken_fusers:{fuser}", case)
    assert found.verdict == verdict, found.detail
    assert words in found.detail.splitlines()[0] if words else not found.detail


@pytest.mark.parametrize("case", ["recorded/chain_all", "random/17"])
def test_the_seed_changes_the_arguments_and_not_the_program(monkeypatch, case):
    monkeypatch.syspath_prepend(HERE)
    first, again, other = (outcome_of("broken_fusers:slightly_off", case, seed).detail for seed in (0, 0, 1))
    assert first == again != other
    assert first.partition("\n\n")[2] == other.partition("\n\n")[2] != ""
    assert outcome_of("reference", case, seed=1).verdict == "pass"


def test_through_the_harness_an_abort_is_a_crash_and_an_exception_a_lowering_error(tmp_path):
    command = [sys.executable, "-m", "pytest", "conformance", "--backend", "glow", "--results", str(tmp_path)]
    command += ["--case", "passes/glow_fuser/recorded/chain_split"]
    command += ["--glow-fuser", "broken_fusers:aborts", "--glow-fuser", "broken_fusers:raises"]
    path = os.pathsep.join([str(HERE), *sys.path])
    run = subprocess.run(
        command, cwd=HERE.parents[1], env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True
    )
    assert run.returncode == 1, run.stdout + run.stderr
    records = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert {record["implementation"]: record["verdict"] for record in records} == {
        "broken_fusers:aborts": "crash",
        "broken_fusers:raises": "lowering-error",
    }
