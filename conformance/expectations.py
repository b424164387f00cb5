"""Known defects as data: the shipped ones in known_defects/, and a vendor's own, in the same TOML format."""

import difflib
import fnmatch
import glob
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from edge_cts.conformance.errors import UsageError
from edge_cts.reports.records import Record

SHIPPED = Path(__file__).parent / "known_defects"
FORMAT_VERSION = 1
_SIZE_LIMIT = 8 * 2**20


class KnownDefect(BaseModel):
    """docs/known-defects.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cause: str
    summary: str = ""
    backend: str
    verdict: Literal["wrong-result", "lowering-error", "load-error", "run-error", "crash", "timeout"]
    cases: Annotated[tuple[str, ...], Field(min_length=1)]
    symptom: re.Pattern[str] | None = None
    precisions: tuple[Literal["fp32", "fp16", "int8", "int8-dynamic", "16a8w", "16a4w"], ...] = ()
    targets: tuple[str, ...] = ()
    implementation: str | None = None
    versions: dict[str, Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]] = {}
    machine_dependent: bool = False  # a case that passes is then no news

    @cached_property
    def _case_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.cases)))

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        return all(
            package in versions and SpecifierSet(wanted).contains(versions[package].partition("+")[0], prereleases=True)
            for package, wanted in self.versions.items()
        )

    def names(self, case_id: str, backend: str, precision: str | None) -> bool:
        at_precision = not self.precisions or precision in self.precisions
        return backend == self.backend and at_precision and bool(self._case_pattern.match(case_id))

    def concerns(self, record: Record) -> bool:
        return (
            self.names(record.id, record.backend, record.precision)
            and (not self.targets or any(fnmatch.fnmatchcase(record.target or "", each) for each in self.targets))
            and self.implementation in (None, record.implementation)
        )

    def explains(self, record: Record) -> bool:
        """Another verdict or symptom on the same case is a new failure."""
        same_symptom = self.symptom is None or self.symptom.search(record.detail)
        return record.verdict == self.verdict and bool(same_symptom) and self.concerns(record)


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT_VERSION
    defect: list[KnownDefect] = []


def shipped_defects() -> list[KnownDefect]:
    return [defect for path in sorted(SHIPPED.glob("*.toml")) for defect in read_expectations(path)]


def read_expectations(path: Path) -> list[KnownDefect]:
    try:
        if path.stat().st_size > _SIZE_LIMIT:
            raise UsageError(f"{path}: an expectations file may not exceed {_SIZE_LIMIT // 2**20} MB")
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: it is not UTF-8 text, which TOML requires; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: bad TOML: {error}") from error
    if isinstance(version := content.get("format"), int) and version > FORMAT_VERSION:
        raise UsageError(f"{path}: it has format {version}, and this edge-cts reads up to {FORMAT_VERSION}; upgrade")
    try:
        return _File.model_validate(content).defect
    except ValidationError as error:
        raise UsageError(f"{path}: {_explain(error)}") from error


def _explain(error: ValidationError) -> str:
    # A misspelt key also leaves the right one missing; the misspelling is the cause.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    where = " ".join(str(step + 1) if isinstance(step, int) else step for step in problem["loc"])
    if problem["type"] == "extra_forbidden":
        keys = [*KnownDefect.model_fields, *_File.model_fields]
        close = difflib.get_close_matches(str(problem["loc"][-1]).lower(), keys, n=2, cutoff=0.7)
        return f"{where}: unknown key; " + (
            f"did you mean {' or '.join(close)}?" if close else f"known are {', '.join(keys)}"
        )
    if problem["type"] in ("tuple_type", "list_type"):
        return f"{where}: must be a list, " + ("written [[defect]]" if where == "defect" else 'such as ["a", "b"]')
    return f"{where}: {problem['msg'][0].lower()}{problem['msg'][1:]}"


def no_longer_failing(defects: Iterable[KnownDefect], records: Iterable[Record]) -> dict[str, list[Record]]:
    """By cause, the records that a known defect names and that did not fail."""
    steady, found = [defect for defect in defects if not defect.machine_dependent], defaultdict(list)
    for record in records:
        if not record.verdict.failed:
            for cause in dict.fromkeys(defect.cause for defect in steady if defect.concerns(record)):
                found[cause].append(record)
    return dict(found)


def draft_expectations(records: Iterable[Record]) -> str:
    """One entry for each group of failures that read alike, naming exactly the cases that failed."""
    groups: dict[tuple[object, ...], list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.variant, record.id)):
        if record.verdict.failed:
            alike = record.known_defect or re.sub(r"[-+]?\d[\d.e+-]*|\[.*", "", record.headline)
            groups[record.variant, record.verdict, alike].append(record)
    entries = []
    for number, group in enumerate(groups.values(), 1):
        first = group[0]
        entry = {
            "cause": first.known_defect or f"unexplained_{number}",
            "summary": first.headline,
            "backend": first.backend,
            "verdict": str(first.verdict),
            "precisions": [first.precision] if first.precision else None,
            "targets": [glob.escape(first.target)] if first.target else None,
            "implementation": first.implementation,
            "cases": [glob.escape(record.id) for record in group],
        }
        entries.append({key: value for key, value in entry.items() if value is not None})
    return tomli_w.dumps({"format": FORMAT_VERSION, "defect": entries})
