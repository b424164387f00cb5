"""Runs a manifest's claim into a results folder: one seed, and no packing, cache, filter or known defect."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TextIO

from edge_cts.certification.build import build_digests
from edge_cts.certification.must_pass import refuse_if_changed, run_slot
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.latency.measuring import measure_one
from edge_cts.conformance.harness.resuming import earlier_results, open_results
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Selection, check_names, parse_runners, select
from edge_cts.conformance.harness.settings import Settings, new_run
from edge_cts.conformance.harness.sources import WORKLOADS, Address, cases_in
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports.certification.issuing import log_path, run_options
from edge_cts.reports.certification.limits import MOST_RECORDS
from edge_cts.reports.certification.manifest import Manifest
from edge_cts.reports.certification.outcome import Slot, required_slots, slot_of
from edge_cts.reports.certification.profile import Profile
from edge_cts.reports.certification.withholding import LOG_INDENT
from edge_cts.reports.records import Record

Progress = Callable[[int, int, Record], None]  # how many are done, of how many, and the last
_LOG_TAIL = 16_000


def settings_for(
    path: Path,
    manifest: Manifest,
    profiles: Sequence[Profile],
    runners: Sequence[str] | None,
    seconds: float,
    megabytes: int,
) -> Settings:
    """Refuses the names in the manifest at `path` that only the harness can know to be wrong."""
    for key, backends, targets in (("backend", [manifest.backend], ()), ("targets", (), manifest.targets)):
        try:
            check_names(backends, (), targets)
        except UsageError as error:
            raise UsageError(f"{path}: {key}: {error}") from error
    limits, own_runners = Limits(seconds, megabytes), parse_runners(runners, manifest.targets)
    return Settings(profiles[0].seed, manifest.backend_options, limits, use_cache=False, runners=own_runners)


def run_claim(
    manifest: Manifest,
    profiles: Sequence[Profile],
    settings: Settings,
    folder: Path,
    shard: tuple[int, int],
    resume: bool,
    progress: Progress,
) -> None:
    if resume:
        earlier_results(folder)  # for a refusal before the backend has started
    refuse_if_changed(manifest, profiles)
    required = required_slots(manifest, profiles)
    if len(required) > MOST_RECORDS:
        raise UsageError(f"the claim has {len(required):,} cases, and a certificate holds {MOST_RECORDS:,}: split it")
    slots = _share(list(required), shard)
    timed = list(_workloads(manifest)) if shard[0] == 1 else []
    with Runner(settings) as runner:
        selection = select_all(runner, manifest.backend, manifest.precisions, manifest.targets)
        run = new_run(settings, run_options(manifest, profiles, shard) | {"build": _build(runner, manifest.backend)})
        selection.describe(run)
        writer, complete = open_results(folder, run, resume), False
        try:
            done = set(map(slot_of, writer.records))
            with log_path(folder, writer.run).open("a", encoding="utf-8", errors="replace") as log:
                runner.on_log = partial(_write_log, log)
                judge = partial(run_slot, runner, manifest.backend, required)
                for record in itertools.chain(
                    _each(runner, [s for s in slots if s not in done], judge),
                    _each(runner, [s for s in timed if s not in done], partial(_time, runner, manifest.backend)),
                ):
                    writer.append(record)
                    progress(len(writer.records), len(slots) + len(timed), record)
            complete = True
        finally:
            writer.close(complete)


def select_all(runner: Runner, backend: str, precisions: Sequence[str], targets: Sequence[str]) -> Selection:
    """Any other run leaves out what does not fit. A certificate must not seem to cover it."""
    selection = select(runner, [backend], precisions, targets)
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


def _workloads(manifest: Manifest) -> Iterator[Slot]:
    for precision, case in itertools.product(manifest.precisions, cases_in(WORKLOADS).values()):
        if case.level == "smoke" and case.applies_to(PRECISIONS[precision]):
            yield from (Slot(case.id, precision, target, None) for target in manifest.targets)


def _time(runner: Runner, backend: str, slot: Slot) -> Record:
    address = Address(slot.id, WORKLOADS)
    record, _ = measure_one(runner, address, backend, str(slot.precision), 1, True, str(slot.target))
    return record.model_copy(update={"kind": "latency"})


def _build(runner: Runner, backend: str) -> dict[str, str]:
    process = runner.process(backend)
    reply = process.call(partial(build_digests, process.spec))
    if not reply.ok:
        raise UsageError(f"cannot read the files of the backend {backend}: {reply.error or reply.death or 'timed out'}")
    digests: dict[str, str] = reply.value
    return digests


def _write_log(log: TextIO, record: Record, output: str) -> None:
    log.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {record.id} on {record.variant}: {record.verdict}\n")
    log.writelines(f"{LOG_INDENT}{line}\n" for line in output[-_LOG_TAIL:].splitlines())
    log.flush()
