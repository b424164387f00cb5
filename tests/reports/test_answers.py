"""The first screen says yes only when the run shows it."""

import pytest
from results import a_record, a_run, call, store

from edge_cts.reports.answers import answers
from edge_cts.reports.merging import merge_results

GOOD = [a_record(), a_record("add/plain")]
STANDARD = {"level": "standard"}


def answer(records, **fields):
    (only,) = answers(a_run(**fields), records)
    return only


def test_a_whole_clean_run_is_a_yes_that_names_what_was_declined():
    assert (answer(GOOD).outcome, answer(GOOD).headline, answer(GOOD).limits) == ("yes", "Yes", [])
    partly = answer([*GOOD, a_record("sin/plain", "declined"), a_record("cos/plain", "declined")])
    assert partly.headline == "Yes, for what it takes" and "declined 2 (50%)" in partly.reason


@pytest.mark.parametrize(
    ("records", "run", "limit"),
    [
        (GOOD, {"complete": False}, "incomplete"),
        (GOOD, {"options": {"level": "smoke"}}, "smoke level only"),
        (GOOD, {"options": STANDARD | {"keyword": "relu"}}, "-k relu"),
        (GOOD, {"options": STANDARD | {"case": ["relu/plain"]}}, "--case"),
        (GOOD, {"options": STANDARD | {"narrowed": ["--deselect x"]}}, "--deselect x"),
        (GOOD, {"options": STANDARD | {"shard": "1/4"}}, "shard 1/4"),
        (GOOD, {"options": {"fuzz_minutes": 5}}, "random graphs"),
        (GOOD, {"options": {"profiles": ["vision"]}}, "profiles vision"),
        (GOOD, {"options": {}}, "not a run of the standard level"),
        (GOOD, {"targets": {"host": {"emulated": True}}}, "emulated"),
        ([a_record(emulated=True)], {}, "emulated"),
        ([a_record(verdict="declined")], {}, "every case was declined"),
        ([*GOOD, a_record(verdict="declined", precision="int8")], {}, "every case was declined (int8)"),
        ([a_record(verdict="invalid")], {}, "no case passed"),
        ([*GOOD, a_record("sin/plain", "invalid")], {}, "1 case could not be judged"),
        ([a_record("passes/npu/Fuse/a", kind="pass"), a_record(kind="latency")], {}, "no conformance case"),
        ([], {"backends": {"npu": {"precisions": ["fp32"]}}}, "no conformance case"),
    ],
)
def test_a_limited_run_is_not_proven_and_says_why(records, run, limit):
    limited = answer(records, **run)
    assert (limited.outcome, limited.headline) == ("unproven", "Not proven")
    assert limit in "; ".join(limited.limits)


@pytest.mark.parametrize(
    "fields", [{}, {"known_defect": "old"}, {"kind": "latency"}, {"kind": "pass", "implementation": "reference"}]
)
def test_any_failure_is_a_no(fields):
    assert answer([*GOOD, a_record("sin/plain", "wrong-result", **fields)]).outcome == "no"


def test_checked_models_speak_only_for_themselves():
    options = {"models": ["a.pt2", "b.pt2"]}
    assert answer(GOOD, options=options).headline == "Yes, for these models"
    assert answer([*GOOD, a_record("b", "declined")], options=options).outcome == "unproven"
    assert answer([a_record(emulated=True)], options=options).outcome == "unproven"


def test_merged_runs_keep_their_own_scope(tmp_path):
    whole = store(tmp_path / "whole", GOOD)
    smoke = store(tmp_path / "smoke", [a_record(precision="fp16")], options={"level": "smoke"})
    model = store(tmp_path / "model", [a_record("mine", tags=["model"])], options={"models": ["mine.pt2"]})
    for folders in ([whole, smoke], [smoke, whole]):
        assert answers(*merge_results(folders))[0].limits == ["smoke level only (fp16)"]
    assert answers(*merge_results([model, whole]))[0].headline == "Yes"


def test_shards_are_a_yes_only_together(tmp_path):
    shards = [store(tmp_path / str(n), [GOOD[n - 1]], options=STANDARD | {"shard": f"{n}/2"}) for n in (1, 2)]
    assert answers(*merge_results(shards))[0].outcome == "yes"
    assert answers(*merge_results(shards[:1]))[0].outcome == "unproven"


def test_options_that_differ_get_rows_of_their_own():
    rows = answer([a_record(backend_options={"soc": soc}) for soc in "AB"]).rows
    assert [row.label for row in rows] == ["fp32 soc=A", "fp32 soc=B"]


@pytest.mark.parametrize(("bits", "headline"), [(None, "Yes"), (5, "Faithful, accuracy unknown")])
def test_an_adapters_own_precision_is_reported_by_its_row(tmp_path, capsys, bits, headline):
    record = a_record("mine", precision="own", own_precision={"name": "own", "weight_bits": bits}, tags=["model"])
    report = call(capsys, "report", store(tmp_path / "run", [record]), "--format", "markdown").out
    assert f"npu: {headline}\n" in report and "| own | 1 |" in report
