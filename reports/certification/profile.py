"""A profile is a versioned must-pass list. The released ones are the JSON files in profiles/, and never change."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator

from edge_cts.reports.toml_files import suggestion

FOLDER = Path(__file__).parent / "profiles"


class UnknownProfile(ValueError):
    pass


class Group(BaseModel):
    """Cases that are held to the same terms. With an `implementation`, they are checks of one backend's pass."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    precisions: tuple[str, ...]
    may_decline: bool = False
    backend: str | None = None
    implementation: str | None = None
    cases: dict[str, str]  # the digest of each one's definition, by id


@dataclass(frozen=True)
class Requirement:
    id: str
    precision: str
    implementation: str | None
    may_decline: bool
    definition: str


class Terms(BaseModel):
    """All that a profile's digest covers."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    version: int
    summary: str
    seed: int
    waiver_cap_percent: int  # of the cases at each precision on each target
    allowances: dict[str, tuple[str, ...]]  # the precisions that it covers, and what may be claimed at each
    groups: tuple[Group, ...]

    def computed_digest(self) -> str:
        # Defaults are left out, so that a field added in a later release leaves released digests as they are.
        terms = self.model_dump(mode="json", exclude={"digest"}, exclude_defaults=True)
        return hashlib.sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()


class Profile(Terms):
    digest: str

    @model_validator(mode="after")
    def _unchanged(self) -> Self:
        if self.digest != self.computed_digest():
            raise ValueError(f"the profile {self.label} no longer matches its digest; install edge-cts again")
        return self

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    def covered(self, precisions: Sequence[str]) -> list[str]:
        return [precision for precision in precisions if precision in self.allowances]

    def requirements(self, backend: str, precisions: Sequence[str]) -> Iterator[Requirement]:
        """A backend's passes serve all its precisions, so they are checked whichever of those are claimed."""
        for group in self.groups:
            for precision in group.precisions:
                if group.backend == backend if group.implementation else precision in precisions:
                    for id, definition in group.cases.items():
                        yield Requirement(id, precision, group.implementation, group.may_decline, definition)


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
