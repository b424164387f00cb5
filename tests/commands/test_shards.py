"""A user's own cases, split over shards, merge into the whole run."""

import pytest
from commands import edge_cts, records_in

from edge_cts.reports.merging import merge_results
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run, UnreadableResults, read_results
from edge_cts.reports.writing import ResultsWriter

OWN_CASES = """
import torch
from edge_cts.conformance.operands import X, case

CASES = [case(f"mine/length_{n}", torch.relu, X(n)) for n in range(1, 9)]
"""


def test_shards_hold_each_case_once(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CASES)
    for index in (1, 2):
        selection = "--backend", "interpreting:Interpreting", "--cases", "mine", "-k", "mine/"
        assert edge_cts(tmp_path, "run", *selection, "--shard", f"{index}/2", "--results", index).returncode == 0
    assert sorted([*records_in(tmp_path / "1"), *records_in(tmp_path / "2")]) == [
        f"mine/length_{n}" for n in range(1, 9)
    ]
    whole, half = edge_cts(tmp_path, "report", "1", "2"), edge_cts(tmp_path, "report", "1", "--output", "half.html")
    assert whole.returncode == 0 and "incomplete" not in whole.stdout
    assert "mine/length_8" in (tmp_path / "report.html").read_text()
    assert "incomplete" in half.stdout and "shard 2/2" in half.stdout


def stored(folder, case_id, seed=0):
    writer = ResultsWriter(folder, Run(suite_version="1", started="2026-01-01T00:00:00Z", seed=seed))
    writer.append(Record(id=case_id, kind="execution", backend="b", verdict="pass"))
    writer.close(complete=True)
    return folder


def test_unlike_or_overlapping_runs_are_not_merged(tmp_path):
    with pytest.raises(UnreadableResults, match="both hold a"):
        merge_results([stored(tmp_path / "1", "a"), stored(tmp_path / "2", "a")])
    with pytest.raises(UnreadableResults, match="seed is 0 in one and 1"):
        merge_results([tmp_path / "1", stored(tmp_path / "3", "b", seed=1)])


def test_a_cut_off_last_line_makes_the_run_incomplete_and_a_damaged_one_is_named(tmp_path):
    with (stored(tmp_path, "a") / "results.jsonl").open("a") as file:
        file.write('{"id": "b", "ki')
        file.flush()
        run, records = read_results(tmp_path)
        assert (run.complete, len(records)) == (False, 1)
        file.write("\n")
    with pytest.raises(UnreadableResults, match="line 2"):
        read_results(tmp_path)


def test_an_earlier_run_in_the_folder_is_kept(tmp_path):
    stored(stored(tmp_path, "first"), "second")
    (previous,) = (tmp_path / "previous").iterdir()
    assert (list(records_in(previous)), list(records_in(tmp_path))) == (["first"], ["second"])
