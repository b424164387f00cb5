"""Writes a results folder as cases end."""

import contextlib
import fcntl
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from edge_cts.reports.records import Kind, Record
from edge_cts.reports.runs import RECORDS_FILE, REPORT_FILE, RUN_FILE, Run

_OF_A_RUN = RUN_FILE, RECORDS_FILE, REPORT_FILE, "benchmarks.json"
RecordKey = tuple[str, Kind, str, str | None, str | None, str | None]  # id, kind, backend, precision, ...


class StillRunning(Exception):
    pass


class ResultsWriter:
    """An earlier run in the same folder is moved to previous/, never overwritten, unless this one continues it."""

    def __init__(self, folder: Path, run: Run, earlier: Sequence[Record] | None = None) -> None:
        """`earlier` holds the records that were read from the folder, if the run continues them."""
        self.folder, self.run = folder, run
        self.records = list(earlier or ())
        self._earlier = {key_of(record): record for record in self.records}
        folder.mkdir(parents=True, exist_ok=True)
        if earlier is None:
            _set_aside(folder)
        self._file = (folder / RECORDS_FILE).open("x+b" if earlier is None else "r+b")
        _lock(self._file, folder)
        self.save_run()
        _mend_last_line(self._file, len(self.records))

    def earlier(
        self,
        case_id: str,
        backend: str,
        precision: str | None,
        target: str | None,
        kind: Kind = "execution",
        implementation: str | None = None,
    ) -> Record | None:
        """What the run had recorded before it was interrupted."""
        return self._earlier.get((case_id, kind, backend, precision, target, implementation))

    def append(self, record: Record) -> None:
        self.records.append(record)
        self._file.write(record.model_dump_json().encode() + b"\n")
        self._file.flush()

    def save_run(self) -> None:
        draft = self.folder / f"{RUN_FILE}.new"
        draft.write_text(self.run.model_dump_json(indent=1) + "\n", encoding="utf-8")
        draft.replace(self.folder / RUN_FILE)

    def close(self, complete: bool) -> None:
        self.run.complete, self.run.record_count = complete, len(self.records)
        self.save_run()
        self._file.close()


def key_of(record: Record) -> RecordKey:
    return record.id, record.kind, record.backend, record.precision, record.target, record.implementation


def refuse_if_running(folder: Path) -> None:
    with contextlib.suppress(OSError), (folder / RECORDS_FILE).open("r+b") as file:
        _lock(file, folder)


def _lock(file: BinaryIO, folder: Path) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise StillRunning(f"another run is still writing to {folder}") from error
    except OSError:
        pass  # some network file systems have no locks


def _mend_last_line(file: BinaryIO, record_count: int) -> None:
    """Leaves the file at its end. A last line without its newline is ended if it was read, and else removed."""
    content = file.read()
    ended, _, last = content.rpartition(b"\n")
    if last and sum(bool(line.strip()) for line in ended.split(b"\n")) < record_count:
        file.write(b"\n")
    elif last:
        file.seek(len(content) - len(last))
        file.truncate()
    file.flush()


def _set_aside(folder: Path) -> None:
    earlier = [path for name in _OF_A_RUN if (path := folder / name).exists()]
    if earlier:
        previous = folder / "previous" / f"{datetime.fromtimestamp(earlier[0].stat().st_mtime):%Y%m%d-%H%M%S-%f}"
        previous.mkdir(parents=True, exist_ok=True)
        for path in earlier:
            path.rename(previous / path.name)
