"""Opens a results folder for a new run or, with --resume, for the rest of an interrupted one."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.settings import default_results_folder, ensure_folder
from edge_cts.reports.differences import differing_values
from edge_cts.reports.own_files import CannotWrite
from edge_cts.reports.records import Record
from edge_cts.reports.runs import RECORDS_FILE, RUN_FILE, Run, UnreadableResults, read_results
from edge_cts.reports.writing import ResultsWriter, StillRunning, holding, refuse_if_running

_COMPARED = {"suite_version", "seed", "options", "conditions", "sources", "versions", "backends", "targets"}
_SHOWN = 4


@contextlib.contextmanager
def reserved(folder: Path | None, resume: bool = False) -> Iterator[None]:
    """Put a whole command inside. It refuses the folder before any work, or else keeps other runs out of it."""
    if resume:
        earlier_results(folder)
    with contextlib.ExitStack() as held:
        if folder:
            ensure_folder(folder)
            with _as_usage_error():
                held.enter_context(holding(folder))
        yield


def open_results(
    folder: Path | None, run: Run, resume: bool = False, conditions: Mapping[str, Any] | None = None
) -> ResultsWriter:
    """`conditions` holds what a resumed run must share with the first, beyond what `run` says."""
    if conditions is not None:
        add_conditions(run, conditions)
    earlier = earlier_results(folder) if resume else None
    if earlier is None:
        with _as_usage_error():
            return ResultsWriter(folder or default_results_folder(), run)
    assert folder is not None
    refuse_if_changed(folder, earlier[0], run)
    add_fields(run, **(earlier[0].model_extra or {}))
    run.started = earlier[0].started
    with _as_usage_error():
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
    then_used, now_used = old.pop("sources", {}), new.pop("sources", {})
    found = [f"{name} was {_brief(then)} and is now {_brief(now)}" for name, then, now in differing_values(old, new)]
    found += [
        f"{name} {'has changed' if then and now else 'is no longer used' if then else 'is newly used'}"
        for name, then, now in differing_values(then_used, now_used)
    ]
    return "; ".join(found[:_SHOWN]) + (f"; and {len(found) - _SHOWN} more" if len(found) > _SHOWN else "")


def add_fields(run: Run, **fields: Any) -> None:
    """Keys of run.json that only the command which wrote them reads."""
    assert run.model_extra is not None
    run.model_extra.update(fields)


def add_conditions(run: Run, conditions: Mapping[str, Any]) -> None:
    add_fields(run, conditions={**getattr(run, "conditions", {}), **conditions})


def file_digest(path: Path | str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except CannotWrite as error:
        raise UsageError(str(error)) from error


def _brief(value: Any) -> str:
    text = "absent" if value is None else "present" if isinstance(value, dict) else json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
