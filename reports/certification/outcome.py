"""Works out the outcome from the records. `certify` and `verify` both do, with this one code."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from edge_cts.reports.certification.contradictions import against_its_pass
from edge_cts.reports.certification.manifest import Manifest
from edge_cts.reports.certification.profile import Profile, Requirement
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import BackendInfo, Run

_SHOWN = 5


class Outcome(StrEnum):
    CONFORMANT = "conformant"
    WITH_WAIVERS = "conformant with waivers"
    NOT_CONFORMANT = "not conformant"


class Slot(NamedTuple):
    """A place for exactly one record. A check of a pass has no target: it is made once, and counts on each."""

    id: str
    precision: str | None
    target: str | None
    implementation: str | None

    def __str__(self) -> str:
        return f"{self.id} ({' '.join(filter(None, self[1:]))})"


@dataclass(frozen=True)
class Finding:
    """A must-pass case that did not pass."""

    record: Record
    verdict: Verdict
    why: str
    waivers: tuple[int, ...]  # those that excuse it, counted from 1


@dataclass(frozen=True)
class Result:
    """One profile on one target."""

    profile: Profile
    target: str
    precisions: list[str]
    emulated: bool
    allowances: list[str]
    passed: int
    declined: int  # where the profile permits it
    excused: list[Record]  # those of the declined that must pass but for a limit
    findings: list[Finding]
    objections: list[str]  # what no waiver can excuse
    note: str

    @property
    def waived(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.waivers]

    @property
    def failed(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.waivers]

    @property
    def outcome(self) -> Outcome:
        if self.failed or self.objections:
            return Outcome.NOT_CONFORMANT
        return Outcome.WITH_WAIVERS if self.waived else Outcome.CONFORMANT


def slot_of(record: Record) -> Slot:
    return Slot(record.id, record.precision, None if record.implementation else record.target, record.implementation)


def required_slots(manifest: Manifest, profiles: Sequence[Profile]) -> dict[Slot, Requirement]:
    """In a fixed order, with the targets of a case side by side. A case that two profiles share is run once."""
    named = (pair for own in _named_requirements(manifest, profiles).values() for pair in own.items())
    return {_on(target, slot): each for slot, each in named for target in manifest.targets}


def _named_requirements(manifest: Manifest, profiles: Sequence[Profile]) -> dict[str, dict[Slot, Requirement]]:
    """By profile, on no target. A case that they define differently has a record for each, such as `ID#vision@1`."""
    listed = {p.label: list(p.requirements(manifest.backend, manifest.precisions)) for p in profiles}
    definitions = defaultdict(set)
    for each in itertools.chain(*listed.values()):
        definitions[each.id, each.precision].add(each.definition)

    def slot(label: str, each: Requirement) -> Slot:
        shared = len(definitions[each.id, each.precision]) == 1
        return Slot(each.id if shared else f"{each.id}#{label}", each.precision, None, each.implementation)

    return {label: {slot(label, each): each for each in own} for label, own in listed.items()}


def _on(target: str, slot: Slot) -> Slot:
    return slot if slot.implementation else slot._replace(target=target)


def record_problems(manifest: Manifest, profiles: Sequence[Profile], run: Run, records: Sequence[Record]) -> list[str]:
    """Why no outcome can be worked out from these records. There is none if they are exactly those of the claim."""
    info = run.backends.get(manifest.backend)
    if info is None:
        return [f"the run is not of the backend {manifest.backend}"]
    problems = [f"the run does not describe the target {each}" for each in manifest.targets if each not in run.targets]
    problems += [f"{p.label} needs the seed {p.seed}, not {run.seed}" for p in profiles if p.seed != run.seed]
    problems += [
        f"the run was not made with the backend option {key}={value}"
        for key, value in manifest.backend_options.items()
        if info.options.get(key) != value
    ]
    required = required_slots(manifest, profiles)
    found: Counter[Slot] = Counter()
    foreign = []
    for record in records:
        fitting_kind = record.kind in (("pass", "lowering") if record.implementation else ("execution",))
        ours = fitting_kind and (record.backend, record.backend_options) == (manifest.backend, info.options)
        if ours and slot_of(record) in required:
            found[slot_of(record)] += 1
        else:
            foreign.append(f"{record.id} ({record.variant})")
    problems += listing("missing case", [slot for slot in required if slot not in found])
    problems += listing("duplicated case", [slot for slot, count in found.items() if count > 1])
    problems += listing("foreign case", foreign)
    problems += listing("lowering taken from the cache", [slot_of(record) for record in records if record.cached])
    undefined = [slot for slot, requirement in required.items() if not requirement.definition]
    problems += listing("case whose definition the run does not give", undefined)
    problems += precision_problems(manifest, profiles, info, records)
    return problems + _limit_problems(info, records) + false_passes(records)


def precision_problems(
    manifest: Manifest, profiles: Sequence[Profile], info: BackendInfo, records: Sequence[Record] = ()
) -> list[str]:
    """A precision of the vendor's own must be the same in its profile, its adapter and its records."""
    problems = []
    for profile in profiles:
        for row in (each.row for each in profile.own_precisions if each.name in manifest.precisions):
            found = [next((each for each in info.own_precisions if each.name == row.name), None)]
            found += [record.own_precision for record in records if record.precision == row.name]
            if others := [each for each in found if each != row]:
                problems.append(f"{profile.label} defines {row}, and the backend has {others[0] or 'no such row'}")
    return problems


def _limit_problems(info: BackendInfo, records: Sequence[Record]) -> list[str]:
    if info.limits_lifted or any(record.lifted_limits for record in records):
        return ["the run was made with --lift-limits"]
    beyond = [record for record in records if record.beyond_limits]
    undeclared = [slot_of(record) for record in beyond if not set(record.beyond_limits) <= set(info.limits)]
    judged = [slot_of(record) for record in beyond if record.verdict is not Verdict.DECLINED]
    problems = listing("case beyond a limit that the backend does not declare", undeclared)
    return problems + listing("case that is beyond a limit, and yet not declined", judged)


def false_passes(records: Iterable[Record]) -> list[str]:
    found = [f"{slot_of(record)}: {why}" for record in records if (why := against_its_pass(record))]
    return listing("a pass that its own record fails", found)


def listing(what: str, items: Sequence[object]) -> list[str]:
    more = f", and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return [f"{what}: {', '.join(map(str, items[:_SHOWN]))}{more}"] if items else []


def assess(manifest: Manifest, profiles: Sequence[Profile], run: Run, records: Sequence[Record]) -> list[Result]:
    """The records must have no `record_problems`."""
    by_slot = {slot_of(record): record for record in records}
    named = _named_requirements(manifest, profiles)
    return [
        _result(manifest, profile, target, run, [(r, by_slot[_on(target, s)]) for s, r in named[profile.label].items()])
        for profile in profiles
        for target in manifest.targets
    ]


def _result(
    manifest: Manifest, profile: Profile, target: str, run: Run, cases: Sequence[tuple[Requirement, Record]]
) -> Result:
    info, device = run.backends[manifest.backend], run.targets[target]
    records, numbered = [record for _, record in cases], list(enumerate(manifest.waiver, 1))
    findings, excused, verdicts = [], [], Counter[Verdict]()
    for requirement, record in cases:
        verdict, why = standing(record, info)
        if satisfies(record, info, requirement):
            verdicts[verdict] += 1
            excused += [record] if record.beyond_limits and not requirement.may_decline else []
        else:
            waivers = [n for n, waiver in numbered if waiver.excuses(requirement.id, verdict, record.precision, target)]
            findings.append(Finding(record, verdict, why, tuple(waivers)))

    precisions, allowances = profile.covered(manifest.precisions), sorted({*info.allowances, *device.allowances})
    with_a_pass = {record.precision for record in records if standing(record, info)[0] is Verdict.PASS}
    objections = [
        f"{profile.name} does not permit the allowance {allowance} at {precision}"
        for precision in precisions
        for allowance in allowances
        if allowance not in profile.allowances[precision]
    ]
    objections += [
        f"{profile.name} does not permit the limit {each}" for each in info.limits if each not in profile.limits
    ]
    objections += [f"no case passed at {each}" for each in precisions if each not in with_a_pass]
    objections += _over_the_cap(profile, records, findings)
    emulated = device.emulated or any(record.emulated and record.kind == "execution" for record in records)
    unobserved = any(group.implementation for group in profile.groups) and not any(r.implementation for r in records)
    note = "Its passes are judged by their results alone: the profile looks inside none of them." if unobserved else ""
    passed, declined = verdicts[Verdict.PASS], verdicts[Verdict.DECLINED]
    return Result(
        profile, target, precisions, emulated, allowances, passed, declined, excused, findings, objections, note
    )


def satisfies(record: Record, info: BackendInfo, requirement: Requirement) -> bool:
    """The profile says which of its cases a limit excuses. A record's own word is not enough."""
    verdict, _ = standing(record, info)
    may_decline = requirement.may_decline or not requirement.excused_by.isdisjoint(record.beyond_limits)
    return verdict is Verdict.PASS or (verdict is Verdict.DECLINED and may_decline)


def standing(record: Record, info: BackendInfo) -> tuple[Verdict, str]:
    """With `delegates = False` the harness passes whatever is right, even if a fallback's kernels did the work."""
    if record.verdict is Verdict.PASS and record.kind == "execution":
        share = record.delegated or 0
        if not (share > 0 if info.delegates else share == 1):
            return Verdict.DECLINED, f"right, but the adapter marks only {share:.0%} of the operators as delegated"
    return record.verdict, record.headline


def _over_the_cap(profile: Profile, records: Sequence[Record], findings: Sequence[Finding]) -> list[str]:
    """Each precision counts alone, and so do the checks, so that what is healthy does not pay for the rest.

    Nor does a case that a limit kept from being tried.
    """

    def part(record: Record) -> str:
        return "checks of passes" if record.implementation else f"cases at {record.precision}"

    totals, waived = Counter(part(record) for record in records if not record.beyond_limits), Counter[str]()
    for finding in findings:
        waived[part(finding.record)] += bool(finding.waivers)
    cap = profile.waiver_cap_percent
    return [
        f"{count} of the {totals[name]} {name} are waived, and the cap of {cap}% permits {totals[name] * cap // 100}"
        for name, count in waived.items()
        if count * 100 > totals[name] * cap
    ]
