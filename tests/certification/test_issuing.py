"""Only the whole of one run becomes a certificate."""

import json

import pytest
from certificates import Claim, invoke, members_of, waiver

from edge_cts.conformance.errors import UsageError
from edge_cts.reports.certification.archive import unpack
from edge_cts.reports.certification.issuing import CannotIssue, log_path
from edge_cts.reports.certification.verification import verify
from edge_cts.reports.certification.withholding import public_record
from edge_cts.reports.records import Record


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
    run_file.write_text(json.dumps(json.loads(run_file.read_text()) | {"options": {"level": "standard"}}))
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


def test_a_name_alone_means_the_version_that_was_run(tmp_path):
    folder = Claim(profiles=["vision@1"]).write(tmp_path)
    certificate, _ = Claim(profiles=["vision"], backend="ACME").issue(folder)
    assert [profile.label for profile in certificate.profiles] == ["vision@1"]
    with pytest.raises(CannotIssue, match="different claims"):
        Claim(profiles=["vision@2"]).issue(folder)


@pytest.mark.parametrize(
    ("said", "public"),
    [
        ("cannot open /home/jane/sdk/a.so: gone", "cannot open <path>: gone"),
        ("No such file: '/srv/Jane Doe/my notes'", "No such file: '<path>'"),
        ("at /Users/Jane Doe/My Work/a.cpp:12", "at <path>:12"),
        ("cc -I/srv/jane ~/a.c file:///srv/jane [/srv/jane/a.cpp:3]", "cc -I<path> <path> <path> [<path>:3]"),
        ("3/4 of conv2d/plain, a / b, on ssh://board/ and https://example.com/1", None),
        ("it fell\nDelegated: add.\nOutput:\n  call 1 of secret\n  Traceback", "it fell\nDelegated: add."),
    ],
)
def test_paths_and_what_the_backend_printed_are_withheld(tmp_path, said, public):
    command = "edge-cts run --case add/plain --runner '/srv/Jane Doe/my runner'"
    claim = Claim().change(["add/plain"], verdict="crash", detail=said, command=command)
    claim.info.emulation_note = "with /srv/jane/emulator"
    log_path(claim.write(tmp_path), claim.run).write_text("add/plain: crash\n    secret\n")
    packed = claim.issue(tmp_path)[1]
    certificate = verify(unpack(packed))
    record = certificate.results[0].failed[0].record
    assert (record.detail, record.command) == (public or said, "edge-cts run --case add/plain --runner '<path>'")
    assert certificate.run.backends["acme"].emulation_note == "with <path>"
    assert members_of(packed)["run.log"] == b"add/plain: crash\n"


def test_a_failure_tells_no_more_of_paths_and_native_output_than_its_detail():
    detail = "RuntimeError: error 0x1 in /srv/vault/a.bin\nOutput:\n  [secret_kernel.cpp:7] a secret reason"
    record = Record(id="a", kind="execution", backend="npu", verdict="run-error", detail=detail)
    assert record.failure.logged == "a secret reason"
    public = public_record(record, {}).model_dump_json()
    assert "error 0x1" in public and "secret" not in public and "vault" not in public
