"""Only the whole of one run becomes a certificate."""

import pytest
from certificates import Claim, invoke, members_of, waiver

from edge_cts.conformance.errors import UsageError
from edge_cts.reports.certification.issuing import CannotIssue


def test_shards_join_in_any_order(tmp_path):
    claim = Claim().change(["add/plain"], verdict="crash")
    certificate, packed = claim.issue(*(claim.write(tmp_path / str(n), (n, 3)) for n in (3, 1, 2)))
    assert [finding.record.id for finding in certificate.results[0].failed] == ["add/plain"]
    assert len(certificate.records) == len(claim.records) and members_of(packed)["run.log"].count(b"shard") == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda claim: claim.info.versions.update(acme="2"), 'acme is "1" in one and "2" in the other'),
        (lambda claim: claim.info.allowances.append("flush-subnormals"), "allowances is"),
        (lambda claim: claim.run.options.update(build={"adapter": "new"}), "build is"),
        (lambda claim: setattr(claim.run.targets["host"], "cpu", "6502"), "targets host cpu is"),
        (lambda claim: setattr(claim.run, "suite_version", "0.2.0"), "suite_version is"),
    ],
)
def test_shards_of_different_runs_do_not_join(tmp_path, change, message):
    claim, other = Claim(), Claim()
    change(other)
    with pytest.raises(CannotIssue, match=f"not shards of one run: .*{message}"):
        claim.issue(claim.write(tmp_path / "1", (1, 2)), other.write(tmp_path / "2", (2, 2)))


@pytest.mark.parametrize(
    ("shards", "message"),
    [([(1, 2)], "shard 2/2 is missing"), ([(1, 2), (1, 2)], "both shard 1/2"), ([(1, 2), (2, 3)], "number of shards")],
)
def test_each_shard_is_needed_once(tmp_path, shards, message):
    claim = Claim()
    with pytest.raises(CannotIssue, match=message):
        claim.issue(*(claim.write(tmp_path / str(n), shard) for n, shard in enumerate(shards)))


def test_an_interrupted_run_is_not_issued(tmp_path):
    with pytest.raises(CannotIssue, match="--resume"):
        Claim().issue(Claim().write(tmp_path, complete=False))


def test_an_ordinary_run_is_not_issued(tmp_path):
    run_file = Claim().write(tmp_path) / "run.json"
    run_file.write_text(run_file.read_text().replace('"certify"', '"level"'))
    with pytest.raises(CannotIssue, match="not written by edge-cts certify"):
        Claim().issue(tmp_path)


@pytest.mark.parametrize(
    "wider", [{"targets": ["host", "adb://1"]}, {"precisions": ["fp32", "fp16"]}, {"backend_options": {"soc": "B"}}]
)
def test_a_claim_cannot_grow_after_the_run(tmp_path, wider):
    with pytest.raises(CannotIssue, match=f"different claims: {next(iter(wider))}"):
        Claim(**wider).issue(Claim().write(tmp_path))


def test_waivers_can_be_added_after_the_run_and_no_file_is_overwritten(tmp_path):
    folder = Claim().change(["add/plain"], verdict="crash").write(tmp_path / "run")

    def certify(claim, name):
        (tmp_path / "manifest.toml").write_bytes(claim.content)
        return invoke("certify", tmp_path / "manifest.toml", "--from", folder, "--output", tmp_path / name).exit_code

    waived = Claim(waiver=[waiver("add/plain", verdict="crash")])
    assert (certify(Claim(), "first.zip"), certify(waived, "second.zip")) == (1, 0)
    first = (tmp_path / "first.zip").read_bytes()
    with pytest.raises(UsageError, match="exists"):
        certify(waived, "first.zip")
    assert (tmp_path / "first.zip").read_bytes() == first
