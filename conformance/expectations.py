"""Known defects as data: the shipped ones in known_defects/, and a vendor's own, in the same TOML format."""

import fnmatch
import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from edge_cts.conformance.errors import UsageError
from edge_cts.reports import toml_files
from edge_cts.reports.records import Record

SHIPPED = Path(__file__).parent / "known_defects"
FORMAT_VERSION = 1


def _version_range(text: str) -> str:
    try:
        return str(SpecifierSet(text))
    except InvalidSpecifier:
        raise ValueError(f'must be a range of versions, such as "<1.6" or "==1.5.1", not {text!r}') from None


class KnownDefect(BaseModel):
    """docs/known-defects.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cause: Annotated[str, Field(examples=['"gelu_approximate"'])]
    summary: str = ""
    backend: Annotated[str, Field(examples=['"xnnpack"'])]
    verdict: Annotated[
        Literal["wrong-result", "lowering-error", "load-error", "run-error", "crash", "timeout"],
        Field(examples=['"wrong-result"']),
    ]
    cases: Annotated[tuple[str, ...], Field(min_length=1, examples=['["gelu/*"]'])]
    symptom: re.Pattern[str] | None = None
    precisions: tuple[Literal["fp32", "fp16", "int8", "int8-dynamic", "16a8w", "16a4w"], ...] = ()
    targets: tuple[str, ...] = ()
    implementation: str | None = None
    versions: dict[str, Annotated[str, AfterValidator(_version_range)]] = {}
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
        return toml_files.parse(path, toml_files.read_bytes(path), _File, FORMAT_VERSION).defect
    except toml_files.BadFile as error:
        raise UsageError(str(error)) from error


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
