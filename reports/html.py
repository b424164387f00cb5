"""The report: one HTML file that needs nothing else."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from edge_cts.reports import own_files, summary
from edge_cts.reports.answers import answers
from edge_cts.reports.causes import group_failures
from edge_cts.reports.operators import topic_of
from edge_cts.reports.page_data import page_data
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.shipping import choices
from edge_cts.reports.text import printable

__all__ = ["Notice", "render_html", "write_html"]

_TEMPLATES = Path(__file__).parent / "templates"
_SCRIPTS = ("elements.js", "records.js", "tables.js", "failures.js", "plots.js", "page.js")


@dataclass(frozen=True)
class Notice:
    """Plain text for the top of the first screen, such as a certificate's outcome."""

    title: str
    lines: Sequence[str] = ()


def render_html(run: Run, records: Sequence[Record], notice: Notice | None = None) -> str:
    templates = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = "".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    causes = group_failures(run, records)
    return templates.get_template("report.html").render(
        run=run,
        notice=notice,
        summary=summary,
        answers=answers(run, records),
        choices=choices(run, records),
        accuracy=summary.accuracy_rows(records),
        scope=summary.scope_notes(records),
        causes=causes,
        wrong_operators=_wrong_operators(records),
        environment=_environment(run),
        data=page_data(run, records, causes),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def write_html(path: Path, run: Run, records: Sequence[Record], notice: Notice | None = None) -> None:
    own_files.write_own(path, own_files.HTML, render_html(run, records, notice).encode(errors="replace"))


def _wrong_operators(records: Sequence[Record]) -> dict[str, list[str]]:
    """By backend, the operators and models that it gets silently wrong, most often first."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        if record.verdict is Verdict.WRONG_RESULT and (topic := topic_of(record)).group in ("operator", "model"):
            counts[record.backend][topic.name] += 1
    return {backend: [name for name, _ in own.most_common()] for backend, own in counts.items()}


def _environment(run: Run) -> dict[str, str]:
    facts = {"Versions": _listed(run.versions), "Machine": _listed(run.machine)}
    facts |= {f"Target {name}": _listed(target.model_dump()) for name, target in run.targets.items()}
    merged = [options for own in run.merged_options.values() for options in own]
    asked = dict.fromkeys(map(_listed, merged if len(merged) > 1 else [run.options]))
    return facts | {f"Options {number}" if len(asked) > 1 else "Options": text for number, text in enumerate(asked, 1)}


def _listed(facts: Mapping[str, object]) -> str:
    return "; ".join(
        f"{name} {', '.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in facts.items()
        if value
    )
