"""What --resume finds in a results folder, and whether the new run may continue it."""

import json
from pathlib import Path
from typing import Any

from edge_cts.conformance.errors import UsageError
from edge_cts.reports.differences import differing_values
from edge_cts.reports.records import Record
from edge_cts.reports.runs import RECORDS_FILE, RUN_FILE, Run, UnreadableResults, read_results

_COMPARED = {"suite_version", "seed", "options", "conditions", "sources", "versions", "backends", "targets"}
_SHOWN = 4


def earlier_results(folder: Path) -> tuple[Run | None, list[Record]]:
    """There is no run if it was stopped before its first record."""
    records = folder / RECORDS_FILE
    if not ((folder / RUN_FILE).exists() or (records.exists() and records.stat().st_size)):
        return None, []
    try:
        return read_results(folder)
    except UnreadableResults as error:
        raise UsageError(f"--resume: {error}") from error


def differences(earlier: Run, run: Run, ignored: frozenset[str] = frozenset()) -> str:
    """What would make their records incomparable, in words. Empty if nothing would."""
    old, new = (json.loads(each.model_dump_json(include=_COMPARED - ignored)) for each in (earlier, run))
    then_used, now_used = old.pop("sources", {}), new.pop("sources", {})
    found = [f"{name} was {_brief(then)} and is now {_brief(now)}" for name, then, now in differing_values(old, new)]
    found += [
        f"{name} {'has changed' if then and now else 'is no longer used' if then else 'is newly used'}"
        for name, then, now in differing_values(then_used, now_used)
    ]
    return "; ".join(found[:_SHOWN]) + (f"; and {len(found) - _SHOWN} more" if len(found) > _SHOWN else "")


def _brief(value: Any) -> str:
    text = "absent" if value is None else "present" if isinstance(value, dict) else json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
