"""Which profiles a backend's records meet, by the rule of `certify` and with no waiver."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from edge_cts.reports.certification.manifest import Manifest
from edge_cts.reports.certification.outcome import (
    Outcome,
    assess,
    record_problems,
    required_slots,
    satisfies,
    slot_of,
)
from edge_cts.reports.certification.profile import Profile, load_profile, released
from edge_cts.reports.records import Record, Setup
from edge_cts.reports.runs import Run
from edge_cts.reports.text import counted

State = Literal["met", "not met", "not proven"]
_WEIGHT: dict[State, int] = {"not proven": 0, "met": 1, "not met": 2}


@dataclass(frozen=True)
class ProfileStanding:
    label: str
    state: State
    why: str = ""


def profile_standings(setup: Setup, sources: Iterable[tuple[Run, Sequence[Record]]]) -> list[ProfileStanding]:
    """Of those that cover the precision. Each run is judged alone, and a failure in any outweighs the others."""
    found = [each for run, records in sources for each in _of_one_run(setup, run, records)]
    by_label = {each.label: each for each in sorted(found, key=lambda each: _WEIGHT[each.state])}
    return [by_label[label] for label in sorted(by_label)]


def _of_one_run(setup: Setup, run: Run, records: Sequence[Record]) -> Iterator[ProfileStanding]:
    """Versions of a profile share their ids, so only the run can say which of them its cases are."""
    if not any(record.setup == setup and not record.lifted_limits for record in records):
        return
    stated = run.options.get("profiles") or run.profile_versions
    newest = {label.partition("@")[0]: label for label in released()}.values()
    for profile in (load_profile(label) for label in released() if label in (stated or newest)):
        if not profile.covered([setup.precision]):
            continue
        if stated:
            yield _standing(profile, setup, run, records)
        else:
            yield ProfileStanding(profile.label, "not proven", "the run does not say which version of its cases it had")


def _standing(profile: Profile, setup: Setup, run: Run, records: Sequence[Record]) -> ProfileStanding:
    claim = Manifest.model_construct(
        vendor="",
        product="",
        backend=setup.backend,
        targets=(setup.target,),
        precisions=(setup.precision,),
        profiles=(),
    )
    required = required_slots(claim, [profile])
    own = (_as_of(profile, record) for record in records if record.kind != "latency")
    held = [record for record in own if slot_of(record) in required]
    if problems := record_problems(claim, [profile], run, held):
        info = run.backends.get(setup.backend)
        failed = [each for each in held if info and not satisfies(each, info, required[slot_of(each)])]
        if failed and run.seed == profile.seed:
            return ProfileStanding(profile.label, "not met", _failing(failed))
        return ProfileStanding(profile.label, "not proven", problems[0])
    (result,) = assess(claim, [profile], run, held)
    if result.outcome is Outcome.CONFORMANT:
        return ProfileStanding(profile.label, "met")
    failed = [finding.record for finding in result.failed]
    return ProfileStanding(profile.label, "not met", _failing(failed) if failed else result.objections[0])


def _as_of(profile: Profile, record: Record) -> Record:
    """`certify` adds the label to a case that two of its profiles define differently."""
    id = record.id.removesuffix(f"#{profile.label}")
    return record if id == record.id else record.model_copy(update={"id": id})


def _failing(records: Sequence[Record]) -> str:
    return f"{counted(len(records), 'case')} did not pass, such as {records[0].id}"
