"""The installed cases and checks that the ids of a profile stand for."""

import functools
from collections.abc import Iterable, Mapping

from edge_cts.certification import superseded
from edge_cts.certification.definitions import case_digest, digest_of
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.checks.rules import Check, all_checks
from edge_cts.conformance.harness.checks.running import run_check
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.sources import CATALOGUE, Address, cases_in
from edge_cts.reports.certification.manifest import Manifest
from edge_cts.reports.certification.outcome import Slot, listing
from edge_cts.reports.certification.profile import Profile, Requirement
from edge_cts.reports.records import Record


@functools.cache
def installed_checks(backend: str) -> dict[Slot, Check]:
    checks = (check for check in all_checks() if check.row.backend == backend)
    return {Slot(check.row.id, check.row.precision, None, check.implementation): check for check in checks}


def installed_definition(requirement: Requirement, backend: str, seed: int) -> str | None:
    """None if there is no such case."""
    if requirement.implementation:
        slot = Slot(requirement.id, requirement.precision, None, requirement.implementation)
        check = installed_checks(backend).get(slot)
        return _check_digest(check, seed) if check else None
    exists = requirement.id in cases_in(requirement.module or CATALOGUE)
    return case_digest(address_of(requirement, seed).case(), seed) if exists else None


def address_of(requirement: Requirement, seed: int) -> Address:
    """In the catalogue, unless the profile defines the case as one that is superseded, or a vendor's own."""
    if requirement.module:
        return Address(requirement.id, requirement.module)
    earlier = cases_in(superseded.MODULE).get(superseded.PREFIX + requirement.id)
    if earlier and case_digest(earlier, seed) == requirement.definition:
        return Address(earlier.id, superseded.MODULE)
    return Address(requirement.id)


def _check_digest(check: Check, seed: int) -> str:
    case = check.row.case
    return case_digest(case, seed) if isinstance(case, Case) else digest_of([case_digest(case.case, seed), case.flow])


def refuse_if_changed(manifest: Manifest, profiles: Iterable[Profile]) -> None:
    for profile in profiles:
        distinct = {each.id: each for each in profile.requirements(manifest.backend, manifest.precisions)}
        changed = [
            id
            for id, requirement in distinct.items()
            if installed_definition(requirement, manifest.backend, profile.seed) != requirement.definition
        ]
        for problem in listing(f"the installed cases are not those of {profile.label}", changed):
            ours = "an unedited edge-cts, with versions of torch and numpy that it lists"
            raise UsageError(f"{problem}. Install {'the versions that were certified' if profile.is_own else ours}")


def run_slot(runner: Runner, backend: str, required: Mapping[Slot, Requirement], slot: Slot) -> Record:
    requirement = required[slot]
    if slot.implementation:
        record = run_check(runner, installed_checks(backend)[slot._replace(id=requirement.id)])
    else:
        address = address_of(requirement, runner.settings.seed)
        record = runner.run(address, backend, requirement.precision, str(slot.target))
    return record.model_copy(update={"id": slot.id})
