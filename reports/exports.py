"""The records for other programs: CSV for spreadsheets, and one JSON document."""

import csv
import io
from collections.abc import Sequence

from pydantic_core import to_json

from edge_cts.reports.answers import answers
from edge_cts.reports.causes import cause_of, worst_element
from edge_cts.reports.operators import topic_of
from edge_cts.reports.records import Record
from edge_cts.reports.runs import FORMAT_VERSION, Run
from edge_cts.reports.summary import caveats, is_emulated
from edge_cts.reports.text import clipped, printable

_COLUMNS = (
    *("id", "kind", "backend", "precision", "target", "implementation", "backend_options", "verdict", "emulated"),
    *("run_complete", "subject", "delegated", "blame", "known_defect", "culprit", "cause", "worst_element", "detail"),
    *("ops", "tags", "command", "confirmed"),
)
_OF_AN_ANSWER = "backend", "outcome", "headline", "reason", "limits", "quantized", "models", "scope"
_CELL_LENGTH = 32_000  # Excel's limit is 32,767


def render_csv(run: Run, records: Sequence[Record]) -> str:
    """A row for each record, and a column for each metric that any of them has."""
    metrics = sorted({name for record in records for name in record.metrics})
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_inert, [*_COLUMNS, *metrics]))
    for record in records:
        fields = vars(record) | {
            "backend_options": " ".join(map("=".join, record.setup.options)),
            "emulated": is_emulated(run, record),
            "run_complete": run.complete,
            "subject": topic_of(record).name,
            "cause": cause_of(record)[1] if record.verdict.failed else "",
            "worst_element": worst_element(record),
            "confirmed": record.confirmation.confirmed if record.confirmation else None,
            "detail": record.headline,
            "ops": " ".join(record.ops),
            "tags": " ".join(record.tags),
        }
        writer.writerow([*(_inert(fields[name]) for name in _COLUMNS), *map(record.metrics.get, metrics)])
    return text.getvalue()


def render_json(run: Run, records: Sequence[Record]) -> str:
    verdicts = [
        {name: getattr(answer, name) for name in _OF_AN_ANSWER}
        | {"counts": [{"part": row.part, "setup": str(row.setup), "verdicts": row.counts} for row in answer.rows]}
        for answer in answers(run, records)
    ]
    document = {"format_version": FORMAT_VERSION, "answers": verdicts, "caveats": caveats(run), "run": run}
    return to_json(document | {"records": records}, inf_nan_mode="null").decode() + "\n"


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, even in quotes."""
    if not isinstance(cell, str):
        return cell
    text = printable(clipped(cell, _CELL_LENGTH))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
