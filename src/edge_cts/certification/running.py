"""Runs a manifest's claim into a results folder: one seed, and no packing, cache, filter or known defect."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from edge_cts.backends.registry import known_backends
from edge_cts.certification.build import build_digests
from edge_cts.certification.must_pass import refuse_if_changed, run_slot
from edge_cts.certification.own_cases import own_definitions
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.latency.measuring import measure_one
from edge_cts.conformance.harness.recording import new_run, reserved
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request, Selection, check_names, parse_request, parse_shard
from edge_cts.conformance.harness.sources import WORKLOADS, Address, cases_in
from edge_cts.reports.certification.issuing import log_path, run_options
from edge_cts.reports.certification.limits import MOST_RECORDS
from edge_cts.reports.certification.manifest import Manifest, starter_manifest
from edge_cts.reports.certification.outcome import Slot, precision_problems, required_slots, slot_of
from edge_cts.reports.certification.profile import Profile
from edge_cts.reports.certification.withholding import LOG_INDENT
from edge_cts.reports.records import Record
from edge_cts.reports.runs import BackendInfo

_LOG_TAIL = 16_000


def manifest_for(backend: str) -> str:
    """The text of one to start from."""
    request = parse_request(backend=backend)
    with Runner(request.settings) as runner:
        ((name, info),) = request.select(runner).backends.items()
    return starter_manifest(name, info.precisions, info.options, info.limits)


def run_claim(path: Path, manifest: Manifest, profiles: Sequence[Profile], shard: str | None, **options: Any) -> None:
    """`path` is the manifest's, and `options` are the command's own for `parse_request`."""
    manifest, part = manifest.among(known_backends()), parse_shard(shard)
    for key, backends, targets in (("backend", [manifest.backend], ()), ("targets", (), manifest.targets)):
        try:
            check_names(backends, (), targets)
        except UsageError as error:
            raise UsageError(f"{path}: {key}: {error}") from error
    request = claimed(manifest, manifest.backend_options, target=manifest.targets, seed=profiles[0].seed, **options)
    with reserved(request) as recording, Runner(request.settings) as runner:
        refuse_if_changed(manifest, [profile for profile in profiles if not profile.is_own])
        sources = own_definitions(manifest, profiles)
        required = required_slots(manifest, [profile.defined_by(sources) for profile in profiles])
        if (count := len(required)) > MOST_RECORDS:
            raise UsageError(f"the claim has {count:,} cases, and a certificate holds {MOST_RECORDS:,}: split it")
        run = new_run(request.settings, select_all(runner, request), run_options(manifest, profiles, part))
        info = run.backends[manifest.backend]
        for problem in precision_problems(manifest, profiles, info):
            raise UsageError(problem)
        slots, timed = _share(list(required), part), list(_workloads(manifest, info)) if part[0] == 1 else []
        run.options["build"], run.sources = _build(runner, manifest.backend), sources
        with (
            recording.writing(run) as writer,
            log_path(recording.folder, run).open("a", encoding="utf-8", errors="replace") as log,
        ):
            runner.on_log, done = partial(_write_log, log), set(map(slot_of, writer.records))
            judge = partial(run_slot, runner, manifest.backend, required)
            for record in itertools.chain(
                _each(runner, [s for s in slots if s not in done], judge),
                _each(runner, [s for s in timed if s not in done], partial(_time, runner, manifest.backend)),
            ):
                writer.append(record)
                counter = f"[{len(writer.records)}/{len(slots) + len(timed)}]"
                print(f"{counter} {record.id} on {record.variant}: {record.verdict}", file=sys.stderr)


def claimed(manifest: Manifest, backend_options: dict[str, str], **options: Any) -> Request:
    request = parse_request(backend=manifest.backend, precision=manifest.precisions, **options)
    return replace(request, settings=replace(request.settings, backend_options=backend_options))


def select_all(runner: Runner, request: Request) -> Selection:
    """Any other run leaves out what does not fit. A certificate must not seem to cover it."""
    selection = request.select(runner)
    for what, why in selection.not_run.items():
        raise UsageError(f"{what} is claimed, and cannot be run: {why}")
    return selection


def _by_program(slots: Sequence[Slot]) -> Iterator[list[Slot]]:
    return (list(group) for _, group in itertools.groupby(slots, lambda slot: slot._replace(target=None)))


def _share(slots: Sequence[Slot], shard: tuple[int, int]) -> list[Slot]:
    index, count = shard
    ordered = sorted(slots, key=lambda slot: (slot.precision or "", slot.id, slot.implementation or ""))
    return [slot for group in itertools.islice(_by_program(ordered), index - 1, None, count) for slot in group]


def _each(runner: Runner, slots: Sequence[Slot], run: Callable[[Slot], Record]) -> Iterator[Record]:
    for group in _by_program(slots):
        with runner.sharing_lowerings():
            yield from map(run, group)


def _workloads(manifest: Manifest, info: BackendInfo) -> Iterator[Slot]:
    for precision, case in itertools.product(manifest.precisions, cases_in(WORKLOADS).values()):
        if case.level == "smoke" and case.applies_to(info.precision_row(precision)):
            yield from (Slot(case.id, precision, target, None) for target in manifest.targets)


def _time(runner: Runner, backend: str, slot: Slot) -> Record:
    address = Address(slot.id, WORKLOADS)
    record, _ = measure_one(runner, address, backend, str(slot.precision), 1, True, str(slot.target))
    return record.model_copy(update={"kind": "latency"})


def _build(runner: Runner, backend: str) -> dict[str, str]:
    process = runner.process(backend)
    reply = process.call(partial(build_digests, process.spec))
    if not reply.ok:
        raise UsageError(f"cannot read the files of the backend {backend}: {reply.why}")
    return reply.value


def _write_log(log: TextIO, record: Record, output: str) -> None:
    log.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {record.id} on {record.variant}: {record.verdict}\n")
    log.writelines(f"{LOG_INDENT}{line}\n" for line in output[-_LOG_TAIL:].splitlines())
    log.flush()
