"""`edge-cts compare`: what is a regression, and what is only news."""

import json

import pytest
from results import FORMAT_1, HOSTILE, a_record, call, store

from edge_cts.reports.records import BASELINE

STEADY = a_record("steady/plain")


@pytest.fixture
def compare(tmp_path, capsys):
    def compare(old, new, *options, **new_run):
        folders = store(tmp_path / "old", [STEADY, *old]), store(tmp_path / "new", [STEADY, *new], **new_run)
        result = call(capsys, "compare", *folders, "--format", "json", *options)
        return [change["finding"] for change in json.loads(result.out)["changes"]], result.status

    return compare


@pytest.mark.parametrize(
    ("old", "new", "findings", "status"),
    [
        ("pass", "pass", [], 0),
        ("crash", "crash", [], 0),
        ("pass", "wrong-result", ["new-failure"], 1),
        ("declined", "lowering-error", ["new-failure"], 1),
        ("invalid", "crash", ["new-failure"], 1),
        ("pass", "declined", ["newly-declined"], 1),
        ("run-error", "wrong-result", ["now-silent"], 1),
        ("wrong-result", "run-error", ["fails-differently"], 0),
        ("wrong-result", "pass", ["fixed"], 0),
        ("wrong-result", "declined", ["fixed-by-declining"], 0),
        ("wrong-result", "invalid", ["unjudged"], 0),
        ("declined", "pass", ["newly-delegated"], 0),
    ],
)
def test_verdicts(compare, old, new, findings, status):
    assert compare([a_record(verdict=old)], [a_record(verdict=new)]) == (findings, status)


def test_a_known_defect_does_not_excuse_a_case_that_passed(compare):
    assert compare([a_record()], [a_record(verdict="crash", known_defect="old")]) == (["new-failure"], 1)


@pytest.mark.parametrize(
    ("metric", "old", "new", "options", "expected"),
    [
        ("bound_used", 0.2, 0.9, (), (["less-accurate"], 1)),
        ("bound_used", 0, 0.5, (), (["less-accurate"], 1)),
        ("bound_used", 0.9, 0.2, (), (["more-accurate"], 0)),
        ("bound_used", 0.2, 0.3, (), ([], 0)),
        ("bound_used", 0.001, 0.02, (), ([], 0)),
        ("bound_used", 0.2, 0.9, ("--drift", "inf"), ([], 0)),
        ("sqnr_db", 40, 30, (), (["less-accurate"], 1)),
        ("sqnr_db", 40, 37, (), ([], 0)),
        ("instructions", 1000, 1500, (), (["slower"], 1)),
        ("latency_ms", 1, 2, (), (["inconclusive"], 3)),
    ],
)
def test_measurements(compare, metric, old, new, options, expected):
    assert compare([a_record(metrics={metric: old})], [a_record(metrics={metric: new})], *options) == expected


def test_errors_on_other_data_are_not_drift(compare):
    old, new = ([a_record(metrics={"bound_used": used})] for used in (0.2, 0.9))
    assert compare(old, new, seed=1) == ([], 0)


def test_a_model_that_passes_with_less_delegated_has_fallen_back(compare):
    old, new = ([a_record("net", tags=["model"], delegated=share)] for share in (1.0, 0.4))
    assert compare(old, new) == (["less-delegated"], 1)


@pytest.mark.parametrize(
    ("new_run", "expected"),
    [({}, (["removed"], 0)), ({"complete": False}, (["lost"], 1)), ({"not_run": {"dsp": "no SDK"}}, (["lost"], 1))],
)
def test_a_missing_failure_is_never_a_fix(compare, new_run, expected):
    assert compare([a_record(verdict="crash", backend="dsp")], [], **new_run) == expected


def test_an_added_case_is_a_regression_only_if_its_failure_is_new(compare):
    added = [a_record("a/1"), a_record("b/1", "crash", known_defect="old"), a_record("c/1", "crash")]
    assert compare([], added) == (["new-failure", "added", "added"], 1)


def test_benchmarks_are_matched_by_their_threads(compare):
    timed = [a_record(kind="latency", metrics={"threads": n, "instructions": 1000 * n}) for n in (1, 4)]
    assert compare(timed, timed[::-1]) == ([], 0)


def on_a_busy_machine(ms, id="latency/layer", **fields):
    """With the fields, and the words, that release 0.1.0 stores."""
    blocks = {"ms": [ms + n / 1000 for n in range(20)], "control_ms": [1] * 20, "control": "a", "inflated": [0] * 20}
    noise = "it waited for a core 50% of the time"
    return a_record(id, kind="latency", metrics={"latency_ms": ms, "noisy": 1}, blocks=blocks, noise=noise, **fields)


@pytest.mark.parametrize("form", ["text", "markdown", "json"])
@pytest.mark.parametrize(("verdict", "status"), [("pass", 3), ("crash", 1)])
def test_too_noisy_never_reads_as_no_slowdown(tmp_path, capsys, form, verdict, status):
    old = store(tmp_path / "old", [a_record(), on_a_busy_machine(1)])
    new = store(tmp_path / "new", [a_record(verdict=verdict), on_a_busy_machine(1.07)])
    result = call(capsys, "compare", old, new, "--format", form)
    assert result.status == status
    assert "too noisy to judge: OLD and NEW waited for a core. Measure again on an idle machine" in result.out
    assert "1 timing too noisy to judge" in result.out and "No regression." not in result.out
    assert (result.out + result.err).splitlines()[-1].startswith("Not proven: 1 timing") == (status == 3)


def test_a_gross_slowdown_is_a_regression_on_a_busy_machine_too(compare):
    old, new = ([on_a_busy_machine(1, "latency/same"), on_a_busy_machine(ms)] for ms in (1, 2))
    assert compare(old, new) == (["slower", "inconclusive"], 1)


def test_a_noisy_baseline_is_only_listed(compare):
    baseline = [on_a_busy_machine(1, tags=[BASELINE])]
    assert compare(baseline, baseline) == (["inconclusive"], 0)


@pytest.mark.parametrize(("count", "status"), [(100, 0), (200, 1)])
def test_without_latencies_counts_are_still_compared(tmp_path, capsys, count, status):
    old = store(tmp_path / "old", [on_a_busy_machine(1), a_record(metrics={"instructions": 100})])
    new = store(tmp_path / "new", [on_a_busy_machine(1), a_record(metrics={"instructions": count})])
    result = call(capsys, "compare", old, new, "--no-latency")
    assert result.status == status and "latencies are not compared" in result.out


def test_runs_with_nothing_in_common_are_refused(tmp_path, capsys):
    result = call(capsys, "compare", FORMAT_1, store(tmp_path / "new", [STEADY]))
    assert result.status == 2 and "share no case" in result.err and "npu fp32 host" in result.err


def test_the_text_names_versions_and_cases_and_reads_a_folder_of_shards(tmp_path, capsys):
    ids = [f"op/{n:02}" for n in range(30)]
    old = store(tmp_path / "old", [a_record(each) for each in ids], versions={"executorch": "1.5.1"})
    for index in (1, 2):
        records = [a_record(each, "declined", detail=HOSTILE) for each in ids[index - 1 :: 2]]
        store(tmp_path / "new" / str(index), records, versions={"executorch": "1.6.0"}, options={"shard": f"{index}/2"})
    text = call(capsys, "compare", old, tmp_path / "new").out
    assert "executorch 1.5.1 -> 1.6.0" in text and "op/19 on npu fp32 host: pass -> declined" in text
    assert "and 10 more" in text and "30 regressions" in text and "\x1b" not in text
    assert "- `` op/29 on" in call(capsys, "compare", old, tmp_path / "new", "--all", "--format", "markdown").out


@pytest.mark.parametrize(
    ("torch", "new", "expected"),
    [
        ("2.13.0", {"verdict": "declined"}, "newly-declined"),
        ("2.15.0", {"verdict": "declined"}, "resampled"),
        ("2.15.0", {"verdict": "crash", "known_defect": "old"}, "new-failure"),
        ("2.15.0", {"verdict": "crash"}, "new-failure"),
    ],
)
def test_an_opinfo_id_is_another_case_on_another_torch(tmp_path, capsys, torch, new, expected):
    old = store(tmp_path / "old", [STEADY, a_record(tags=["opinfo"])], versions={"torch": "2.13.0+cpu"})
    new = store(tmp_path / "new", [STEADY, a_record(tags=["opinfo"], **new)], versions={"torch": torch})
    result = call(capsys, "compare", old, new, "--format", "json")
    assert [change["finding"] for change in json.loads(result.out)["changes"]] == [expected]
    assert result.status == (expected != "resampled")


def test_benchmarks_that_differ_only_in_threads_are_told_apart(tmp_path, capsys):
    def timed(verdict):
        return [a_record(kind="latency", verdict=verdict, metrics={"threads": count}) for count in (1, 4)]

    text = call(capsys, "compare", store(tmp_path / "old", timed("pass")), store(tmp_path / "new", timed("crash"))).out
    assert "threads: 1: pass -> crash" in text and "threads: 4: pass -> crash" in text
