"""A profile that a vendor has written. docs/certification.md describes each key."""

import re
from collections import Counter
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictInt, model_validator

from edge_cts.reference.limits import Limit
from edge_cts.reference.precision import PRECISIONS, Allowance
from edge_cts.reports import toml_files
from edge_cts.reports.certification.profile import SEED, WAIVER_CAP_PERCENT, Group, OwnPrecision, Profile, Terms
from edge_cts.reports.toml_files import LowerNames, Names, Text, matching

FORMAT_VERSION = 1
SIZE_LIMIT, MOST_CASES, _MOST_PRECISIONS = 128 * 1024, 2000, 16
_WORD = "[a-z0-9](?:[a-z0-9-]{0,30}[a-z0-9])?"


def _not_ours(name: str) -> str:
    if "edgects" in name.replace("-", ""):
        raise ValueError("may not hold edge-cts, since the profile is not one of ours")
    return name


def _plain_ids(ids: tuple[str, ...]) -> tuple[str, ...]:
    for id in ids:
        if not re.fullmatch(r"\w[\w./+-]{0,127}", id, re.ASCII):
            raise ValueError(f'{id[:80]!r} is no id; list each case, such as "conv2d/plain", with no patterns')
    return ids


# No name of ours has a slash, so none that we release later can be taken either.
Name = Annotated[
    Text,
    matching(f"{_WORD}/{_WORD}", 'your name, a slash and the profile\'s, in small letters, such as "acme/camera"'),
    AfterValidator(_not_ours),
]
Module = Annotated[Text, matching(r"(?!.*\.py$)[A-Za-z_][\w.]{0,127}", 'a name to import, such as "acme.cases"')]


class OwnGroup(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    cases: Annotated[Names, AfterValidator(_plain_ids), Field(min_length=1, examples=['["conv2d/plain"]'])]
    precisions: LowerNames = ()
    may_decline: StrictBool = False
    module: Module | None = None


class OwnProfile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = FORMAT_VERSION
    name: Annotated[Name, Field(examples=['"acme/camera"'])]
    version: Annotated[StrictInt, Field(ge=1, le=9999, examples=["1"])]
    summary: Annotated[Text, Field(max_length=200, examples=['"What our camera pipeline needs"'])]
    precisions: Annotated[LowerNames, Field(min_length=1, max_length=_MOST_PRECISIONS, examples=['["fp32"]'])]
    allowances: tuple[Allowance, ...] = ()
    limits: tuple[Limit, ...] = ()
    targets: Annotated[Names, Field(max_length=64)] = ()
    waiver_cap_percent: Annotated[StrictInt, Field(ge=0, le=WAIVER_CAP_PERCENT)] = WAIVER_CAP_PERCENT
    own_precision: tuple[OwnPrecision, ...] = ()
    group: Annotated[tuple[OwnGroup, ...], Field(min_length=1, examples=['[{ cases = ["conv2d/plain"] }]'])]

    @model_validator(mode="after")
    def _its_precisions_are_defined(self) -> Self:
        defined = [each.name for each in self.own_precision]
        for name, count in Counter(defined).items():
            if name in PRECISIONS:
                raise ValueError(f"own_precision: {name} is one of ours, and cannot be redefined")
            if count > 1 or name not in self.precisions:
                raise ValueError(f"own_precision: {name} must be defined once, and listed in precisions")
        for name in self.precisions:
            if name not in (known := [*PRECISIONS, *defined]):
                advice = f"define it below [[own_precision]], or choose another: {toml_files.suggestion(name, known)}"
                raise ValueError(f"precisions: unknown precision {name!r}; {advice}")
        for number, group in enumerate(self.group, 1):
            if others := [name for name in group.precisions if name not in self.precisions]:
                raise ValueError(f"group {number} precisions: {others[0]} is not among the profile's precisions")
        return self

    @model_validator(mode="after")
    def _it_asks_something(self) -> Self:
        if sum(len(group.cases) for group in self.group) > MOST_CASES:
            raise ValueError(f"it may list {MOST_CASES:,} cases at most")
        for precision in self.precisions:
            groups = [group for group in self.group if precision in (group.precisions or self.precisions)]
            if all(group.may_decline for group in groups):
                raise ValueError(f"no case must pass at {precision}; add a [[group]] without may_decline")
            for id, count in Counter(id for group in groups for id in group.cases).items():
                if count > 1:
                    raise ValueError(f"{id} is in two groups at {precision}; keep one")
        return self

    def terms(self) -> Terms:
        """The order of a list is no part of them. The cases' definitions are those that a run records."""
        groups = (
            Group(
                precisions=tuple(sorted(group.precisions or self.precisions)),
                may_decline=group.may_decline,
                module=group.module,
                cases=dict.fromkeys(group.cases, ""),
            )
            for group in self.group
        )
        return Terms(
            name=self.name,
            version=self.version,
            summary=" ".join(self.summary.split()),
            seed=SEED,
            waiver_cap_percent=self.waiver_cap_percent,
            allowances=dict.fromkeys(self.precisions, tuple(sorted(set(map(str, self.allowances))))),
            limits=dict.fromkeys(map(str, self.limits), ()),
            targets=tuple(sorted(self.targets)),
            own_precisions=tuple(sorted(self.own_precision, key=lambda each: each.name)),
            groups=tuple(groups),
        )


def names_a_file(claimed: str) -> bool:
    """Of an entry in a manifest's `profiles`."""
    return claimed.lower().endswith(".toml")


def parse_own_profile(name: object, content: bytes) -> Profile:
    """Raises BadFile."""
    toml_files.refuse_if_costly(name, content, SIZE_LIMIT)
    terms = toml_files.parse(name, content, OwnProfile, FORMAT_VERSION).terms()
    return Profile(**dict(terms), digest=terms.computed_digest(), file=content)
