"""Writes docs/defects.md from the known-defect data: python tools/defects_page.py"""

from collections import defaultdict
from pathlib import Path

from edge_cts.conformance.expectations import KnownDefect, shipped_defects

PAGE = Path(__file__).parent.parent / "docs" / "defects.md"
_INTRODUCTION = """\
# Known defects of the shipped backends

Generated from `conformance/known_defects/` by `python tools/defects_page.py`. The causes are model-labelled: failures
are grouped by their symptom and by reading the backend's source, and none was confirmed by patching it. All were seen
on executorch 1.5.1 with torch 2.13.0, on x86-64 with AVX-512; those of QNN on the HTP emulator for SM8650.
Repeat one with `edge-cts run --backend B --precision P --case ID`.
"""


def page() -> str:
    grouped: dict[str, dict[str, list[KnownDefect]]] = defaultdict(lambda: defaultdict(list))
    for defect in shipped_defects():
        grouped[defect.backend][defect.cause].append(defect)
    lines = [_INTRODUCTION]
    for backend, causes in sorted(grouped.items(), reverse=True):
        lines += [
            f"## {backend}\n",
            "| Cause | What is wrong | Verdicts | Versions | Smallest example |",
            "| --- " * 5 + "|",
        ]
        lines += [_row(cause, entries) for cause, entries in sorted(causes.items())] + [""]
    return "\n".join(lines)


def _row(cause: str, entries: list[KnownDefect]) -> str:
    # A model that fails says more to a user than a check of the pass at fault.
    first = min(entries, key=lambda entry: entry.cases[0].startswith(("passes/", "lowerings/")))
    verdicts = ", ".join(dict.fromkeys(entry.verdict for entry in entries))
    versions = ", ".join(f"{name} {wanted}" for name, wanted in first.versions.items()) or "any"
    example = f"`{first.cases[0]}`" + (f" at {first.precisions[0]}" if first.precisions else "")
    summary = " ".join(first.summary.split()) + (" It depends on the machine." if first.machine_dependent else "")
    return (
        "| "
        + " | ".join(cell.replace("|", r"\|") for cell in (f"`{cause}`", summary, verdicts, versions, example))
        + " |"
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
