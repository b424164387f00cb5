"""A results folder: run.json, and results.jsonl, which grows as cases end."""

from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from edge_cts.reports.records import Record

FORMAT_VERSION = 1
RUN_FILE, RECORDS_FILE, REPORT_FILE = "run.json", "results.jsonl", "report.html"


class BackendInfo(BaseModel):
    """What an adapter declares about itself."""

    model_config = ConfigDict(extra="allow")

    precisions: list[str]
    options: dict[str, str] = {}
    allowances: list[str] = []
    versions: dict[str, str] = {}
    emulated: bool = False
    emulation_note: str = ""
    start_method: str = "fork"
    fallback: str | None = None
    delegates: bool = True
    no_kernel_message: str | None = None
    slow_to_lower: bool = False
    packs: bool = False


class Run(BaseModel):
    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    suite_version: str
    started: datetime
    complete: bool = False  # false if it was interrupted or killed
    seed: int
    options: dict[str, Any] = {}
    versions: dict[str, str] = {}
    machine: dict[str, Any] = {}
    backends: dict[str, BackendInfo] = {}
    not_run: dict[str, str] = {}  # a backend, or a pair that does not fit, and why

    def describe(self, backends: dict[str, BackendInfo], not_run: dict[str, str]) -> None:
        self.backends, self.not_run = backends, not_run
        for info in backends.values():
            self.versions |= info.versions


class ResultsWriter:
    """An earlier run in the same folder is moved to previous/, never overwritten."""

    def __init__(self, folder: Path, run: Run) -> None:
        self.folder, self.run = folder, run
        self.records: list[Record] = []
        folder.mkdir(parents=True, exist_ok=True)
        _set_aside(folder)
        self.save_run()
        self._file = (folder / RECORDS_FILE).open("x", encoding="utf-8")

    def append(self, record: Record) -> None:
        self.records.append(record)
        self._file.write(record.model_dump_json() + "\n")
        self._file.flush()

    def save_run(self) -> None:
        draft = self.folder / f"{RUN_FILE}.new"
        draft.write_text(self.run.model_dump_json(indent=1) + "\n", encoding="utf-8")
        draft.replace(self.folder / RUN_FILE)

    def close(self, complete: bool) -> None:
        self._file.close()
        self.run.complete = complete
        self.save_run()


def _set_aside(folder: Path) -> None:
    earlier = [path for name in (RUN_FILE, RECORDS_FILE, REPORT_FILE) if (path := folder / name).exists()]
    if earlier:
        previous = folder / "previous" / f"{datetime.fromtimestamp(earlier[0].stat().st_mtime):%Y%m%d-%H%M%S-%f}"
        previous.mkdir(parents=True, exist_ok=True)
        for path in earlier:
            path.rename(previous / path.name)


def read_results(folder: Path) -> tuple[Run, list[Record]]:
    run = Run.model_validate_json((folder / RUN_FILE).read_bytes())
    with (folder / RECORDS_FILE).open("rb") as lines:
        return run, [Record.model_validate_json(line) for line in lines]
