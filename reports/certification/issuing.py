"""Turns the results folder of a certification run, or those of its shards, into the certificate file."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from edge_cts.reports.certification import certificate as files
from edge_cts.reports.certification.archive import Unsound, pack, unpack
from edge_cts.reports.certification.certificate import Certificate
from edge_cts.reports.certification.face import pages
from edge_cts.reports.certification.manifest import Manifest, parse_manifest
from edge_cts.reports.certification.outcome import record_problems
from edge_cts.reports.certification.profile import Profile, load_profile, released
from edge_cts.reports.certification.verification import verify
from edge_cts.reports.certification.withholding import public_log, public_manifest, public_record, public_run
from edge_cts.reports.differences import differing_values
from edge_cts.reports.records import Record
from edge_cts.reports.runs import RECORDS_FILE, RUN_FILE, Options, Run, read_results


class CannotIssue(Exception):
    pass


def run_options(manifest: Manifest, profiles: Sequence[Profile], shard: tuple[int, int]) -> Options:
    """For run.json. Names and waivers are left out: they may change without a new run."""
    claim = {
        "backend": manifest.backend,
        "backend_options": manifest.backend_options,
        "targets": sorted(manifest.targets),
        "precisions": sorted(manifest.precisions),
        "profiles": {profile.label: profile.digest for profile in profiles},
    }
    return {"certify": claim, "shard": f"{shard[0]}/{shard[1]}", "profiles": sorted(p.label for p in profiles)}


def log_path(folder: Path, run: Run) -> Path:
    """Named after its run, since a folder may be used for another."""
    return folder / f"run-{run.started:%Y%m%d-%H%M%S-%f}.log"


def issue(
    folders: Sequence[Path], content: bytes, manifest: Manifest, profiles: list[Profile], key: Path | None
) -> tuple[Certificate, bytes]:
    """`content` is the manifest as it was written. Raises CannotIssue, UnreadableResults or KeyTrouble."""
    shards = [(folder, *read_results(folder)) for folder in folders]
    manifest = manifest.among(shards[0][1].backends)
    profiles = _as_run(manifest, profiles, shards[0][1])
    run = _joined([(folder, run) for folder, run, _ in shards], run_options(manifest, profiles, (1, 1)))
    records = [record for _, _, own in shards for record in own if record.kind != "latency"]
    latency = [record for _, _, own in shards for record in own if record.kind == "latency"]
    run.record_count = len(records)
    if problems := record_problems(manifest, profiles, run, records):
        raise CannotIssue("; ".join(problems))
    try:
        log = b"".join(public_log(log_path(folder, own).read_bytes()) for folder, own, _ in shards)
    except OSError as error:
        raise CannotIssue(f"{error.filename}: {error.strerror}; copy the whole results folder") from error

    claimed, content = manifest.backend_options, public_manifest(content)
    certificate = Certificate(
        parse_manifest(files.MANIFEST_FILE, content).among(run.backends),
        profiles,
        public_run(run, claimed),
        [public_record(record, claimed) for record in records],
        datetime.now(UTC),
        latency=[public_record(record, claimed) for record in latency],
    )
    members = {
        files.STATEMENT_FILE: certificate.statement().model_dump_json(indent=1).encode() + b"\n",
        files.MANIFEST_FILE: content,
        **{name: each.file for name, each in zip(files.PROFILE_FILES, certificate.own_profiles, strict=False)},
        RUN_FILE: certificate.run.model_dump_json(indent=1).encode() + b"\n",
        RECORDS_FILE: _lines(certificate.records),
        files.LATENCY_FILE: _lines(certificate.latency),
        files.LOG_FILE: log,
        **pages(certificate),
    }
    packed = pack(members, key)
    try:
        return verify(unpack(packed)), packed
    except Unsound as error:
        raise CannotIssue(f"the certificate would not verify: {'; '.join(error.args)}") from error


def _as_run(manifest: Manifest, profiles: Sequence[Profile], run: Run) -> list[Profile]:
    """A name without a version means the one that was the newest when the run was made."""
    ran = {label.partition("@")[0]: label for label in released() if label in run.options.get("profiles", ())}
    return [
        load_profile(ran[profile.name])
        if "@" not in claimed and profile.name in ran
        else profile.defined_by(run.sources)
        for claimed, profile in zip(manifest.profiles, profiles, strict=True)
    ]


def _joined(shards: Sequence[tuple[Path, Run]], options: Options) -> Run:
    first_folder, first = shards[0]
    given: dict[str, Path] = {}
    for folder, run in shards:
        if "certify" not in run.options:
            raise CannotIssue(f"{folder} was not written by edge-cts certify, and no other run counts")
        if changed := next(_differences(run.options["certify"], options["certify"]), None):
            raise CannotIssue(f"{folder} and the manifest are of different claims: {changed}; run it again")
        if not run.complete:
            raise CannotIssue(f"{folder} is incomplete; finish it with --resume")
        if changed := next(_differences(_conditions(first), _conditions(run)), None):
            raise CannotIssue(f"{first_folder} and {folder} are not shards of one run: {changed}")
        if (shard := str(run.options["shard"])) in given:
            raise CannotIssue(f"{given[shard]} and {folder} are both shard {shard}")
        given[shard] = folder
    count = _conditions(first)["number of shards"]
    if missing := [shard for index in range(1, count + 1) if (shard := f"{index}/{count}") not in given]:
        raise CannotIssue(f"shard {missing[0]} is missing; give its folder with --from")
    whole = {name: value for name, value in first.options.items() if name != "shard"}
    return first.model_copy(update={"options": whole, "started": min(run.started for _, run in shards)})


def _conditions(run: Run) -> dict[str, Any]:
    """What must be the same in every shard."""
    compared = {"suite_version", "seed", "versions", "backends", "targets", "sources"}
    conditions = run.model_dump(mode="json", include=compared)
    conditions |= {name: value for name, value in run.options.items() if name != "shard"}
    return conditions | {"number of shards": int(str(run.options["shard"]).partition("/")[2])}


def _differences(first: dict[str, Any], second: dict[str, Any]) -> Iterator[str]:
    for name, one, other in differing_values(first, second):
        yield f"{name} is {json.dumps(one)[:100]} in one and {json.dumps(other)[:100]} in the other"


def _lines(records: Sequence[Record]) -> bytes:
    return "".join(record.model_dump_json() + "\n" for record in records).encode()
