"""The scoreboard claims a profile, or the end of a cause, only where the records show it."""

import pytest
from certificates import Claim
from results import FORMAT_1, a_record, call, store

from edge_cts.reports.scoreboard.board import scoreboard

VISION = {"profiles": ["vision@2"]}


def as_a_level(claim, folder, **fields):
    """The claim's records, as `run` would have stored them."""
    run = claim.run.model_dump(include={"backends", "targets"}) | {"profile_versions": ["vision@2"]}
    return store(folder, [*claim.records, a_record("other/case", "crash", backend="acme")], **run | fields)


def states(*folders):
    (entry,) = scoreboard(folders)
    return {(line.row.label, each.label): each.state for line in entry.lines for each in line.profiles}


def without_one(claim):
    claim.records.pop()
    return claim


def with_a_forbidden_allowance(claim):
    claim.info.allowances.append("anything")
    return claim


@pytest.mark.parametrize(
    ("claim", "run", "state"),
    [
        (Claim(**VISION), {}, "met"),
        (Claim(**VISION).change(["add/plain"], verdict="wrong-result", known_defect="old"), {}, "not met"),
        (Claim(**VISION).change(["add/plain"], verdict="declined"), {}, "not met"),
        (Claim(**VISION).change(["add/plain"], verdict="invalid"), {}, "not met"),
        (Claim(**VISION).change(["add/plain"], delegated=0), {}, "not met"),
        (with_a_forbidden_allowance(Claim(**VISION)), {}, "not met"),
        (without_one(Claim(**VISION)).change(["add/plain"], verdict="crash"), {}, "not met"),
        (without_one(Claim(**VISION)), {}, "not proven"),
        (Claim(**VISION).change(["add/plain"], cached=True), {}, "not proven"),
        (Claim(**VISION).change(["add/plain"], metrics={"bound_used": 2}), {}, "not proven"),
        (Claim(**VISION), {"seed": 1}, "not proven"),
    ],
)
def test_a_profile_is_met_as_for_certify(tmp_path, claim, run, state):
    assert states(as_a_level(claim, tmp_path / "run", **run)) == {("fp32", "vision@2"): state}


def test_a_run_that_does_not_say_how_its_cases_were_defined_meets_nothing(tmp_path):
    assert set(states(as_a_level(Claim(**VISION), tmp_path / "run", profile_versions=[])).values()) == {"not proven"}


def test_each_precision_of_a_certification_counts_alone_and_its_shards_only_together(tmp_path):
    claim = Claim(precisions=["fp32", "fp16"], profiles=["vision@1", "passes@2"])
    claim.change(["add/plain"], lambda record: record.precision == "fp16", verdict="crash")
    shards = [claim.write(tmp_path / "all" / str(n), (n, 2)) for n in (1, 2)]
    found = states(tmp_path / "all")
    assert found.pop(("fp16", "vision@1")) == "not met" and list(found.values()) == ["met"] * 3
    assert "met" not in states(shards[0]).values()


def test_a_certification_adds_its_profiles_to_a_level_and_no_case_twice(tmp_path):
    level = as_a_level(Claim(**VISION).change(None, cached=True), tmp_path / "level")
    certified = Claim(**VISION).write(tmp_path / "certified")
    assert states(certified, level) == {("fp32", "vision@2"): "met"}
    assert scoreboard([certified, level])[0].lines[0].row.passed == 102
    failing = as_a_level(Claim(**VISION).change(["add/plain"], verdict="crash"), tmp_path / "failing")
    assert states(certified, failing) == {("fp32", "vision@2"): "not met"}


def release(folder, version, verdicts, torch="2.13.0"):
    """`verdicts` has a verdict or a known defect for each id."""
    records = [
        a_record(id, what if what in ("pass", "declined", "invalid") else "crash", tags=[id.partition("/")[0]])
        for id, what in verdicts.items()
    ]
    for record in records:
        record.known_defect = verdicts[record.id] if record.verdict.failed else None
    backends = {"npu": {"precisions": ["fp32"], "versions": {"sdk": version}}}
    return store(folder / version, records, backends=backends, versions={"torch": torch})


def test_causes_come_and_go_by_their_cases(tmp_path):
    fates = {
        "a/1": ("fixed", "pass"),
        "a/2": ("fixed", "declined"),
        "b/1": ("pass", "broken"),
        "c/1": ("stays", "stays"),
        "d/1": ("old_name", "new_name"),
        "e/1": ("partly_run", "pass"),
        "e/2": ("partly_run", None),
        "f/1": (None, "newly_tested"),
        "g/1": ("unjudged", "invalid"),
        "opinfo/h/1": ("resampled", "pass"),
    }
    old = release(tmp_path, "1.9", {id: pair[0] for id, pair in fates.items() if pair[0]})
    new = release(tmp_path, "1.10", {id: pair[1] for id, pair in fates.items() if pair[1]}, torch="2.15.0")
    newer, older = scoreboard([new, old])
    assert (newer.release, older.changes) == ("sdk 1.10, torch 2.15.0", None)
    assert {what: {cause.key for cause in own} for what, own in newer.changes.by_heading.items()} == {
        "came": {"broken"},
        "went": {"fixed"},
        "could not be compared": {"old_name", "new_name", "partly_run", "newly_tested", "unjudged", "resampled"},
    }


def test_the_command_writes_a_page_or_markdown_and_refuses_the_rest(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    done = call(capsys, "report", "--scoreboard", FORMAT_1)
    assert done.status == 0 and "xnnpack, executorch 1.5.1" in done.out and (tmp_path / "scoreboard.html").exists()
    for _ in range(2):
        assert call(capsys, "report", "--scoreboard", FORMAT_1, "--output", "a.md").status == 0
    assert "| Core ATen | open causes | profiles met |" in (tmp_path / "a.md").read_text(encoding="utf-8")
    for arguments, why in ((["--format", "csv"], "html or markdown"), ([FORMAT_1], "both hold")):
        refused = call(capsys, "report", "--scoreboard", FORMAT_1, *arguments)
        assert refused.status == 2 and why in refused.err
