"""Writes a results folder as cases end."""

from datetime import datetime
from pathlib import Path

from edge_cts.reports.records import Record
from edge_cts.reports.runs import RECORDS_FILE, REPORT_FILE, RUN_FILE, Run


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
