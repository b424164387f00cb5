"""A limit stands on the certificate, counts only where the profile permits it, and excuses only what that lists."""

import json

import pytest
from certificates import Claim, invoke, members_of, waiver

from edge_cts.reports.certification import archive
from edge_cts.reports.certification.issuing import CannotIssue
from edge_cts.reports.certification.profile import load_profile, released

CHANNELS_LAST = ["conv2d/form_channels_last", "block/inverted_residual-channels_last"]


def limited(*limits, beyond=(), profile="vision@2", **keys):
    claim = Claim(profiles=[profile], **keys)
    claim.info.limits = list(limits)
    return claim.change(beyond, verdict="declined", beyond_limits=list(limits[:1]), delegated=None)


def issued(claim, folder):
    certificate, packed = claim.issue(claim.write(folder / "run"))
    (folder / "out.zip").write_bytes(packed)
    return certificate, members_of(packed)


def test_a_permitted_limit_and_what_it_excuses_stand_on_the_face(tmp_path):
    _, members = issued(limited("contiguous", "no-state", beyond=CHANNELS_LAST), tmp_path)
    shown = invoke("verify", tmp_path / "out.zip").output
    assert shown.startswith("Rocket 1, by Acme: conformant (LIMITS: contiguous, no-state)\n")
    header, _, rest = members["certificate.html"].decode().partition("</header>")
    assert "contiguous, no-state" in header
    assert all(f"must otherwise pass: {', '.join(CHANNELS_LAST)}." in each for each in (shown, rest))
    assert json.loads(members["certificate.json"])["limits"] == ["contiguous", "no-state"]


@pytest.mark.parametrize(
    ("profile", "limit"),
    [("vision@1", "no-state"), ("dynamic-shapes", "static-shapes"), ("transformer", "no-state"), ("vision", "later")],
)
def test_a_limit_that_is_not_permitted_is_not_conformant_though_all_passed(tmp_path, profile, limit):
    assert issued(limited(limit, profile=profile), tmp_path)[0].outcome == "not conformant"
    assert f"does not permit the limit {limit}" in invoke("verify", tmp_path / "out.zip").output


@pytest.mark.parametrize(("limit", "id"), [("contiguous", "conv2d/plain"), ("no-state", CHANNELS_LAST[0])])
def test_a_limit_excuses_only_the_cases_that_the_profile_lists_for_it(tmp_path, limit, id):
    (result,) = issued(limited(limit, beyond=[id]), tmp_path)[0].results
    assert [finding.record.id for finding in result.failed] == [id]


def test_a_listed_case_that_is_declined_for_another_reason_is_not_excused(tmp_path):
    claim = limited("contiguous").change(CHANNELS_LAST, verdict="declined")
    assert issued(claim, tmp_path)[0].outcome == "not conformant"


def test_cases_beyond_a_limit_make_no_room_for_waivers(tmp_path):
    must, may = (list(group.cases) for group in load_profile("vision@2").groups)
    claim = limited("contiguous", beyond=may[:5], waiver=[waiver(*must[:10])]).change(must[:10], verdict="wrong-result")
    assert "10 of the 97 cases at fp32 are waived" in issued(claim, tmp_path)[0].results[0].objections[0]


def test_a_limit_cannot_be_struck_from_a_certificate(tmp_path):
    _, members = issued(limited("contiguous", beyond=CHANNELS_LAST), tmp_path)
    for name in ("run.json", "certificate.json"):
        members[name] = members[name].replace(b'"contiguous"', b"")
    (tmp_path / "out.zip").write_bytes(archive.pack(members))
    done = invoke("verify", tmp_path / "out.zip")
    assert done.exit_code == 1 and "beyond a limit that the backend does not declare" in done.output


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"beyond_limits": ["no-state"]}, "not declined"), ({"lifted_limits": ["no-state"]}, "lift")],
)
def test_records_that_contradict_the_limits_give_no_certificate(tmp_path, fields, message):
    with pytest.raises(CannotIssue, match=message):
        issued(limited("no-state").change(["relu/plain"], **fields), tmp_path)


@pytest.mark.parametrize("label", released())
def test_no_profile_lets_its_limits_excuse_more_than_an_eighth_of_what_must_pass(label):
    profile = load_profile(label)
    for precision in profile.allowances:
        must_pass = [each for each in profile.requirements("", [precision]) if not each.may_decline]
        assert 8 * sum(bool(each.excused_by) for each in must_pass) <= len(must_pass)
