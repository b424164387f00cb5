"""`verify` accepts what `certify` wrote, and names the cause of anything else."""

import json
import subprocess
from datetime import date
from pathlib import Path

import pytest
from certificates import Claim, invoke, members_of, waiver

import tools
from edge_cts.conformance.errors import UsageError
from edge_cts.reports.certification import archive
from edge_cts.reports.certification.verification import verify

FROZEN = Path(__file__).parent / "format-1.zip"


@pytest.fixture(scope="module")
def claim():
    return Claim(waiver=[waiver("relu/plain")]).change(["relu/plain"], verdict="wrong-result")


@pytest.fixture(scope="module")
def packed(claim, tmp_path_factory):
    return claim.issue(claim.write(tmp_path_factory.mktemp("run")))[1]


@pytest.fixture
def check(tmp_path):
    def check(content, *options):
        (tmp_path / "certificate.zip").write_bytes(content)
        return invoke("verify", tmp_path / "certificate.zip", *options)

    return check


@pytest.fixture
def keys(tmp_path):
    tools.require("ssh-keygen")
    for name in ("vendor", "other"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    return tmp_path


def edited(packed, name, change):
    """With new checksums, as someone would who knows the format."""
    members = members_of(packed)
    content = change(members[name])
    assert content != members[name]
    return archive.pack(members | {name: content})


def test_a_sound_file_exits_0_whatever_its_outcome(check, packed, tmp_path):
    failing = Claim().change(["add/plain"], verdict="crash")
    for content, outcome in (
        (packed, "conformant with waivers"),
        (failing.issue(failing.write(tmp_path / "run"))[1], "not conformant"),
    ):
        done = check(content)
        assert done.exit_code == 0 and f"vision@1 on host (fp32): {outcome}\n" in done.output
        assert "not signed" in done.output and "not checked by --rerun" in done.output.splitlines()[-1]


def test_a_change_to_any_byte_shows(packed):
    """Every byte of the zip's own headers at either end, and a sample of those between."""
    for position in {*range(80), *range(0, len(packed), 211), *range(len(packed) - 700, len(packed))}:
        changed = bytearray(packed)
        changed[position] ^= 1 << position % 8
        with pytest.raises(archive.Unsound):
            verify(archive.unpack(bytes(changed)))


@pytest.mark.parametrize("change", [lambda c: c[:-100], lambda c: c + b"\n", lambda c: b"", lambda c: b"text"])
def test_a_file_that_is_cut_short_or_something_else_is_unsound(check, packed, change):
    assert check(change(packed)).exit_code == 1


def first_line(content):
    return content.partition(b"\n")[0] + b"\n"


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        ("results.jsonl", lambda c: c.removeprefix(first_line(c)), "missing case: conv2d/plain (fp32 host)"),
        ("results.jsonl", lambda c: c + first_line(c), "duplicated case: conv2d/plain"),
        ("results.jsonl", lambda c: c + first_line(c).replace(b"/plain", b"/easy"), "foreign case: conv2d/easy"),
        ("results.jsonl", lambda c: c.replace(b'"acme"', b'"xnnpack"', 1), "foreign case: conv2d/plain (xnnpack"),
        ("results.jsonl", lambda c: c.replace(b'"execution"', b'"latency"', 1), "foreign case: conv2d/plain"),
        ("results.jsonl", lambda c: c.replace(b'options":{}', b'options":{"a":"b"}', 1), "foreign case"),
        ("results.jsonl", lambda c: c.replace(b'"pass"', b'"crash"', 1), "by its records it is not conformant"),
        ("results.jsonl", lambda c: c.replace(b'"pass"', b'"fine"', 1), "results.jsonl, line 1 is damaged: verdict"),
        ("results.jsonl", lambda c: c.replace(b'"cached":false', b'"cached":true', 1), "from the cache: conv2d/plain"),
        ("results.jsonl", lambda c: c.replace(b'cs":{}', b'cs":{"bound_used":1e999}', 1), "damaged: metrics bound_u"),
        ("results.jsonl", lambda c: c + b"\n" * 20_000, "the limit is 20,000 records"),
        ("results.jsonl", lambda c: c + b"[]," * 500_000, "the limit is 1,000,000 values"),
        ("results.jsonl", lambda c: c + b" " * 300_000, "the limit is 256 KB for a record"),
        ("results.jsonl", lambda c: c + b" " * 2**24, "results.jsonl is too large: the limit is 16 MB"),
        ("run.json", lambda c: c + b" " * 2**18, "run.json is too large: the limit is 256 KB"),
        ("run.json", lambda c: c.replace(b'ces": []', b'ces": ["%s"]' % (b"a" * 300)), "a list of allowances"),
        ("manifest.toml", lambda c: c + b"#" * 2**18, "manifest.toml is too large: the limit is 256 KB"),
        ("manifest.toml", lambda c: c + b"a." * 50_000 + b"a = 1", "unknown key a.a."),
        ("certificate.json", lambda c: c.replace(b'"issued": "2', b'"issued": "3'), "in the future"),
        ("run.json", lambda c: c.replace(b'"started": "2', b'"started": "3'), "in the future"),
        ("manifest.toml", lambda c: c.replace(b'"host",', b'"host", "adb://1",'), "missing case"),
        ("manifest.toml", lambda c: c.replace(b'"fp32",', b'"fp32", "fp16",'), "missing case: conv2d/plain (fp16"),
        ("manifest.toml", lambda c: c.replace(b'"fp32",', b'"fp32", "int8",'), "no profile that is claimed covers"),
        ("manifest.toml", lambda c: c.replace(b"vision@1", b"vision@99"), "unknown profile 'vision@99'"),
        ("manifest.toml", lambda c: c.replace(b"2999", b"2020"), "waiver 1 (relu/plain) expired on 2020-01-01"),
        ("certificate.json", lambda c: c.replace(b'"vision@1": "', b'"vision@1": "0'), "unknown profile: the digest"),
        ("certificate.json", lambda c: c.replace(b" with waivers", b""), "it is conformant with waivers"),
        ("certificate.json", lambda c: c.replace(b"Acme", b"Apex"), "vendor does not agree"),
        ("run.json", lambda c: c.replace(b'"seed": 0', b'"seed": 1'), "needs the seed 0"),
        ("run.json", lambda c: c.replace(b'"complete": true', b'"complete": false'), "incomplete"),
    ],
)
def test_new_checksums_do_not_hide_a_change(check, packed, member, change, cause):
    done = check(edited(packed, member, change))
    assert done.exit_code == 1 and cause in done.output


def test_a_waiver_is_held_to_the_day_of_the_run_and_not_to_today(check, packed):
    members = members_of(packed)
    members["manifest.toml"] = members["manifest.toml"].replace(b"2999-01-01", b"2020-02-02")
    members["run.json"] = json.dumps(json.loads(members["run.json"]) | {"started": "2020-02-01T00:00:00Z"}).encode()
    for issued, status in (("2020-02-02T23:59:00Z", 0), ("2020-02-02T23:59:00-01:00", 1)):
        members["certificate.json"] = json.dumps(json.loads(members["certificate.json"]) | {"issued": issued}).encode()
        done = check(archive.pack(members))
        assert done.exit_code == status and f"expired on {date(2020, 2, 2)}" in done.output


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"run.log": b"all is well"}, "the member run.log was changed"),
        ({"notes.txt": b""}, "the member notes.txt was added"),
        ({"latency.jsonl": None}, "the member latency.jsonl is missing"),
        ({"../outside": b""}, "does not have a plain file name"),
    ],
)
def test_a_member_that_differs_is_named_and_nothing_is_extracted(check, packed, tmp_path, change, cause):
    members = {name: data for name, data in (archive.unpack(packed).members | change).items() if data is not None}
    done = check(archive.zipped(members), "--extract", tmp_path / "out")
    assert done.exit_code == 1 and cause in done.output
    assert [path.name for path in tmp_path.iterdir()] == ["certificate.zip"]


def test_extracting_overwrites_nothing(check, packed, tmp_path):
    assert check(packed, "--extract", tmp_path / "out").exit_code == 0
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == archive.unpack(packed).members
    with pytest.raises(UsageError, match="not empty"):
        check(packed, "--extract", tmp_path / "out")


def test_the_pages_are_made_anew_from_the_records(check, tmp_path):
    failing = Claim().change(["add/plain"], verdict="crash")
    members = members_of(failing.issue(failing.write(tmp_path / "run"))[1])
    pages = {name: members[name] for name in ("certificate.html", "report.html")}
    assert all(b"not conformant" in page for page in pages.values())
    flattering = {name: page.replace(b"not conformant", b"conformant") for name, page in pages.items()}
    done = check(archive.pack(members | flattering), "--extract", tmp_path / "out")
    assert done.exit_code == 0 and "not checked by --rerun" in done.output.splitlines()[-1]
    assert {name: (tmp_path / "out" / name).read_bytes() for name in pages} == pages


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"metrics": {"bound_used": 1.0, "sqnr_db": 20.0}}, None),
        ({"metrics": {"sqnr_db": 6.5}, "tags": ["model"]}, None),
        ({"metrics": {"bound_used": 1.01}}, "bound_used is 1.01"),
        ({"metrics": {"bound_used": -3}}, "bound_used is -3"),
        ({"metrics": {"sqnr_db": 19.0}}, "sqnr_db is 19, and the floor is 20"),
        ({"metrics": {"sqnr_db": 5.5}, "tags": ["model"]}, "sqnr_db is 5.5, and the floor is 6"),
        ({"delegated": 7}, "delegated is 7"),
        ({"blame": "backend"}, "it has a blame"),
    ],
)
def test_a_pass_is_held_to_its_own_metrics(check, tmp_path, fields, cause):
    claim = Claim(profiles=["quantized"], precisions=["int8"])
    packed = claim.issue(claim.write(tmp_path / "run"))[1]

    def change(content):
        return json.dumps(json.loads(first_line(content)) | fields).encode() + b"\n" + content.partition(b"\n")[2]

    done = check(edited(packed, "results.jsonl", change))
    assert done.exit_code == bool(cause) and (cause or "is sound") in done.output
