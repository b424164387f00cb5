"""No honest mistake earns `conformant`."""

from datetime import UTC, date, datetime

import pytest
from certificates import Claim, waiver

from edge_cts.reports.certification import face
from edge_cts.reports.certification.certificate import Certificate
from edge_cts.reports.certification.profile import load_profile, released

GOOD, WAIVED, BAD = "conformant", "conformant with waivers", "not conformant"


def judged(claim):
    return Certificate(claim.manifest, claim.profiles, claim.run, claim.records, datetime.now(UTC))


def outcomes(claim):
    return [result.outcome for result in judged(claim).results]


def text(claim):
    return "\n".join(face.text_lines(judged(claim), date(2027, 1, 1)))


@pytest.mark.parametrize(
    ("case", "verdict", "outcome"),
    [
        ("conv2d/plain", "pass", GOOD),
        ("conv2d/plain", "declined", BAD),
        ("conv2d/plain", "crash", BAD),
        ("group_norm/plain", "declined", GOOD),
        ("group_norm/plain", "wrong-result", BAD),
        ("group_norm/plain", "invalid", BAD),
    ],
)
def test_one_case_decides(case, verdict, outcome):
    assert outcomes(Claim().change([case], verdict=verdict)) == [outcome]


@pytest.mark.parametrize("label", released())
def test_declining_everything_is_not_conformant_even_if_it_is_waived(label):
    for precision in load_profile(label).allowances:
        claim = Claim(profiles=[label], precisions=[precision], waiver=[waiver("*", verdict="declined")])
        assert outcomes(claim) == [GOOD]
        assert outcomes(claim.change(None, verdict="declined", delegated=0)) == [BAD]


@pytest.mark.parametrize(
    ("delegates", "share", "outcome"),
    [(False, 0, BAD), (False, 0.5, BAD), (False, 1, GOOD), (True, None, BAD), (True, 0.5, GOOD)],
)
def test_a_pass_counts_only_for_work_that_was_delegated(delegates, share, outcome):
    claim = Claim().change(None, delegated=share)
    claim.info.delegates = delegates
    assert outcomes(claim) == [outcome]


def test_a_known_defect_excuses_nothing():
    assert outcomes(Claim().change(["relu/plain"], verdict="crash", known_defect="old_news")) == [BAD]


@pytest.mark.parametrize("declarer", ["backend", "target"])
@pytest.mark.parametrize(("precision", "expected"), [("fp32", [GOOD, GOOD]), ("fp16", [GOOD, BAD])])
def test_a_profile_fixes_the_allowances(declarer, precision, expected):
    claim = Claim(profiles=["vision@1", "transformer@1"], precisions=[precision])
    (claim.info if declarer == "backend" else claim.run.targets["host"]).allowances = ["fp16-accumulation"]
    assert outcomes(claim) == expected
    assert "allowances: fp16-accumulation" in text(claim)


def test_an_allowance_of_a_later_release_is_not_permitted():
    claim = Claim()
    claim.info.allowances = ["round-to-zero"]
    assert outcomes(claim) == [BAD] and "does not permit the allowance round-to-zero" in text(claim)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({}, [WAIVED, WAIVED]),
        ({"verdict": "crash"}, [BAD, BAD]),
        ({"precisions": ["fp16"]}, [BAD, BAD]),
        ({"targets": ["ssh://*"]}, [BAD, WAIVED]),
    ],
)
def test_a_waiver_excuses_only_what_it_names(terms, expected):
    claim = Claim(targets=["host", "ssh://board"], waiver=[waiver("relu/pl*", **terms)])
    assert outcomes(claim.change(["relu/plain"], verdict="wrong-result")) == expected


def test_waived_failures_and_unused_waivers_show():
    claim = Claim(waiver=[waiver("relu/plain"), waiver("add/*", expires=date(2026, 12, 31))])
    shown = text(claim.change(["relu/plain"], verdict="wrong-result", detail="3 of 9 differ"))
    assert "waived by 1: relu/plain (fp32): wrong-result: 3 of 9 differ" in shown
    assert "Waiver 1 (until" in shown and "Waiver 2 (unused, has since expired" in shown


@pytest.mark.parametrize(("count", "outcome"), [(8, WAIVED), (9, BAD)])
def test_the_cap_holds_at_each_precision(count, outcome):
    """vision@1 has 88 cases at each."""
    claim = Claim(precisions=["fp32", "fp16"], waiver=[waiver("*")])
    ids = [record.id for record in claim.records[:count]]
    assert outcomes(claim.change(ids, lambda record: record.precision == "fp16", verdict="wrong-result")) == [outcome]


def test_each_target_has_its_own_outcome_and_the_worst_heads_the_face():
    claim = Claim(targets=["host", "qemu-aarch64:cortex-a53"])
    claim.run.targets["qemu-aarch64:cortex-a53"].emulated = True
    claim.change(["add/plain"], lambda record: record.target != "host", verdict="timeout")
    assert outcomes(claim) == [GOOD, BAD]
    assert text(claim).startswith("Rocket 1, by Acme: not conformant (EMULATED: qemu-aarch64:cortex-a53)\n")
    assert ">emulated</span> qemu-aarch64:cortex-a53" in face.page(judged(claim))


def test_an_emulated_backend_is_marked_on_a_real_host():
    claim = Claim().change(None, emulated=True)
    claim.info.emulation_note = "a simulator"
    assert "(EMULATED: host)" in text(claim) and "EMULATED: a simulator" in text(claim)


def test_passes_are_checked_once_for_all_targets_where_the_suite_can_see_them():
    claim = Claim(backend="xnnpack", profiles=["passes@1"], targets=["host", "adb://1"], precisions=["fp16"])
    checks = [record for record in claim.records if record.implementation]
    assert len(checks) == 40 and all("/xnnpack/" in record.id for record in checks)
    assert outcomes(claim) == [GOOD, GOOD] and "results alone" not in text(claim)
    assert outcomes(claim.change([checks[0].id], verdict="wrong-result")) == [BAD, BAD]


def test_another_backend_is_not_credited_with_those_passes():
    claim = Claim(profiles=["passes@1"])
    assert not any(record.implementation for record in claim.records)
    assert "judged by their results alone" in text(claim)
