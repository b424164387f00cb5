"""Opens a certificate, and trusts nothing in it that can be worked out again."""

import io
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import TypeVar

from pydantic import BaseModel, FiniteFloat, ValidationError

from edge_cts.reports.certification import certificate as files
from edge_cts.reports.certification.archive import CHECKSUMS, SIGNATURE, Archive, Unsound
from edge_cts.reports.certification.certificate import FORMAT_VERSION, Certificate, Statement
from edge_cts.reports.certification.limits import MOST_RECORDS, overlong_declarations, oversized
from edge_cts.reports.certification.manifest import Manifest, parse_manifest
from edge_cts.reports.certification.outcome import false_passes, listing, record_problems
from edge_cts.reports.certification.own_profile import parse_own_profile
from edge_cts.reports.certification.profile import Profile, UnknownProfile, load_profile
from edge_cts.reports.certification.signature import signer_of
from edge_cts.reports.records import Record
from edge_cts.reports.runs import RECORDS_FILE, RUN_FILE, Run
from edge_cts.reports.toml_files import BadFile

_Model = TypeVar("_Model", bound=BaseModel)
_CLOCK_SKEW = timedelta(minutes=15)
_MEMBERS = {*files.MEMBERS, CHECKSUMS}
_OPTIONAL = {SIGNATURE, *files.PROFILE_FILES}


class NewerFormat(Exception):
    pass


class _Versioned(BaseModel):
    format_version: int


class _Measured(BaseModel):
    """A Record drops a metric that is not finite, and would so hide an infinite error."""

    metrics: dict[str, FiniteFloat | None] = {}


def verify(archive: Archive, trusted_keys: Sequence[str] | None = None) -> Certificate:
    """Raises Unsound. With `trusted_keys`, which are fingerprints, one of them must have signed it."""
    members = archive.members
    if problems := list(oversized(members)):
        raise Unsound(*problems)
    _check_members(members)
    signer = _signer(members, trusted_keys)
    statement = _parsed(Statement, members[files.STATEMENT_FILE], files.STATEMENT_FILE)
    run = _parsed(Run, members[RUN_FILE], RUN_FILE)
    if problems := list(overlong_declarations(run)):
        raise Unsound(*problems)
    try:
        manifest = parse_manifest(files.MANIFEST_FILE, members[files.MANIFEST_FILE]).among(run.backends)
    except BadFile as error:
        raise Unsound(str(error)) from error
    own = _own_profiles(manifest, members)
    profiles = [profile.defined_by(run.sources) for profile in _profiles(manifest, statement, own)]
    records, latency = list(_records(members, RECORDS_FILE)), list(_records(members, files.LATENCY_FILE))

    problems = record_problems(manifest, profiles, run, records) + _latency_problems(manifest, latency)
    problems += [] if run.complete else ["the run is incomplete"]
    ended = _ended(statement, run)
    problems += [f"{expired}, before the run of {ended}" for expired in manifest.expired_waivers(ended)]
    if problems:
        raise Unsound(*problems)
    certificate = Certificate(manifest, profiles, run, records, statement.issued, signer, latency)
    if problems := _misstatements(statement, certificate.statement()):
        raise Unsound(*problems)
    # Last, since any of the causes above says more.
    if not archive.sealed:
        raise Unsound("the file was changed or packed again: it does not match the checksum at its end")
    return certificate


def _check_members(members: Mapping[str, bytes]) -> None:
    if stated := members.get(files.STATEMENT_FILE):
        version = _parsed(_Versioned, stated, files.STATEMENT_FILE).format_version
        if version > FORMAT_VERSION:
            raise NewerFormat(f"it has format {version}, and this edge-cts reads up to {FORMAT_VERSION}; upgrade")
    problems = [f"the member {name} is missing" for name in sorted(_MEMBERS - members.keys())]
    problems += [f"the member {name} does not belong" for name in sorted(members.keys() - _MEMBERS - _OPTIONAL)]
    if problems:
        raise Unsound(*problems)


def _signer(members: Mapping[str, bytes], trusted_keys: Sequence[str] | None) -> str | None:
    signer = None
    if SIGNATURE in members and not (signer := signer_of(members[CHECKSUMS], members[SIGNATURE])):
        raise Unsound("bad signature: it is damaged, or the contents were changed after signing")
    if trusted_keys is not None and signer not in trusted_keys:
        found = f"it was signed by another key, {signer}" if signer else "the file is not signed"
        raise Unsound(f"bad signature: {found}")
    return signer


def _own_profiles(manifest: Manifest, members: Mapping[str, bytes]) -> dict[str, Profile]:
    """By the manifest's name for each. The file of that name is never opened."""
    names = dict(zip(files.PROFILE_FILES, manifest.own_profiles, strict=False))
    for name in files.PROFILE_FILES:
        if (name in names) != (name in members):
            raise Unsound(f"the member {name} {'is missing' if name in names else 'does not belong'}")
    try:
        own = {claimed: parse_own_profile(name, members[name]) for name, claimed in names.items()}
    except BadFile as error:
        raise Unsound(str(error)) from error
    for profile in own.values():
        if sum(1 for _ in profile.requirements("", manifest.precisions)) * len(manifest.targets) > MOST_RECORDS:
            raise Unsound(f"the claim of {profile.label} is too large: the limit is {MOST_RECORDS:,} records")
    return own


def _profiles(manifest: Manifest, statement: Statement, own: Mapping[str, Profile]) -> list[Profile]:
    """A manifest's `vision` means the version that was the newest then, which the statement names."""
    stated = {label.partition("@")[0]: label for label in statement.profiles}
    try:
        profiles = [own.get(claimed) or load_profile(stated.get(claimed, claimed)) for claimed in manifest.profiles]
        manifest.check_claims(profiles)
    except UnknownProfile as error:
        raise Unsound(f"{error} (a later edge-cts may know it)") from error
    except ValueError as error:
        raise Unsound(f"{files.MANIFEST_FILE}: {error}") from error
    for profile in profiles:
        if statement.profiles.get(profile.label, profile.digest) != profile.digest:
            known = "the file that it holds" if profile.is_own else "the released one"
            raise Unsound(f"unknown profile: the digest of its {profile.label} is not that of {known}")
    return profiles


def _records(members: Mapping[str, bytes], name: str) -> Iterator[Record]:
    for number, line in enumerate(io.BytesIO(members[name]), 1):
        if line != b"\n":
            where = f"{name}, line {number}"
            _parsed(_Measured, line, where)
            yield _parsed(Record, line, where)


def _latency_problems(manifest: Manifest, latency: Sequence[Record]) -> list[str]:
    """The report shows these beside the cases, so none may pose as one."""
    foreign = [each.id for each in latency if (each.kind, each.backend) != ("latency", manifest.backend)]
    return listing(f"foreign record in {files.LATENCY_FILE}", foreign) + false_passes(latency)


def _ended(statement: Statement, run: Run) -> date:
    if not all(2000 < moment.year < 9999 for moment in (statement.issued, run.started)):
        raise Unsound("the date of the run is not a possible one")
    ended, now = max(statement.issued.astimezone(UTC), run.started.astimezone(UTC)), datetime.now(UTC)
    if ended > now + _CLOCK_SKEW:
        raise Unsound(f"it is dated {ended:%Y-%m-%d %H:%M} UTC, in the future: here it is {now:%Y-%m-%d %H:%M} UTC")
    return ended.date()


def _misstatements(stated: Statement, true: Statement) -> list[str]:
    problems = [
        f"it states that {said.profile} on {said.target} is {said.outcome}, but by its records it is {found.outcome}"
        for said, found in zip(stated.outcomes, true.outcomes, strict=False)
        if said.outcome != found.outcome
    ]
    differing = [name for name, value in true if getattr(stated, name) != value and name != "format_version"]
    return problems or [f"{files.STATEMENT_FILE}: {name} does not agree with the records" for name in differing]


def _parsed(model: type[_Model], content: bytes, where: str) -> _Model:
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Unsound(f"{where} is damaged: {' '.join(map(str, [*problem['loc'], problem['msg']]))}") from error
