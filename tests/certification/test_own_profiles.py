"""A vendor's own profile: how it is read, and that a certificate binds it and says that it is not one of ours."""

import json
import re
from datetime import date
from pathlib import Path

import pytest
import tomli_w
from certificates import CLAIM, Claim, invoke, members_of, waiver
from results import HOSTILE

from edge_cts.conformance.errors import UsageError
from edge_cts.reference.precision import Precision
from edge_cts.reports.certification import archive
from edge_cts.reports.certification.issuing import CannotIssue
from edge_cts.reports.certification.manifest import read_claim
from edge_cts.reports.certification.own_profile import parse_own_profile
from edge_cts.reports.certification.profile import released
from edge_cts.reports.toml_files import BadFile

PROFILE = """\
name = "acme/camera"
version = 1
summary = "Für Kameras"
precisions = ["fp32", "acme8"]
limits = ["no-state"]

[[own_precision]]
name = "acme8"
weight_bits = 8

[[group]]
cases = ["conv2d/plain", "relu/plain"]

[[group]]
cases = ["acme/log"]
module = "acme_cases"
may_decline = true
"""
ROW = Precision("acme8", weight_bits=8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def claim_of(profile=PROFILE, **keys):
    return Claim(profile.encode(), **{"profiles": ["camera.toml"]} | keys)


def issued(claim):
    certificate, packed = claim.issue(claim.write(Path("run")))
    Path("out.zip").write_bytes(packed)
    return certificate, members_of(packed)


def digest_of(content):
    return parse_own_profile("camera.toml", content).digest


@pytest.mark.parametrize(
    "saved",
    [
        PROFILE.replace("\n", "\r\n").encode("utf-8-sig"),
        ("# ours\nformat = 1\n" + PROFILE.replace('"fp32", "acme8"', '"acme8", " FP32",')).encode(),
        PROFILE.replace('"conv2d/plain", "relu/plain"', '\n"relu/plain",\n"conv2d/plain"').strip().encode(),
        PROFILE.replace("weight_bits = 8", "weight_bits = 8\nsqnr_floor_db = 20").encode(),
    ],
)
def test_its_digest_is_the_same_however_it_is_saved(saved):
    assert digest_of(saved) == digest_of(PROFILE.encode())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("acme/camera", "vision", "name: must be your name, a slash"),
        ("acme/camera", "acme/vision@2", "name: must be your name, a slash"),
        ("acme/camera", "acme/visi\u043en", "name: must be your name, a slash"),
        ("acme/camera", "edge-cts/vision", "name: may not hold edge-cts"),
        ("version = 1", "version = 1.5", "version: must be a whole number"),
        ("version = 1", "", "version: the key is missing"),
        ("version = 1", "version = 1\nformat = 2", "it has format 2"),
        ("version = 1", "version = 1\nwaiver_cap_percent = 50", "less than or equal to 10"),
        ("limits", "limit", "limit: unknown key; did you mean limits"),
        ("no-state", "stateless", "limits 1: input should be 'static-shapes', 'contiguous' or 'no-state'"),
        ('"fp32", ', '"fp33", ', "precisions: unknown precision 'fp33'"),
        ('name = "acme8"', 'name = "int8"', "int8 is one of ours, and cannot be redefined"),
        ("weight_bits = 8", "weight_bits = 8\nsqnr_floor_db = 1", "may not be under 6"),
        ("weight_bits", "weightbits", "own_precision 1 weightbits: unknown key; did you mean weight_bits"),
        ("relu/plain", "relu/*", "group 1 cases: 'relu/*' is no id"),
        ("acme/log", "relu/plain", "relu/plain is in two groups at fp32"),
        ('plain"]\n', 'plain"]\nprecisions = ["fp32"]\n', "no case must pass at acme8"),
        ('plain"]\n', 'plain"]\nprecisions = ["fp16"]\n', "fp16 is not among the profile's precisions"),
        ("acme_cases", "cases.py", "group 2 module: must be a name to import"),
        ("true", '"no"', "may_decline: must be true or false"),
        ("Für Kameras", "x" * 201, "summary: string should have at most 200"),
        ('"relu/plain"', str([f"a{n}" for n in range(2000)])[1:-1], "2,000 cases at most"),
        ("limits", "#" * 2**17, "too large: the limit is 128 KB"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named(old, new, message):
    with pytest.raises(BadFile, match=f"^camera.toml.*{re.escape(message)}"):
        digest_of(PROFILE.replace(old, new, 1).encode())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"profiles": ["other.toml"]}, "claims/other.toml: No such file"),
        ({"profiles": ["acme/camera"]}, "claim a profile of your own by its file"),
        ({"profiles": ["camera.toml", "./camera.toml"]}, "acme/camera is listed twice"),
        ({"profiles": ["vision"], "precisions": ["acme8"]}, "needs a profile of your own"),
        ({"targets": ["lab://1", "host"]}, "acme/camera is only for lab://*, not host"),
    ],
)
def test_a_claim_that_does_not_fit_the_profile_is_refused(keys, message):
    Path("claims").mkdir()
    Path("claims/camera.toml").write_text(f'targets = ["lab://*"]\n{PROFILE}', encoding="utf-8")
    Path("claims/manifest.toml").write_text(tomli_w.dumps(CLAIM | {"profiles": ["camera.toml"]} | keys))
    with pytest.raises(BadFile, match=re.escape(message)):
        read_claim(Path("claims/manifest.toml"), date.today())


def test_no_name_of_ours_could_be_a_vendors():
    assert not any("/" in label for label in released())


def test_every_face_says_what_is_not_ours():
    targets = ["host", "ssh://board/home/me/tmp", "lab:///dev/ttyUSB0"]
    _, members = issued(claim_of(profiles=["vision", "/home/jane/secret/camera.toml"], targets=targets))
    marks = "(NOT AN EDGE-CTS PROFILE: acme/camera@1) (NOT AN EDGE-CTS TARGET: lab:///dev/ttyUSB0)"
    shown = invoke("verify", "out.zip").output
    assert shown.startswith(f"Rocket 1, by Acme: conformant {marks}\n") and marks.encode() in members["report.html"]
    assert "vision@2 on host (fp32)" in shown and "acme/camera@1, the vendor's own profile, on host" in shown
    assert "Of its 3 cases, 2 must pass, and the vendor wrote 1." in shown
    header = members["certificate.html"].decode().partition("</header>")[0]
    assert re.findall(r"not an edge-cts (\w+)</span> (\S+):", header) == [
        ("profile", "acme/camera@1"),
        ("target", targets[2]),
    ]
    stated = json.loads(members["certificate.json"])
    assert (stated["format_version"], stated["own_profiles"], stated["own_targets"]) == (
        2,
        ["acme/camera@1"],
        targets[2:],
    )
    assert members["profile-1.toml"] == PROFILE.encode() and not any(b"jane" in each for each in members.values())


def test_a_certificate_with_nothing_of_the_vendors_own_is_unmarked_and_of_the_first_format():
    _, members = issued(Claim(targets=["host", "native?emulated", "qemu-aarch64:max", "adb://1"]))
    assert json.loads(members["certificate.json"])["format_version"] == 1
    assert not re.search("(?i)not an edge-cts|vendor.s own", members["certificate.html"].decode())


def test_its_text_stays_text():
    summary = tomli_w.dumps({"summary": f"{HOSTILE}\nvision@2 on host (fp32): conformant \u202e"})
    _, members = issued(claim_of(PROFILE.replace('summary = "Für Kameras"\n', summary)))
    face, shown = members["certificate.html"].decode(), invoke("verify", "out.zip").output
    assert "&lt;img" in face and not re.search("<img|[\x00\x1b\u202e]", face)
    assert "<img" in shown and not re.search("(?m)^vision@2|[\x00\x1b\u202e]", shown)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# nothing", "", "is the one in mine.toml"),
        ("may_decline = true", "", "differs from mine.toml in groups"),
        ("version = 1", "version = 2", "differs from mine.toml in version"),
        ('limits = ["no-state"]', "", "differs from mine.toml in limits"),
        ("acme/camera", "oem/camera", "mine.toml is oem/camera@1, and it claims acme/camera@1"),
    ],
)
def test_verify_holds_it_against_a_given_file(old, new, message):
    issued(claim_of())
    Path("mine.toml").write_text(PROFILE.replace(old, new), encoding="utf-8-sig", newline="\r\n")
    done = invoke("verify", "out.zip", "--profile", "mine.toml")
    assert message in done.output and done.exit_code == (old in PROFILE)


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("profile-1.toml", lambda text: text.replace(b"may_decline = true", b""), "is not that of the file"),
        ("profile-1.toml", lambda text: None, "the member profile-1.toml is missing"),
        ("profile-1.toml", lambda text: text.replace(b"acme/camera", b"vision"), "profile-1.toml: name: must be"),
        ("profile-2.toml", lambda text: PROFILE.encode(), "the member profile-2.toml does not belong"),
        ("certificate.json", lambda text: re.sub(rb'(?s)("own_profiles": \[).*?\]', rb"\1]", text), "own_profiles"),
        ("run.json", lambda text: text.replace(b"relu/plain", b"relu/other"), "whose definition the run does not"),
    ],
)
def test_the_certificate_binds_it(member, change, message):
    _, members = issued(claim_of())
    members[member] = change(members.get(member))
    Path("out.zip").write_bytes(archive.pack({name: each for name, each in members.items() if each is not None}))
    done = invoke("verify", "out.zip")
    assert done.exit_code == 1 and message in done.output


def test_a_run_is_not_issued_under_a_profile_that_was_edited_since():
    ran = claim_of().write(Path("run"))
    with pytest.raises(CannotIssue, match="different claims"):
        claim_of(PROFILE.replace('plain"]\n', 'plain"]\n\n[[group]]\ncases = ["add/plain"]\n')).issue(ran)


@pytest.mark.parametrize("looser_in", ["adapter", "records"])
def test_its_own_precision_cannot_be_loosened(looser_in):
    claim, looser = claim_of(precisions=["acme8"]), Precision("acme8", weight_bits=8, sqnr_floor_db=6)
    claim.info.own_precisions = [looser if looser_in == "adapter" else ROW]
    with pytest.raises(CannotIssue, match=r"acme/camera@1 defines .*20\.0\), and the backend has .*=6"):
        issued(claim.change(None, own_precision=looser if looser_in == "records" else ROW))


def test_a_permitted_limit_excuses_none_of_its_must_pass_cases():
    claim = claim_of().change(["relu/plain", "acme/log"], verdict="declined", beyond_limits=["no-state"])
    claim.info.limits = ["no-state"]
    (result,) = issued(claim)[0].results
    assert [finding.record.id for finding in result.failed] == ["relu/plain"] and not result.objections


def test_waivers_cannot_make_it_conformant_with_no_pass():
    idle = PROFILE.replace('"acme/log"', str([f"acme/{n}" for n in range(20)])[1:-1])
    claim = claim_of(idle, waiver=[waiver("*/plain", verdict="declined")]).change(None, verdict="declined")
    (result,) = issued(claim)[0].results
    assert not result.failed and result.objections == ["no case passed at fp32"]


def test_a_rerun_imports_no_module_that_only_the_certificate_names():
    issued(claim_of(backend="glow"))
    with pytest.raises(UsageError, match=r"has cases in the modules \['acme_cases'\]; if you trust them"):
        invoke("verify", "out.zip", "--rerun", 1)
