"""Writes docs/generated/defects.md from the known-defect data: python tools/defects_page.py"""

from collections import Counter, defaultdict
from pathlib import Path

from edge_cts.backends.registry import OPTIONAL_BACKENDS
from edge_cts.conformance.known_defects.culprits import StoredCulprit, stored_culprits
from edge_cts.conformance.known_defects.expectations import KnownDefect, shipped_defects

PAGE = Path(__file__).parent.parent / "docs" / "generated" / "defects.md"
_INTRODUCTION = """\
# Known defects of the shipped backends

Generated from `conformance/known_defects/` by `python tools/defects_page.py`. The causes are model-labelled: failures
are grouped by their symptom and by reading the backend's source. All were seen
on x86-64, those of QNN on the HTP emulator for SM8650. "Both" versions are executorch 1.5.1 with torch 2.13.0, and
1.6.0 with 2.15.0. The [optional backends](../optional-backends.md) were tried only with the first, and only within
their declared limits. Repeat one with `edge-cts run --backend B --precision P --case ID`.

The culprit is what the [diagnosis](../verdicts.md#culprits) finds for one example of the cause; a cause with several
symptoms can have others. Where no model names one, it is the pass or builder that fails a check of its own.
`python tools/diagnose_defects.py` keeps it, with that example and the evidence, in
`conformance/known_defects/culprits.json`.

A pass, a builder or the partitioner is [confirmed](../verdicts.md#confirming-a-culprit) if the example is right on the
backend's kernels with the reference in its place. "By a check" means that the example is a check of that part alone,
which passes with the reference in its place: its graphs are interpreted, and no kernel runs.
"""
_NOT_DIAGNOSED = StoredCulprit(culprit="not diagnosed", evidence="")
_ANSWERS = {"confirmed": "yes", "confirmed by a check": "by a check", "not confirmed": "no"}


def page() -> str:
    grouped: dict[str, dict[str, list[KnownDefect]]] = defaultdict(lambda: defaultdict(list))
    for defect in shipped_defects():
        grouped[defect.backend][defect.cause].append(defect)
    diagnosed = stored_culprits()
    lines = [_INTRODUCTION]
    for backend, causes in sorted(grouped.items(), reverse=True):
        lines.append(f"## {backend}\n")
        columns = ["Cause", "What is wrong", "Verdicts", "Versions", "Smallest example"]
        rows = {cause: _cells(cause, entries) for cause, entries in sorted(causes.items())}
        if backend in diagnosed:
            stored = {cause: diagnosed[backend].get(cause, _NOT_DIAGNOSED) for cause in rows}
            lines.append(_counts(list(stored.values())))
            columns[2:2] = ["Culprit", "Confirmed"]
            for cause, cells in rows.items():
                cells[2:2] = [_culprit(stored[cause]), _ANSWERS.get(_standing(stored[cause]), "")]
        lines += [*map(_row, [columns, ["---"] * len(columns), *rows.values()]), ""]
        lines += _unconfirmed(
            backend, {cause: row for cause, row in diagnosed.get(backend, {}).items() if cause in rows}
        )
    return "\n".join(lines)


def _standing(row: StoredCulprit) -> str:
    """Nothing for a culprit that has no reference to put in its place, such as a kernel."""
    if row.confirmation:
        return row.confirmation.standing
    return "not confirmed" if row.culprit.startswith(("pass ", "lowering ", "partitioner")) else ""


def _culprit(row: StoredCulprit) -> str:
    rule = row.confirmation.rule if row.confirmation else ""
    return f"{row.culprit}, which claims a node though {rule}" if rule else row.culprit.partition(" (")[0]


def _counts(rows: list[StoredCulprit]) -> str:
    named = sum(row.culprit not in ("undetermined", _NOT_DIAGNOSED.culprit) for row in rows)
    found = Counter(filter(None, map(_standing, rows)))
    return (
        f"{named} of these {len(rows)} causes have a named culprit. Of the {found.total()} that blame a pass, a builder"
        f" or the partitioner, {found['confirmed']} are confirmed on the kernels and"
        f" {found['confirmed by a check']} by a check.\n"
    )


def _unconfirmed(backend: str, stored: dict[str, StoredCulprit]) -> list[str]:
    rows = [
        [f"`{cause}`", f"`{row.case}`", row.confirmation.detail if row.confirmation else "It has not been tried."]
        for cause, row in sorted(stored.items())
        if _standing(row) == "not confirmed"
    ]
    table = map(_row, [["Cause", "Example", "What was seen"], ["---"] * 3, *rows])
    return [f"### Not confirmed on {backend}\n", *table, ""] if rows else []


def _cells(cause: str, entries: list[KnownDefect]) -> list[str]:
    # A model that fails says more to a user than a check of the pass at fault.
    first = min(entries, key=lambda entry: (entry.cases[0].startswith(("passes/", "lowerings/")), bool(entry.versions)))
    verdicts = ", ".join(dict.fromkeys(entry.verdict for entry in entries))
    example = f"`{first.cases[0]}`" + (f" at {first.precisions[0]}" if first.precisions else "")
    told = next(entry.summary for entry in (first, *entries) if entry.summary)
    summary = " ".join(told.split()) + (" It depends on the machine." if first.machine_dependent else "")
    return [f"`{cause}`", summary, verdicts, _versions(entries), example]


def _versions(entries: list[KnownDefect]) -> str:
    ranges = {", ".join(f"{name} {wanted}" for name, wanted in entry.versions.items()) for entry in entries}
    if len(ranges) == 1:
        return ranges.pop() or ("1.5.1" if entries[0].backend in OPTIONAL_BACKENDS else "both")
    return "both, but not in the same cases"


def _row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
