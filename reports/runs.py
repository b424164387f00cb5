"""A results folder: run.json, and results.jsonl, which grows as cases end."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from edge_cts.reports.records import Record

FORMAT_VERSION = 1
RUN_FILE, RECORDS_FILE, REPORT_FILE = "run.json", "results.jsonl", "report.html"


class BackendInfo(BaseModel):
    """What an adapter declares about itself."""

    model_config = ConfigDict(extra="allow")

    precisions: list[str]
    options: dict[str, str] = {}
    benchmark_options: dict[str, str] = {}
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


class TargetInfo(BaseModel):
    """What a target says that it is."""

    model_config = ConfigDict(extra="allow")

    cpu: str = ""
    architecture: str = ""
    isa_features: list[str] = []
    os: str = ""
    runtime_version: str = ""
    emulated: bool = False
    emulator: str = ""
    allowances: list[str] = []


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
    targets: dict[str, TargetInfo] = {}
    not_run: dict[str, str] = {}  # a backend, or a pair that does not fit, and why

    def describe(self, backends: dict[str, BackendInfo], not_run: dict[str, str]) -> None:
        self.backends, self.not_run = backends, not_run
        for info in backends.values():
            self.versions |= info.versions


class UnreadableResults(Exception):
    pass


def read_results(folder: Path) -> tuple[Run, list[Record]]:
    """A last line that a killed run left unfinished is dropped, and the run is then incomplete."""
    where, records = str(folder / RUN_FILE), []
    try:
        described = json.loads((folder / RUN_FILE).read_bytes())
        if isinstance(described, dict) and (version := int(described.get("format_version", 0))) > FORMAT_VERSION:
            raise UnreadableResults(f"{where}: it has format {version}, and this edge-cts reads up to {FORMAT_VERSION}")
        run = Run.model_validate(described)
        with (folder / RECORDS_FILE).open("rb") as lines:
            for number, line in enumerate(lines, 1):
                where = f"{folder / RECORDS_FILE}, line {number}"
                try:
                    records += [Record.model_validate_json(line)] if line.strip() else []
                except ValidationError:
                    if line.endswith(b"\n"):
                        raise
                    run.complete = False
    except OSError as error:
        raise UnreadableResults(f"{error.filename}: {error.strerror}; is {folder} a results folder?") from error
    except (ValueError, TypeError) as error:
        raise UnreadableResults(f"{where}: it is damaged, or was not written by edge-cts") from error
    return run, records
