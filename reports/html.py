"""The report: one HTML file that needs nothing else."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from edge_cts.reports import own_files, summary
from edge_cts.reports.answers import answers
from edge_cts.reports.causes import Waivers, group_failures
from edge_cts.reports.models import model_records
from edge_cts.reports.page_data import page_data
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run
from edge_cts.reports.shipping import choices
from edge_cts.reports.text import printable
from edge_cts.reports.timings import CONFIDENCE

__all__ = ["Notice", "render_html", "template", "write_html"]

_TEMPLATES = Path(__file__).parent / "templates"
_SCRIPTS = ("elements", "folding", "records", "tables", "failures", "plots", "timings", "models", "moving", "page")


@dataclass(frozen=True)
class Notice:
    """What a certificate adds to its report. The title and lines are plain text for the top of the first screen."""

    title: str
    lines: Sequence[str] = ()
    face: str = ""  # the file beside the report, with an anchor `waiver-N` for each waiver
    waivers: Waivers = field(default_factory=dict)


def template(name: str) -> Template:
    templates = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template(name)


def render_html(run: Run, records: Sequence[Record], notice: Notice | None = None) -> str:
    script = "".join((_TEMPLATES / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    face, waivers = (notice.face, notice.waivers) if notice else ("", {})
    causes, models = group_failures(run, records, waivers), model_records(run, records)
    return template("report.html").render(
        run=run,
        notice=notice,
        summary=summary,
        answers=answers(run, records, waivers),
        choices=choices(run, records),
        only_models=0 < len(models) == len(records),
        scope=summary.scope_notes(records),
        causes=causes,
        confidence=f"{CONFIDENCE:.0%}",
        environment=_environment(run),
        data=page_data(run, records, causes, models, waivers) | {"face": face},
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def write_html(path: Path, run: Run, records: Sequence[Record], notice: Notice | None = None) -> None:
    own_files.write_own(path, own_files.HTML, render_html(run, records, notice).encode(errors="replace"))


def _environment(run: Run) -> dict[str, str]:
    machine = {**run.machine, "workers": list(run.machine.get("workers", ()))}
    facts = {"Versions": _listed(run.versions), "Machine": _listed(machine)}
    facts |= {
        f"Target {name}": _listed(info.model_dump(exclude={"isa_features"})) for name, info in run.targets.items()
    }
    merged = [options for own in run.merged_options.values() for options in own]
    asked = dict.fromkeys(map(_listed, merged if len(merged) > 1 else [run.options]))
    return facts | {f"Options {number}" if len(asked) > 1 else "Options": text for number, text in enumerate(asked, 1)}


def _listed(facts: Mapping[str, object]) -> str:
    return "; ".join(
        f"{name} {', '.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in facts.items()
        if value
    )
