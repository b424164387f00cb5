"""A results folder: run.json, and results.jsonl, which grows as cases end."""

import codecs
import json
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError, with_config
from typing_extensions import TypedDict  # before Python 3.12, pydantic takes no other

from edge_cts.reference.precision import Precision, precision_named
from edge_cts.reports.records import Record, Setup

FORMAT_VERSION = 1
RUN_FILE, RECORDS_FILE, REPORT_FILE = "run.json", "results.jsonl", "report.html"


class BackendInfo(BaseModel):
    """What an adapter declares about itself."""

    model_config = ConfigDict(extra="allow")

    precisions: list[str]
    own_precisions: list[Precision] = []  # the rows of those that are not in the suite's table
    options: dict[str, str] = {}
    benchmark_options: dict[str, str] = {}
    allowances: list[str] = []
    limits: list[str] = []
    limits_lifted: bool = False  # the run did not heed them
    versions: dict[str, str] = {}
    emulated: bool = False
    emulation_note: str = ""
    native_kernels: bool = False  # though emulated, other kernels run natively in place of its own, and can be timed
    start_method: str = "fork"
    fallback: str | None = None
    delegates: bool = True
    no_kernel_message: str | None = None
    slow_to_lower: bool = False
    packs: bool = False
    cacheable: bool = False
    catalogue_settings: list[str] = []  # beyond the documented flow; a user's model gets only those that it states

    def precision_row(self, name: str) -> Precision:
        return precision_named(name, self.own_precisions)

    @property
    def lifted_limits(self) -> list[str]:
        return self.limits if self.limits_lifted else []

    @property
    def limits_text(self) -> str:
        return ", ".join(self.limits) + " (lifted for this run)" * self.limits_lifted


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
    provider: str = ""  # of a vendor's own target: its class and package
    runner: str = ""  # a digest of the files of --runner


@with_config(ConfigDict(extra="allow"))
class Options(TypedDict, total=False):
    """What was asked. Each command stores the options that it has."""

    level: str
    keyword: str
    narrowed: list[str]  # pytest's other ways of leaving tests out
    shard: str | None
    pack: bool
    models: list[str]
    case: list[str]
    cases: list[str]
    backend: list[str]
    precision: list[str]
    target: list[str]
    threads: int | list[int]
    effort: dict[str, Any]  # what `bench` spends on each contender
    fuzz_minutes: float
    certify: dict[str, Any]  # the claim
    profiles: list[str]
    build: dict[str, str]  # digests of the certified adapter and of its packages
    backend_options: dict[str, str]


@with_config(ConfigDict(extra="allow"))
class Machine(TypedDict, total=False):
    system: str
    architecture: str
    instruction_set: str
    cores: int | None
    memory_gb: int
    workers: dict[str, dict[str, Any]]  # the machine, targets and sources of each remote one


class FuzzProgress(BaseModel):
    """Where `fuzz --resume` goes on."""

    graphs: int = 0
    seconds: float = 0
    known: list[tuple[str, ...]] = []  # what tells each saved failure from the others


class Run(BaseModel):
    """run.json. docs/lookup/results.md describes each field."""

    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    suite_version: str
    started: datetime
    complete: bool = False  # false if it was interrupted or killed
    seed: int
    options: Options = {}
    versions: dict[str, str] = {}
    machine: Machine = {}
    backends: dict[str, BackendInfo] = {}
    targets: dict[str, TargetInfo] = {}
    not_run: dict[str, str] = {}  # a backend, or a pair that does not fit, and why
    record_count: int | None = None  # set when the run ends, so that lost lines show
    known_defects: dict[str, dict[str, str]] = {}  # by backend and cause, the summary of each that a record names
    profile_versions: list[str] = []  # the profiles that define their cases as this run's catalogue did
    conditions: dict[str, Any] = {}  # what may differ between shards, but not after --resume
    sources: dict[str, str] = {}  # digests of what the user's models and cases are made from
    fuzz_progress: FuzzProgress | None = None

    # What reading and merging found out. It is never stored.
    _warnings: list[str] = PrivateAttr(default_factory=list)
    _merged_options: dict[Setup, list[Options]] = PrivateAttr(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return self._warnings

    @property
    def merged_options(self) -> dict[Setup, list[Options]]:
        """For merged runs, the options of each one that executed cases on a setup, or else of one that has it."""
        return self._merged_options

    def options_of(self, record: Record) -> list[Options]:
        """Of the runs that it may have come from."""
        merged = self._merged_options
        return merged.get(record.setup, [self.options]) if merged else [self.options]


class UnreadableResults(Exception):
    pass


def read_results(folder: Path) -> tuple[Run, list[Record]]:
    """A last line that a killed run left unfinished is dropped. The run is then incomplete, and has a warning."""
    where, records, path = str(folder / RUN_FILE), [], folder / RECORDS_FILE
    try:
        described = json.loads((folder / RUN_FILE).read_bytes())
        if isinstance(described, dict) and (version := int(described.get("format_version", 0))) > FORMAT_VERSION:
            writer = described.get("suite_version", "of a later release")
            raise UnreadableResults(
                f"{where}: it has format {version}, and this edge-cts reads up to {FORMAT_VERSION}; "
                f"upgrade to edge-cts {writer}, which wrote it"
            )
        run = Run.model_validate(described)
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                where = f"{path}, line {number}"
                try:
                    if content := line.removeprefix(codecs.BOM_UTF8).strip():
                        records.append(Record.model_validate_json(content))
                except ValidationError as error:
                    if line.endswith(b"\n") or error.errors()[0]["type"] != "json_invalid":
                        raise
                    run.warnings.append(f"{where} is cut off, and was left out.")
    except OSError as error:
        raise UnreadableResults(f"{error.filename}: {error.strerror}; is {folder} a results folder?") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise UnreadableResults(f"{where}: it is damaged, or was not written by edge-cts ({_fault(error)})") from error
    if len(records) < (run.record_count or 0):
        run.warnings.append(f"{path} holds {len(records)} of the {run.record_count} records that the run wrote.")
    run.complete = run.complete and not run.warnings
    return run, records


def _fault(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
