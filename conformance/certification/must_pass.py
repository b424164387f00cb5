"""The installed cases and checks that the ids of a profile stand for."""

import functools
from collections.abc import Iterable

from edge_cts.conformance.certification.definitions import case_digest, digest_of
from edge_cts.conformance.checks import Check
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.sources import CATALOGUE, Address, cases_in
from edge_cts.conformance.suites import lowerings, pipelines
from edge_cts.conformance.suites.lowerings.cases import BY_NAME
from edge_cts.reports.certification.manifest import Manifest
from edge_cts.reports.certification.outcome import Slot, listing
from edge_cts.reports.certification.profile import Profile, Requirement
from edge_cts.reports.records import Record


@functools.cache
def installed_checks(backend: str) -> dict[Slot, Check]:
    """Of the suites that watch what an adapter really runs."""
    checks = (check for suite in (pipelines, lowerings) for check in suite.checks(()) if check.backend == backend)
    return {Slot(check.id, check.precision, None, check.implementation): check for check in checks}


def installed_definition(requirement: Requirement, backend: str, seed: int) -> str | None:
    """None if there is no such case."""
    if requirement.implementation:
        slot = Slot(requirement.id, requirement.precision, None, requirement.implementation)
        check = installed_checks(backend).get(slot)
        return _check_digest(check, seed) if check else None
    case = cases_in(CATALOGUE).get(requirement.id)
    return case_digest(case, seed) if case else None


def _check_digest(check: Check, seed: int) -> str:
    if of_a_pass := pipelines.CASES.get(check.id):
        return digest_of([case_digest(of_a_pass.case, seed), of_a_pass.flow])
    return case_digest(BY_NAME[check.id.removeprefix(f"lowerings/{check.backend}/")], seed)


def refuse_if_changed(manifest: Manifest, profiles: Iterable[Profile]) -> None:
    for profile in profiles:
        distinct = {each.id: each for each in profile.requirements(manifest.backend, manifest.precisions)}
        changed = [
            id
            for id, requirement in distinct.items()
            if installed_definition(requirement, manifest.backend, profile.seed) != requirement.definition
        ]
        for problem in listing(f"the installed cases are not those of {profile.label}", changed):
            raise UsageError(f"{problem}. Install an unedited edge-cts, with versions of torch and numpy that it lists")


def run_slot(runner: Runner, backend: str, slot: Slot) -> Record:
    if slot.implementation:
        return runner.run_check(installed_checks(backend)[slot])
    return runner.run(Address(slot.id), backend, str(slot.precision), str(slot.target))
