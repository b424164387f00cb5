"""Writes docs/generated/defects.md from the known-defect data: python tools/defects_page.py"""

import json
from collections import defaultdict
from pathlib import Path

from edge_cts.conformance.known_defects.expectations import SHIPPED, KnownDefect, shipped_defects

PAGE = Path(__file__).parent.parent / "docs" / "generated" / "defects.md"
_INTRODUCTION = """\
# Known defects of the shipped backends

Generated from `conformance/known_defects/` by `python tools/defects_page.py`. The causes are model-labelled: failures
are grouped by their symptom and by reading the backend's source, and none was confirmed by patching it. All were seen
on x86-64, those of QNN on the HTP emulator for SM8650. "Both" versions are executorch 1.5.1 with torch 2.13.0, and
1.6.0 with 2.15.0. Repeat one with `edge-cts run --backend B --precision P --case ID`.

The culprit is what the [diagnosis](../verdicts.md#culprits) finds for one example of the cause; a cause with several
symptoms can have others. Where no model names one, it is the pass or builder that fails a check of its own.
`python tools/diagnose_defects.py` keeps it, with that example and the evidence, in
`conformance/known_defects/culprits.json`.
"""


def page() -> str:
    grouped: dict[str, dict[str, list[KnownDefect]]] = defaultdict(lambda: defaultdict(list))
    for defect in shipped_defects():
        grouped[defect.backend][defect.cause].append(defect)
    diagnosed = json.loads((SHIPPED / "culprits.json").read_text(encoding="utf-8"))
    lines = [_INTRODUCTION]
    for backend, causes in sorted(grouped.items(), reverse=True):
        lines.append(f"## {backend}\n")
        columns = ["Cause", "What is wrong", "Verdicts", "Versions", "Smallest example"]
        rows = {cause: _cells(cause, entries) for cause, entries in sorted(causes.items())}
        if backend in diagnosed:
            culprits = [diagnosed[backend].get(cause, {}).get("culprit", "not diagnosed") for cause in rows]
            named = sum(culprit not in ("undetermined", "not diagnosed") for culprit in culprits)
            lines.append(f"{named} of these {len(rows)} causes have a named culprit.\n")
            columns.insert(2, "Culprit")
            for cells, culprit in zip(rows.values(), culprits, strict=True):
                cells.insert(2, culprit.partition(" (")[0])
        lines += [*map(_row, [columns, ["---"] * len(columns), *rows.values()]), ""]
    return "\n".join(lines)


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
        return ranges.pop() or "both"
    return "both, but not in the same cases"


def _row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
