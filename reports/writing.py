"""Writes a results folder as cases end."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from edge_cts.reports import own_files
from edge_cts.reports.own_files import CannotWrite, free_name, is_replaceable, write_own
from edge_cts.reports.records import Kind, Record
from edge_cts.reports.runs import RECORDS_FILE, REPORT_FILE, RUN_FILE, Run

_OF_EVERY_RUN = {RUN_FILE: own_files.RUN, RECORDS_FILE: own_files.RECORDS, REPORT_FILE: own_files.HTML}
_OF_A_RUN = _OF_EVERY_RUN | {"benchmarks.json": own_files.BENCHMARKS}
_PREVIOUS = "previous"
RecordKey = tuple[str, Kind, str, str | None, str | None, str | None]  # id, kind, backend, precision, ...


class ResultsWriter:
    """An earlier run in the same folder is moved to previous/, never overwritten, unless this one continues it."""

    def __init__(self, folder: Path, run: Run, earlier: Sequence[Record] | None = None) -> None:
        """`earlier` holds the records that were read from the folder, if the run continues them."""
        self.folder, self.run = folder, run
        self.records = list(earlier or ())
        self._earlier = set(map(key_of, self.records))
        folder.mkdir(parents=True, exist_ok=True)
        refuse_if_taken(folder)
        if earlier is None:
            _set_aside(folder)
        try:
            self._file = (folder / RECORDS_FILE).open("x+b" if earlier is None else "r+b")
        except FileExistsError as error:
            raise _still_running(folder) from error
        try:
            _lock(self._file, folder)
            self.save_run()
            _mend_last_line(self._file, len(self.records))
        except BaseException:
            self._release()
            raise

    def has(self, case_id: str, backend: str, precision: str | None, target: str | None) -> bool:
        """Whether the run had executed the case before it was interrupted."""
        return (case_id, "execution", backend, precision, target, None) in self._earlier

    def append(self, record: Record) -> None:
        try:
            self._file.write(record.model_dump_json().encode() + b"\n")
            self._file.flush()
        except OSError as error:
            raise CannotWrite(f"cannot write {self.folder / RECORDS_FILE}: {error.strerror}") from error
        self.records.append(record)

    def save_run(self) -> None:
        write_own(self.folder / RUN_FILE, own_files.RUN, self.run.model_dump_json(indent=1).encode() + b"\n")

    def close(self, complete: bool) -> None:
        self.run.complete, self.run.record_count = complete, len(self.records)
        try:
            self.save_run()
        finally:
            self._release()

    def _release(self) -> None:
        # It would try again to write the record that `append` has raised for.
        with contextlib.suppress(OSError):
            self._file.close()


def key_of(record: Record) -> RecordKey:
    return record.id, record.kind, record.backend, record.precision, record.target, record.implementation


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keeps other runs out from before the first record until the report is written. A lock ends with its process.

    The writer's lock on the records is still needed: it is the one that other machines see on a network file system.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _lock(descriptor, folder)
        refuse_if_taken(folder)
        yield
    finally:
        os.close(descriptor)


def refuse_if_taken(folder: Path) -> None:
    """By a live run, or by someone else's file under a name that a run needs."""
    with contextlib.suppress(OSError), (folder / RECORDS_FILE).open("r+b") as file:
        _lock(file, folder)
    for name, kind in _OF_EVERY_RUN.items():
        own_files.refuse_unless_replaceable(folder / name, kind)


def _lock(file: BinaryIO | int, folder: Path) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise _still_running(folder) from error
    except OSError:
        pass  # some network file systems have no locks


def _still_running(folder: Path) -> CannotWrite:
    return CannotWrite(f"another run is still writing to {folder}; wait for it, or name another folder")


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
    earlier = [
        path for name, kind in _OF_A_RUN.items() if (path := folder / name).exists() and is_replaceable(path, kind)
    ]
    if earlier:
        stamp = f"{datetime.fromtimestamp(earlier[0].stat().st_mtime):%Y%m%d-%H%M%S-%f}"
        previous = free_name(free_name(folder / _PREVIOUS, Path.is_dir) / stamp, lambda _: False)
        previous.mkdir(parents=True)
        for path in earlier:
            path.rename(previous / path.name)
