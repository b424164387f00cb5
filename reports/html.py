"""The report: one HTML file that needs nothing else."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from edge_cts.reports import summary
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run


def write_html(path: Path, run: Run, records: Sequence[Record]) -> None:
    loader = FileSystemLoader(Path(__file__).parent / "templates")
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template("report.html")
    ordered = sorted(records, key=lambda record: (record.variant, record.id))
    path.write_text(template.render(run=run, records=ordered, verdicts=Verdict, summary=summary), encoding="utf-8")
