"""The report as JUnit XML: a test suite for each setup, and a test case for each record."""

from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.summary import alerts, is_emulated
from edge_cts.reports.text import printable

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(run: Run, records: Sequence[Record]) -> str:
    """An incomplete run gets an error of its own, since CI would take the missing cases for none."""
    cases: dict[str, list[Element]] = defaultdict(list)
    limits: dict[str, str] = {}
    for record in records:
        suite = printable(str(record.setup)) + (" (emulated)" if is_emulated(run, record) else "")
        cases[suite].append(_case(record, suite))
        if (info := run.backends.get(record.backend)) and info.limits:
            limits[suite] = printable(info.limits_text)
    if not run.complete:
        cases["edge-cts"].append(_note("the run is complete", "error", " ".join(alerts(run))))
    for what, why in run.not_run.items():
        cases["edge-cts"].append(_note(what, "skipped", f"not run: {why}"))
    totals = _counts([case for own in cases.values() for case in own])
    del totals["skipped"]  # JUnit's schema has it only on a suite
    root = Element("testsuites", {"name": "edge-cts"} | totals)
    for name, own in sorted(cases.items()):
        about = {"name": name, "timestamp": f"{run.started:%Y-%m-%dT%H:%M:%S}", "time": "0"}
        element = SubElement(root, "testsuite", about | _counts(own))
        if name in limits:
            SubElement(SubElement(element, "properties"), "property", name="declared limits", value=limits[name])
        element.extend(own)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(record: Record, suite: str) -> Element:
    # CI systems tell tests apart by class and name.
    threads = f" [{record.threads} threads]" if record.key[-1] else ""
    case = Element("testcase", classname=f"{suite}.{record.kind}", name=printable(record.id) + threads, time="0")
    message = printable(f"{record.verdict}: {record.headline}")
    if record.verdict.failed:
        known = f"known defect {printable(record.known_defect)}: " if record.known_defect else ""
        culprit = f"\nCulprit: {record.culprit_text}" if record.culprit else ""
        failure = SubElement(case, "failure", type=record.verdict.value, message=known + message)
        failure.text = printable(record.explanation + culprit)
    elif record.verdict is not Verdict.PASS:
        SubElement(case, "skipped", message=message)
    return case


def _note(name: str, tag: str, message: str) -> Element:
    case = Element("testcase", classname="edge-cts", name=printable(name), time="0")
    SubElement(case, tag, message=printable(message))
    return case


def _counts(cases: Sequence[Element]) -> dict[str, str]:
    tags = [case[0].tag for case in cases if len(case)]
    return {"tests": str(len(cases))} | {name: str(tags.count(tag)) for name, tag in _COUNTED.items()}
