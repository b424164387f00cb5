"""Known defects as data: the shipped ones in known_defects/, and a vendor's own, in the same TOML format."""

import fnmatch
import glob
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import tomli_w
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from edge_cts.backends.registry import all_built_in
from edge_cts.conformance.errors import UsageError
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports import toml_files
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import BackendInfo

SHIPPED = Path(__file__).parent
FORMAT_VERSION = 1
Metric = Literal["relative_rms_error", "max_error"]
_NUMBER = r"[-+]?\d[\d.e+-]*"
_HEADROOM = 4  # for other seeds and CPUs
_BELOW_ZEROS = 0.9  # an output of zeros has a relative RMS error of 1


def _version_range(text: str) -> str:
    try:
        return str(SpecifierSet(text))
    except InvalidSpecifier:
        raise ValueError(f'must be a range of versions, such as "<1.6" or "==1.5.1", not {text!r}') from None


def _unknown_precision(names: Iterable[str], known: Collection[str]) -> str:
    name = next((name for name in names if name not in known), None)
    return "" if name is None else f"unknown precision {name!r}; {toml_files.suggestion(name, known)}"


class KnownDefect(BaseModel):
    """docs/lookup/known-defects.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cause: Annotated[str, Field(examples=['"gelu_approximate"'])]
    summary: str = ""
    backend: Annotated[str, Field(examples=['"acme"'])]
    verdict: Annotated[
        Literal["wrong-result", "lowering-error", "load-error", "run-error", "crash", "timeout"],
        Field(examples=['"wrong-result"']),
    ]
    cases: Annotated[tuple[str, ...], Field(min_length=1, examples=['["gelu/*"]'])]
    symptom: re.Pattern[str] | None = None
    ceiling: dict[Metric, Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]] = {}
    precisions: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    implementation: str | None = None
    versions: dict[str, Annotated[str, AfterValidator(_version_range)]] = {}
    machine_dependent: bool = False  # a case that passes is then no news
    only_in_pack: bool = False  # its cases are kept out of packs, and must pass alone

    @field_validator("precisions")
    @classmethod
    def _in_the_table(cls, names: tuple[str, ...], entry: ValidationInfo) -> tuple[str, ...]:
        """Another adapter may declare its own, which only `check_precisions` can know."""
        if all_built_in([entry.data.get("backend", "")]) and (complaint := _unknown_precision(names, PRECISIONS)):
            raise ValueError(complaint)
        return names

    @cached_property
    def _case_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.cases)))

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        return all(
            package in versions and SpecifierSet(wanted).contains(versions[package].partition("+")[0], prereleases=True)
            for package, wanted in self.versions.items()
        )

    def lists(self, case_id: str) -> bool:
        return bool(self._case_pattern.match(case_id))

    def names(self, case_id: str, backend: str, precision: str | None) -> bool:
        return self._is_of(backend, precision) and self.lists(case_id)

    def concerns(self, record: Record) -> bool:
        return self._holds_where(record) and self.lists(record.id)

    def explains(self, record: Record) -> bool:
        """Another verdict or symptom on the same case is a new failure, and so is a larger error."""
        return self._shows_in(record, self.ceiling) and self.concerns(record)

    def could_explain(self, record: Record) -> bool:
        """For a model that it does not list. Its largest error depends on the model's scale, and is not asked."""
        relative = {name: most for name, most in self.ceiling.items() if name == "relative_rms_error"}
        return self._shows_in(record, relative) and self._holds_where(record)

    def _is_of(self, backend: str, precision: str | None) -> bool:
        return backend == self.backend and (not self.precisions or precision in self.precisions)

    def _holds_where(self, record: Record) -> bool:
        return (
            not self.only_in_pack
            and self._is_of(record.backend, record.precision)
            and (not self.targets or any(fnmatch.fnmatchcase(record.target or "", each) for each in self.targets))
            and self.implementation in (None, record.implementation)
        )

    def _shows_in(self, record: Record, ceiling: Mapping[Any, float]) -> bool:
        same_symptom = self.symptom is None or self.symptom.search(record.detail)
        # A wrong shape or dtype has no such metric, and neither has a NaN or an infinity out of place.
        within = all(record.metrics.get(name, math.inf) <= most for name, most in ceiling.items())
        return record.verdict == self.verdict and bool(same_symptom) and within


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


def summaries(defects: Iterable[KnownDefect]) -> dict[tuple[str, str], str]:
    """By backend and cause. One that tells of whole programs comes before one that tells of a check's part."""
    found: dict[tuple[str, str], str] = {}
    for defect in sorted(defects, key=lambda defect: defect.implementation is not None):
        if defect.summary:
            found.setdefault((defect.backend, defect.cause), defect.summary)
    return found


def check_precisions(defects: Iterable[KnownDefect], backends: Mapping[str, BackendInfo]) -> None:
    """A misspelt precision would leave its entry unused, and unnoticed."""
    for defect in defects:
        if info := backends.get(defect.backend):
            known = [*PRECISIONS, *(row.name for row in info.own_precisions)]
            if complaint := _unknown_precision(defect.precisions, known):
                raise UsageError(f"the known defect {defect.cause} of {defect.backend}: {complaint}")


def no_longer_failing(defects: Iterable[KnownDefect], records: Iterable[Record]) -> dict[str, list[Record]]:
    """By cause, the records that a known defect names and that did not fail."""
    steady, found = [defect for defect in defects if not defect.machine_dependent], defaultdict(list)
    for record in records:
        if not record.verdict.failed:
            for cause in dict.fromkeys(defect.cause for defect in steady if defect.concerns(record)):
                found[cause].append(record)
    return dict(found)


def draft_expectations(records: Iterable[Record]) -> str:
    """One entry for each group of failures with one signature, naming exactly the cases that failed."""
    groups: dict[tuple[object, ...], list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.variant, record.id)):
        if record.failure:
            alike = record.known_defect or record.failure.signature
            # A large error must not raise the ceiling of a small one.
            size = draft_ceiling([record]).get("relative_rms_error")
            size_class = size and math.floor(math.log10(size))
            kind = record.verdict, record.only_in_pack
            groups[record.variant, kind, alike, _draft_symptom(record), size_class].append(record)
    entries = []
    for number, group in enumerate(groups.values(), 1):
        first = group[0]
        entry: dict[str, object] = {
            "cause": first.known_defect or f"unexplained_{number}",
            "summary": first.headline,
            "backend": first.backend,
            "verdict": str(first.verdict),
            "symptom": _draft_symptom(first),
            "ceiling": draft_ceiling(group) or None,
            "precisions": [first.precision] if first.precision else None,
            "targets": [glob.escape(first.target)] if first.target else None,
            "implementation": first.implementation,
            "cases": [glob.escape(record.id) for record in group],
        }
        if first.only_in_pack:
            entry |= {"symptom": None, "ceiling": None, "only_in_pack": True}
        entries.append({key: value for key, value in entry.items() if value is not None})
    return tomli_w.dumps({"format": FORMAT_VERSION, "defect": entries})


def draft_ceiling(records: Sequence[Record]) -> dict[Metric, float]:
    """Empty unless each is a wrong result that its metrics measure."""
    if not all(record.verdict is Verdict.WRONG_RESULT and _is_measured(record) for record in records):
        return {}
    ceiling = {}
    for name in get_args(Metric):
        if all(name in record.metrics for record in records):
            worst = max(record.metrics[name] for record in records)
            ceiling[name] = _rounded_up(_HEADROOM * worst)
            if name == "relative_rms_error" and worst <= _BELOW_ZEROS / 2:
                ceiling[name] = min(ceiling[name], _BELOW_ZEROS)
    return ceiling


def _is_measured(record: Record) -> bool:
    """The metrics are of floats, against the quantized graph if there is one: they do not show a quantizer's fault."""
    return record.metrics.get("max_error", 0) > 0 and record.blame != "quantizer"


def _rounded_up(value: float) -> float:
    """To one digit."""
    digit, exponent = f"{min(value, 1e300):e}".split("e")
    return float(f"{math.ceil(float(digit))}e{exponent}")


def _draft_symptom(record: Record) -> str | None:
    """For a wrong result that no ceiling fits: its headline, with any numbers but those of a shape."""
    if record.verdict is not Verdict.WRONG_RESULT or _is_measured(record):
        return None
    # What bounds an element, and which is the worst, are not the defect's own.
    text = re.sub(r" \([^()]*\)(?=;)| at \[[^]]*]|, bound \S+$", "\0", record.headline)
    pieces = re.split(rf"(shape \[.*|\0|(?<![\w.]){_NUMBER})", text)
    return "".join(
        ".*" if piece == "\0" else _NUMBER if re.fullmatch(_NUMBER, piece) else re.escape(piece).replace("\\ ", " ")
        for piece in pieces
    )
