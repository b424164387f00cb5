"""The certificate's face, for a terminal and in its two pages."""

from collections.abc import Iterator
from datetime import UTC, date
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from edge_cts.reports.causes import Waived, Waivers
from edge_cts.reports.certification.certificate import FACE_FILE, Certificate
from edge_cts.reports.certification.outcome import Finding, Result
from edge_cts.reports.html import Notice, render_html
from edge_cts.reports.runs import REPORT_FILE
from edge_cts.reports.text import counted, printable

_SHOWN_FAILURES = 20


def heading(certificate: Certificate) -> str:
    marks = {
        "NOT AN EDGE-CTS PROFILE": [profile.label for profile in certificate.own_profiles],
        "NOT AN EDGE-CTS TARGET": certificate.own_targets,
        "EMULATED": list(certificate.emulation),
        "LIMITS": certificate.limits,
    }
    marked = "".join(f" ({mark}: {', '.join(names)})" for mark, names in marks.items() if names)
    return f"{certificate.manifest.product}, by {certificate.manifest.vendor}: {certificate.outcome}{marked}"


def result_line(result: Result) -> str:
    emulated = ", emulated" if result.emulated else ""
    own = ", the vendor's own profile," if result.profile.is_own else ""
    return (
        f"{result.profile.label}{own} on {result.target}{emulated} ({', '.join(result.precisions)}): {result.outcome}"
    )


def excuses(result: Result) -> str:
    ids = list(dict.fromkeys(record.id for record in result.excused))
    return f"Beyond the limits, and so not tried, though they must otherwise pass: {', '.join(ids)}." if ids else ""


def own_terms(result: Result) -> list[str]:
    """What a reviewer must know of a profile that is the vendor's own."""
    profile = result.profile
    if not profile.is_own:
        return []
    required = list(profile.requirements("", result.precisions))
    must_pass, own = sum(not each.may_decline for each in required), sum(bool(each.module) for each in required)
    rows = (each for each in profile.own_precisions if each.name in result.precisions)
    return [
        "The vendor chose these cases and terms, so this is no conformance to a profile of edge-cts.",
        f"Of its {counted(len(required), 'case')}, {must_pass} must pass, and the vendor wrote {own}.",
        *(f"The vendor's own precision: {', '.join(f'{key} {value}' for key, value in row if value)}." for row in rows),
    ]


def facts(certificate: Certificate) -> dict[str, str]:
    run, backend = certificate.run, certificate.manifest.backend
    options = ", ".join(f"{key}={value}" for key, value in run.backends[backend].options.items())
    versions = {"edge-cts": run.suite_version, **run.versions}
    return {
        "Backend": f"{backend} ({options})" if options else backend,
        "Declared limits": ", ".join(certificate.limits) or "none",
        "Run": f"started {run.started.astimezone(UTC):%Y-%m-%d}, issued {certificate.issued:%Y-%m-%d}",
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
        **{f"Target {name}": _target_text(certificate, name) for name in certificate.manifest.targets},
    }


def text_lines(certificate: Certificate, today: date) -> Iterator[str]:
    """Each is to be printed as one line of plain text."""
    yield heading(certificate)
    yield from (f"  {name}: {text}" for name, text in facts(certificate).items())
    for result in certificate.results:
        yield ""
        yield result_line(result)
        yield (
            f"  {result.passed} passed, {result.declined} declined as the profile permits, "
            f"{len(result.waived)} waived, {len(result.failed)} failed"
        )
        yield from (f"  {line}" for line in own_terms(result))
        if result.profile.is_own:
            yield f"  the vendor's summary: {result.profile.summary}"
            yield f"  digest: {result.profile.digest}"
        yield f"  allowances: {', '.join(result.allowances) or 'none'}"
        yield from (f"  {text}" for text in (*result.objections, result.note, excuses(result)) if text)
        yield from (f"  failed: {_finding_text(finding)}" for finding in result.failed[:_SHOWN_FAILURES])
        if len(result.failed) > _SHOWN_FAILURES:
            yield f"  and {len(result.failed) - _SHOWN_FAILURES} more, which the certificate's page lists"
        yield from (f"  waived by {finding.waivers[0]}: {_finding_text(finding)}" for finding in result.waived)
    yield from [""] if certificate.manifest.waiver else []
    for number, waiver in enumerate(certificate.manifest.waiver, 1):
        state = ["unused"] if number in certificate.unused_waivers else []
        state += [f"{'has since expired on' if waiver.expires < today else 'until'} {waiver.expires}"]
        yield f"Waiver {number} ({', '.join(state)}): {waiver.reason} {waiver.link}"


def pages(certificate: Certificate) -> dict[str, bytes]:
    """Made from its records: when it is issued, and again when it is extracted."""
    lines = list(map(result_line, certificate.results))
    lines += ["Below, a waived failure has its waiver, and still counts as one."] if certificate.manifest.waiver else []
    records = [*certificate.records, *certificate.latency]
    report = render_html(
        certificate.run, records, Notice(heading(certificate), lines, FACE_FILE, _waivers(certificate))
    )
    return {FACE_FILE: page(certificate).encode(), REPORT_FILE: report.encode()}


def page(certificate: Certificate) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    marked = {waived.number for waived in _waivers(certificate).values()}
    face = templates.get_template("face.html")
    return face.render(
        certificate=certificate, facts=facts(certificate), excuses=excuses, own_terms=own_terms, marked=marked
    )


def _waivers(certificate: Certificate) -> Waivers:
    """A check's one record counts on every target, and is waived only if it is so on all."""
    findings = [finding for result in certificate.results for finding in result.findings]
    unexcused = {finding.record.key for finding in findings if not finding.waivers}
    return {
        finding.record.key: Waived(finding.waivers[0], certificate.manifest.waiver[finding.waivers[0] - 1].reason)
        for finding in findings
        if finding.record.key not in unexcused
    }


def _target_text(certificate: Certificate, name: str) -> str:
    info = certificate.run.targets[name]
    emulation = f"EMULATED: {certificate.emulation[name]}" if name in certificate.emulation else ""
    own = f"the vendor's own: {info.provider or 'not described'}" if name in certificate.own_targets else ""
    return "; ".join(filter(None, (own, emulation, info.cpu, info.architecture, info.os))) or "not described"


def _finding_text(finding: Finding) -> str:
    record = finding.record
    where = " ".join(filter(None, (record.precision, record.implementation)))
    return f"{record.id} ({where}): {finding.verdict}: {finding.why[:160]}"
