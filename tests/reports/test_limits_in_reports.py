"""A backend's declared limits stand on every report."""

import pytest
from results import a_record, call, store

from edge_cts.reports.next_steps import next_steps

BEYOND = a_record("relu/channels_last", "declined", beyond_limits=["contiguous"], delegated=None)
WRONG = a_record("relu/channels_last", "wrong-result")


def results(folder, *records, version="1", **declared):
    info = {"precisions": ["fp32"], "versions": {"npu": version}, **declared}
    return store(folder, [a_record(), *records], backends={"npu": info})


@pytest.mark.parametrize("lifted", [False, True])
@pytest.mark.parametrize("how", ["html", "markdown", "junit", "scoreboard html", "scoreboard markdown"])
def test_every_format_names_them(tmp_path, capsys, how, lifted):
    folder = results(tmp_path / "run", BEYOND, limits=["contiguous", "no-state"], limits_lifted=lifted)
    *board, format = how.split()
    call(capsys, "report", folder, *(f"--{each}" for each in board), "--format", format, "--output", tmp_path / "out")
    first_screen = (tmp_path / "out").read_text().partition("</header>")[0].replace("\\", "")
    assert "contiguous, no-state" + " (lifted for this run)" * lifted in first_screen
    assert ("lifted" in first_screen) == lifted


def test_a_limit_mends_no_cause_on_the_scoreboard(tmp_path, capsys):
    old, new = results(tmp_path / "old", WRONG), results(tmp_path / "new", BEYOND, version="2", limits=["contiguous"])
    done = call(capsys, "report", "--scoreboard", old, new, "--format", "markdown")
    assert "0 came, 0 went, 1 could not be compared" in done.out


def test_compare_says_that_they_changed_and_a_lost_pass_is_a_regression(tmp_path, capsys):
    old, new = results(tmp_path / "old", a_record(BEYOND.id)), results(tmp_path / "new", BEYOND, limits=["contiguous"])
    done = call(capsys, "compare", old, new)
    assert done.status == 1 and "declared limits of npu: none -> contiguous" in done.out
    assert "declared limits" not in call(capsys, "compare", new, new).out


def test_runs_with_other_limits_are_not_merged(tmp_path, capsys):
    heeded = results(tmp_path / "heeded", limits=["contiguous"])
    lifted = store(
        tmp_path / "lifted",
        [WRONG],
        backends={"npu": {"precisions": [], "limits": ["contiguous"], "limits_lifted": True}},
    )
    done = call(capsys, "report", heeded, lifted, "--format", "markdown")
    assert done.status == 2 and "limits is contiguous in one and contiguous (lifted for this run)" in done.err


def test_the_next_steps_keep_the_limits_lifted():
    failure = a_record(verdict="crash", command="edge-cts check m.py --backend npu --lift-limits --threads 2 --seed 3")
    diagnose, reduce = (step.command for step in next_steps(failure))
    assert "--lift-limits" in diagnose and "--backend npu --seed 3 --lift-limits --output" in reduce
