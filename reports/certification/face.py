"""The certificate's face, for a terminal and in its two pages."""

from collections.abc import Iterator
from datetime import UTC, date
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from edge_cts.reports.certification.certificate import FACE_FILE, Certificate
from edge_cts.reports.certification.outcome import Finding, Result
from edge_cts.reports.html import Notice, render_html
from edge_cts.reports.runs import REPORT_FILE

_SHOWN_FAILURES = 20


def heading(certificate: Certificate) -> str:
    emulated = f" (EMULATED: {', '.join(certificate.emulation)})" if certificate.emulation else ""
    return f"{certificate.manifest.product}, by {certificate.manifest.vendor}: {certificate.outcome}{emulated}"


def result_line(result: Result) -> str:
    emulated = ", emulated" if result.emulated else ""
    return f"{result.profile.label} on {result.target}{emulated} ({', '.join(result.precisions)}): {result.outcome}"


def facts(certificate: Certificate) -> dict[str, str]:
    run, backend = certificate.run, certificate.manifest.backend
    options = ", ".join(f"{key}={value}" for key, value in run.backends[backend].options.items())
    versions = {"edge-cts": run.suite_version, **run.versions}
    return {
        "Backend": f"{backend} ({options})" if options else backend,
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
        yield f"  allowances: {', '.join(result.allowances) or 'none'}"
        yield from (f"  {text}" for text in (*result.objections, result.note) if text)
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
    lines += ["Below, a failure that is waived still counts as one."] if certificate.manifest.waiver else []
    records = [*certificate.records, *certificate.latency]
    report = render_html(certificate.run, records, Notice(heading(certificate), lines))
    return {FACE_FILE: page(certificate).encode(), REPORT_FILE: report.encode()}


def page(certificate: Certificate) -> str:
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("face.html").render(certificate=certificate, facts=facts(certificate))


def _target_text(certificate: Certificate, name: str) -> str:
    info = certificate.run.targets[name]
    emulation = f"EMULATED: {certificate.emulation[name]}" if name in certificate.emulation else ""
    return "; ".join(filter(None, (emulation, info.cpu, info.architecture, info.os))) or "not described"


def _finding_text(finding: Finding) -> str:
    record = finding.record
    where = " ".join(filter(None, (record.precision, record.implementation)))
    return f"{record.id} ({where}): {finding.verdict}: {finding.why[:160]}"
