"""A comparison as plain text, Markdown or JSON."""

import json
from collections.abc import Iterator

from edge_cts.reports.comparison import Change, Comparison, Finding
from edge_cts.reports.markdown import code, escaped, fitted
from edge_cts.reports.status import not_proven
from edge_cts.reports.text import clipped, counted, printable

_SHOWN = 20
_NAMES_ITS_CASE = (Finding.SLOWER, Finding.INCONCLUSIVE)


def as_text(comparison: Comparison, everything: bool = False) -> str:
    blocks = ["\n".join(comparison.notes)]
    for heading, lines, rest in _sections(comparison, everything):
        blocks.append("\n  ".join([heading, *lines, *([f"and {rest:,} more; --all lists them"] if rest else [])]))
    return printable("\n\n".join(filter(None, [*blocks, _conclusion(comparison), why_unproven(comparison)]))) + "\n"


def as_markdown(comparison: Comparison, everything: bool = False) -> str:
    blocks = ["# edge-cts: what changed", f"**{_conclusion(comparison)}**"]
    blocks += [f"**{escaped(why)}**"] if (why := why_unproven(comparison)) else []
    blocks += ["\n".join(f"- {escaped(note)}" for note in comparison.notes)] if comparison.notes else []
    for heading, lines, rest in _sections(comparison, everything):
        items = [*map(code, lines), *([f"and {rest:,} more"] if rest else [])]
        blocks += [f"## {heading}", "\n".join(f"- {item}" for item in items)]
    return fitted(blocks)


def as_json(comparison: Comparison) -> str:
    changes = [
        {
            "finding": finding.name.lower().replace("_", "-"),
            "regression": finding.regression,
            **change.record.model_dump(include={"id", "kind", "backend", "precision", "target", "implementation"}),
            "backend_options": change.record.backend_options,
            "old": change.old and change.old.verdict,
            "new": change.new and change.new.verdict,
            "description": change.description,
            "command": change.record.command,
        }
        for finding, own in comparison.changes.items()
        for change in own
    ]
    totals = {name: getattr(comparison, name) for name in ("regressions", "shared", "still_failing", "notes", "gaps")}
    return json.dumps(totals | {"changes": changes}, indent=1) + "\n"


def why_unproven(comparison: Comparison) -> str:
    return not_proven(comparison.gaps) if comparison.gaps and not comparison.regressions else ""


def _sections(comparison: Comparison, everything: bool) -> Iterator[tuple[str, list[str], int]]:
    """A heading, its lines, and how many are left out."""
    for finding, changes in comparison.changes.items():
        shown = changes if everything else changes[:_SHOWN]
        heading = f"{finding.heading} ({len(changes):,}{', regression' if finding.regression else ''})"
        yield heading, [_line(change) for change in shown], len(changes) - len(shown)


def _line(change: Change) -> str:
    if change.finding in _NAMES_ITS_CASE:
        return change.description
    threads = f", threads: {count:g}" if (count := change.record.key[-1]) else ""
    return f"{change.record.id} on {change.record.setup}{threads}: {clipped(change.description, 200)}"


def _conclusion(comparison: Comparison) -> str:
    verdict = counted(comparison.regressions, "regression") if comparison.regressions else "No regression"
    if noisy := comparison.changes.get(Finding.INCONCLUSIVE):
        verdict += f" found, with {counted(len(noisy), 'timing')} too noisy to judge"
    shared, failing = counted(comparison.shared, "case"), comparison.still_failing
    return f"{verdict}. Both runs hold {shared}, of which {failing:,} failed in both."
