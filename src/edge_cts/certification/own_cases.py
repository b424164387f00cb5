"""Holds a vendor's own profile against what is installed: its cases, and the adapter's own precisions."""

import json
from collections.abc import Sequence

from edge_cts.certification.definitions import case_digest
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.harness.selection import unknown
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.reference.precision import precision_named
from edge_cts.reports.certification.manifest import Manifest
from edge_cts.reports.certification.profile import Profile, Requirement, source_name

_ROOM = 192 * 1024  # of run.json, for the digests


def own_definitions(manifest: Manifest, profiles: Sequence[Profile]) -> dict[str, str]:
    """The digest of each case that the vendor's own profiles ask of this claim, for `Run.sources`."""
    definitions = {}
    for profile in (each for each in profiles if each.is_own):
        rows = [each.row for each in profile.own_precisions]
        for requirement in profile.requirements(manifest.backend, manifest.precisions):
            try:
                case, name = _installed(requirement), source_name(requirement.module, requirement.id)
                if not case.applies_to(precision_named(requirement.precision, rows)):
                    advice = "move it to a [[group]] with other precisions"
                    raise UsageError(f"the case {case.id} is not run at {requirement.precision}; {advice}")
                if name not in definitions:
                    definitions[name] = _digest(case, profile.seed)
            except UsageError as error:
                raise UsageError(f"{profile.label}: {error}") from error
    if len(json.dumps(definitions, indent=2)) > _ROOM:
        raise UsageError(f"your own profiles have {len(definitions):,} cases, too many for one certificate: split it")
    return definitions


def _installed(requirement: Requirement) -> Case:
    id, module = requirement.id, requirement.module
    try:
        cases = cases_in(module or CATALOGUE)
    except UsageError as error:
        raise UsageError(str(error).replace("--cases", "the module", 1)) from error
    if id not in cases:
        advice = f"{module} does not have it" if module else "for one of your own, give its group a module"
        raise UsageError(f"{unknown('case', id, cases)} ({advice})")
    if module and id in cases_in(CATALOGUE):
        raise UsageError(f"the id {id} is that of one of our cases; give the one in {module} another")
    return cases[id]


def _digest(case: Case, seed: int) -> str:
    try:
        return case_digest(case, seed)
    except Exception as error:
        raise UsageError(f"the case {case.id} cannot be in a profile: {first_line(error)}") from error
