"""Writes the JSON file of each profile in profile_lists.py that has none yet. A released file is never rewritten.

python tools/release_profiles.py
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn

import torch
from profile_lists import DRAFTS, Cases, Draft

from edge_cts.backends.base import Allowance, Backend, Limit
from edge_cts.certification.must_pass import installed_definition
from edge_cts.conformance.harness.declared_limits import BeyondLimits
from edge_cts.conformance.harness.delegation import subject_of
from edge_cts.conformance.harness.preparation import hold_to_limits, prepare
from edge_cts.conformance.harness.sources import Address
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports.certification.profile import (
    FOLDER,
    SEED,
    WAIVER_CAP_PERCENT,
    Group,
    Profile,
    Requirement,
    Terms,
    load_profile,
    released,
)


def ids_in(listed: str) -> Iterator[str]:
    family = ""
    for word in listed.split():
        if word.endswith(":"):
            family = word[:-1]
        else:
            yield f"{family}/{word}"


def group_of(cases: Cases) -> Group:
    digests = {}
    for id in ids_in(cases.listed):
        requirement = Requirement(id, cases.precisions[0], cases.implementation, cases.may_decline, definition="")
        digests[id] = installed_definition(requirement, cases.backend or "", SEED) or sys.exit(f"there is no {id}")
    terms = {name: value for name, value in vars(cases).items() if name != "listed"}
    return Group(**terms, cases=digests)


def excused_by_limits(draft: Draft) -> dict[str, tuple[str, ...]]:
    beyond: dict[str, tuple[str, ...]] = dict.fromkeys(draft.limits, ())
    for id in (id for cases in draft.cases if not cases.may_decline for id in ids_in(cases.listed)):
        try:
            hold_to_limits(Address(id).case().model(SEED), list(map(Limit, draft.limits)))
        except BeyondLimits as error:
            beyond |= {limit: (*beyond[limit], id) for limit in error.outcome.limits}
    return beyond


def profile_of(draft: Draft) -> Profile:
    terms = Terms(
        name=draft.name,
        version=draft.version,
        summary=draft.summary,
        seed=SEED,
        waiver_cap_percent=WAIVER_CAP_PERCENT,
        allowances=draft.allowances,
        limits=excused_by_limits(draft),
        groups=tuple(map(group_of, draft.cases)),
    )
    return Profile(**dict(terms), digest=terms.computed_digest())


class _Declaring(Backend):
    """Stands for any backend in the suite's own work on a case, which reads only what an adapter declares."""

    def lower(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError

    load = lower


def _trials(profile: Profile) -> list[tuple[Requirement, tuple[str, ...]]]:
    requirements = profile.requirements("", list(profile.allowances))
    return [(replace(each, may_decline=False), profile.allowances[each.precision]) for each in requirements]


def unjudgeable(profile: Profile) -> Iterator[str]:
    """The cases that would be `invalid` for some backend, which nobody could then certify.

    Checks are not tried, nor is what a released profile holds on the same terms.
    """
    tried = {each for label in released() for each in _trials(load_profile(label))}
    for requirement, _ in (each for each in _trials(profile) if each not in tried):
        case, precision = Address(requirement.id).case(), str(requirement.precision)
        if not case.applies_to(PRECISIONS[precision]):
            yield f"{case.id} does not apply to {precision}"
        # The tightest bounds, which eager PyTorch might miss, and the loosest, which might judge nothing.
        extremes: list[tuple[tuple[str, ...], torch.dtype]] = [((), torch.float16)]
        extremes += [(profile.allowances[precision], torch.float16)] if precision != "fp32" else []
        extremes += [((), torch.float32)] if precision == "fp16" else []
        for allowances, dtype in extremes if precision not in ("16a8w", "16a4w") else ():  # these two are as int8
            declared = {"allowances": frozenset(map(Allowance, allowances)), "fp16_dtype": dtype}
            try:
                prepared = prepare(case, type("Declaring", (_Declaring,), declared)(), precision, profile.seed)
                subject_of(prepared)
                doubt = prepared.expectation.loose
            except Exception as error:
                doubt = repr(error)
            if doubt:
                yield f"{case.id} at {precision}: {doubt}"


def main() -> None:
    for draft in DRAFTS:
        profile, path = profile_of(draft), FOLDER / f"{draft.name}-{draft.version}.json"
        if not path.exists():
            if problems := list(unjudgeable(profile)):
                sys.exit("\n".join(problems))
            path.write_text(profile.model_dump_json(indent=1, exclude_defaults=True) + "\n", encoding="utf-8")
            print(f"released {profile.label}: {profile.digest}")
        elif Profile.model_validate_json(path.read_bytes()) != profile:
            sys.exit(f"{profile.label} is released, and its list or its cases have changed: give it a new version")


if __name__ == "__main__":
    main()
