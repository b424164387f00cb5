"""A certificate's two pages, made from its records: when it is issued, and again when it is extracted."""

from edge_cts.reports.certification import face
from edge_cts.reports.certification.certificate import FACE_FILE, Certificate
from edge_cts.reports.html import Notice, render_html
from edge_cts.reports.runs import REPORT_FILE


def pages(certificate: Certificate) -> dict[str, bytes]:
    lines = list(map(face.result_line, certificate.results))
    lines += ["Below, a failure that is waived still counts as one."] if certificate.manifest.waiver else []
    records = [*certificate.records, *certificate.latency]
    report = render_html(certificate.run, records, Notice(face.heading(certificate), lines))
    return {FACE_FILE: face.page(certificate).encode(), REPORT_FILE: report.encode()}
