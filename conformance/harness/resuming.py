"""Opens a results folder for a new run or, with --resume, for the rest of an interrupted one."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.settings import default_results_folder
from edge_cts.reports.differences import differing_values
from edge_cts.reports.records import Record
from edge_cts.reports.runs import RECORDS_FILE, RUN_FILE, Run, UnreadableResults, read_results
from edge_cts.reports.writing import ResultsWriter, StillRunning, refuse_if_running

_COMPARED = {"suite_version", "seed", "options", "conditions", "versions", "backends", "targets"}
_SHOWN = 4


def open_results(
    folder: Path | None, run: Run, resume: bool = False, conditions: Mapping[str, Any] | None = None
) -> ResultsWriter:
    """`conditions` holds what a resumed run must share with the first, beyond what `run` says."""
    if conditions is not None:
        add_fields(run, conditions=dict(conditions))
    earlier = earlier_results(folder) if resume else None
    if earlier is None:
        return ResultsWriter(folder or default_results_folder(), run)
    assert folder is not None
    refuse_if_changed(folder, earlier[0], run)
    add_fields(run, **(earlier[0].model_extra or {}))
    run.started = earlier[0].started
    return ResultsWriter(folder, run, earlier[1])


def earlier_results(folder: Path | None) -> tuple[Run, list[Record]] | None:
    """None if the run was stopped before its first record. Call it before any work, for a quick refusal."""
    if folder is None:
        raise UsageError("--resume needs --results DIR: the folder of the run that it is to continue")
    if not folder.is_dir():
        raise UsageError(f"--resume: there is no folder {folder}")
    if not (folder / RUN_FILE).exists() and not _size(folder / RECORDS_FILE):
        return None
    try:
        refuse_if_running(folder)
        return read_results(folder)
    except (UnreadableResults, StillRunning) as error:
        raise UsageError(f"--resume: {error}") from error


def refuse_if_changed(folder: Path, earlier: Run, run: Run, ignored: frozenset[str] = frozenset()) -> None:
    if changes := differences(earlier, run, ignored):
        raise UsageError(f"cannot resume {folder}: {changes}. Run it as before, or start anew without --resume")


def differences(earlier: Run, run: Run, ignored: frozenset[str] = frozenset()) -> str:
    """What would make their records incomparable, in words. Empty if nothing would."""
    old, new = (json.loads(each.model_dump_json(include=_COMPARED - ignored)) for each in (earlier, run))
    found = [f"{name} was {_brief(then)} and is now {_brief(now)}" for name, then, now in differing_values(old, new)]
    return "; ".join(found[:_SHOWN]) + (f"; and {len(found) - _SHOWN} more" if len(found) > _SHOWN else "")


def add_fields(run: Run, **fields: Any) -> None:
    """Keys of run.json that only the command which wrote them reads."""
    assert run.model_extra is not None
    run.model_extra.update(fields)


def file_digest(path: Path | str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _brief(value: Any) -> str:
    text = "absent" if value is None else "present" if isinstance(value, dict) else json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
