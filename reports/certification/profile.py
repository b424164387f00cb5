"""A profile is a versioned must-pass list. The released ones are the JSON files in profiles/, and never change."""

import fnmatch
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StrictInt, model_validator

from edge_cts.reference.precision import FloatType, Precision
from edge_cts.reports.toml_files import suggestion

FOLDER = Path(__file__).parent / "profiles"
SEED, WAIVER_CAP_PERCENT = 0, 10  # of a new profile


class UnknownProfile(ValueError):
    pass


class OwnPrecision(BaseModel):
    """A vendor's. The bounds follow from it, so it is the profile that fixes it, and the adapter must agree."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Annotated[str, Field(max_length=32, examples=['"acme8"'])]
    dtype: FloatType = Precision.dtype
    activation_bits: Annotated[StrictInt, Field(ge=1, le=32)] | None = None
    weight_bits: Annotated[StrictInt, Field(ge=1, le=32)] | None = None
    sqnr_floor_db: FiniteFloat = Precision.sqnr_floor_db

    @model_validator(mode="after")
    def _is_a_row(self) -> Self:
        _ = self.row
        return self

    @property
    def row(self) -> Precision:
        return Precision(**dict(self))


class Group(BaseModel):
    """Cases that are held to the same terms. With an `implementation`, they are checks of one backend's pass."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    precisions: tuple[str, ...]
    may_decline: bool = False
    backend: str | None = None
    implementation: str | None = None
    module: str | None = None  # that has them, if they are a vendor's own
    cases: dict[str, str]  # the digest of each one's definition, by id


@dataclass(frozen=True)
class Requirement:
    id: str
    precision: str
    implementation: str | None
    may_decline: bool
    definition: str
    excused_by: frozenset[str] = frozenset()  # the permitted limits that it is beyond
    module: str | None = None


class Terms(BaseModel):
    """All that a profile's digest covers."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    version: int
    summary: str
    seed: int
    waiver_cap_percent: int  # of the cases at each precision on each target
    allowances: dict[str, tuple[str, ...]]  # the precisions that it covers, and what may be claimed at each
    # The limits that a backend may declare, each with the must-pass cases that are beyond it, and so excused.
    limits: dict[str, tuple[str, ...]] = {}
    targets: tuple[str, ...] = ()  # shell patterns, if it is not for all
    own_precisions: tuple[OwnPrecision, ...] = ()
    groups: tuple[Group, ...]

    def computed_digest(self) -> str:
        # Defaults are left out, so that a field added in a later release leaves released digests as they are.
        terms = self.model_dump(mode="json", exclude={"digest"}, exclude_defaults=True)
        return hashlib.sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()


class Profile(Terms):
    digest: str
    file: bytes = Field(default=b"", exclude=True, repr=False)  # of a vendor's own, as it was written

    @model_validator(mode="after")
    def _unchanged(self) -> Self:
        if self.digest != self.computed_digest():
            raise ValueError(f"the profile {self.label} no longer matches its digest; install edge-cts again")
        return self

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def is_own(self) -> bool:
        """A vendor's, and not one of ours."""
        return bool(self.file)

    def is_for(self, target: str) -> bool:
        return not self.targets or any(fnmatch.fnmatchcase(target, pattern) for pattern in self.targets)

    def defined_by(self, sources: Mapping[str, str]) -> Self:
        """A vendor's file lists ids only. Its cases are as the run found them, which its digest does not cover."""
        if not self.is_own:
            return self
        groups = []
        for group in self.groups:
            cases = {id: sources.get(source_name(group.module, id), "") for id in group.cases}
            groups.append(group.model_copy(update={"cases": cases}))
        return self.model_copy(update={"groups": tuple(groups)})

    def covered(self, precisions: Sequence[str]) -> list[str]:
        return [precision for precision in precisions if precision in self.allowances]

    def requirements(self, backend: str, precisions: Sequence[str]) -> Iterator[Requirement]:
        """A backend's passes serve all its precisions, so they are checked whichever of those are claimed."""
        for group in self.groups:
            for precision in group.precisions:
                if group.backend == backend if group.implementation else precision in precisions:
                    for id, definition in group.cases.items():
                        limits = frozenset(limit for limit, beyond in self.limits.items() if id in beyond)
                        terms = group.may_decline, definition, limits, group.module
                        yield Requirement(id, precision, group.implementation, *terms)


def source_name(module: str | None, id: str) -> str:
    """A case's key in `Run.sources`."""
    return f"{module}:{id}" if module else id


def released() -> list[str]:
    """The label of each, such as `vision@1`, with the versions of a name from oldest to newest."""
    found = (path.stem.rpartition("-") for path in FOLDER.glob("*.json"))
    return [f"{name}@{version}" for name, version in sorted((name, int(version)) for name, _, version in found)]


def load_profile(claimed: str) -> Profile:
    """`vision` is the newest version of that profile, and `vision@1` is that version."""
    labels = released()
    fitting = [label for label in labels if claimed.lower() in (label, label.partition("@")[0])]
    if not fitting:
        known = labels if "@" in claimed else dict.fromkeys(label.partition("@")[0] for label in labels)
        raise UnknownProfile(f"unknown profile {claimed!r}; {suggestion(claimed, known)}")
    return Profile.model_validate_json((FOLDER / f"{fitting[-1].replace('@', '-')}.json").read_bytes())
