"""The controller's side of the pipeline: cases go in, records come out."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Self

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.errors import SuiteError, UsageError, own_work
from edge_cts.conformance.harness import in_pieces, pipeline, verdicts
from edge_cts.conformance.harness.adapters import BackendSpec
from edge_cts.conformance.harness.attempts import (
    Attempt,
    after_first_try,
    only_together,
    record_of,
    with_delegation,
    without_kernel,
)
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.devices import DeviceProcess, Devices
from edge_cts.conformance.harness.export_settings import with_needed_settings
from edge_cts.conformance.harness.isolation import Reply
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.packing import Pack, Shared, settle_together
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.plain_export import packs_soundly
from edge_cts.conformance.harness.saving import save_failure
from edge_cts.conformance.harness.settings import HOST, Settings
from edge_cts.conformance.harness.sources import CATALOGUE, Address
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reference.judging.expected import Results
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports.records import ARRIVED_QUANTIZED, ONLY_IN_PACK, Record, Verdict
from edge_cts.reports.runs import TargetInfo


class Runner:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._processes: dict[BackendSpec, BackendProcess | Unavailable] = {}
        self.on_log: Callable[[Record, str], None] | None = None  # is given each record, with its native output
        self.devices = Devices(settings)
        self._lowerings: dict[object, Reply] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.devices.close()
        for process in self._processes.values():
            if isinstance(process, BackendProcess):
                process.close()
        self._processes.clear()

    def process(self, backend: str, for_benchmarks: bool = False) -> BackendProcess:
        defaults = self.process(backend).info.benchmark_options if for_benchmarks else {}
        options = tuple(sorted((defaults | self.settings.backend_options).items()))
        return self._process(BackendSpec(backend, options, self.settings.after_pass))

    def _process(self, spec: BackendSpec) -> BackendProcess:
        if spec not in self._processes:
            try:
                self._processes[spec] = BackendProcess(
                    spec, self.settings.limits, self.settings.in_process, self.settings.use_cache
                )
            except Unavailable as error:
                self._processes[spec] = error
        process = self._processes[spec]
        if isinstance(process, Unavailable):
            raise process
        return process

    def probe(self, backends: Sequence[str]) -> dict[str, Unavailable]:
        """Start the backends side by side, and give those that cannot run."""

        def trouble(backend: str) -> Unavailable | None:
            try:
                self.process(backend)
            except Unavailable as error:
                return error
            return None

        with ThreadPoolExecutor(1 if self.settings.in_process else len(backends) or 1) as threads:
            return {name: error for name, error in zip(backends, threads.map(trouble, backends), strict=True) if error}

    def fits(self, process: BackendProcess, target: str) -> bool:
        """Raises Unavailable if the backend would run there, but lacks a file."""
        return target == HOST or self.devices.device(process, target) is not None

    def device(self, process: BackendProcess, target: str) -> DeviceProcess:
        if (device := self.devices.device(process, target)) is None:
            raise UsageError(f"the programs of {process.spec.name} do not run on {target}")
        return device

    def target_info(self, target: str) -> TargetInfo:
        return self.devices.info(target)

    def emulated(self, process: BackendProcess, target: str) -> bool:
        if target == HOST:
            return bool(process.info.emulated)
        device = self.device(process, target)
        return device.needs.emulated or device.target.description.platform.emulated

    @contextlib.contextmanager
    def sharing_lowerings(self) -> Iterator[None]:
        """Inside, a case is lowered once for all targets. So no model file may be rewritten there."""
        outer = self._lowerings
        self._lowerings = {} if outer is None else outer
        try:
            yield
        finally:
            self._lowerings = outer

    def run(self, address: Address, backend: str, precision: str, target: str = HOST) -> Record:
        attempt = self.attempt(address, self.process(backend), precision, target)
        return self.record(address, backend, precision, attempt, target)

    def run_packed(
        self, addresses: Sequence[Address], backend: str, precision: str, target: str = HOST
    ) -> dict[Address, Record]:
        """The records of cases that may share a program. Run any alone that is missing."""
        process, seed = self.process(backend), self.settings.seed
        settled = settle_together(
            tuple(addresses),
            partial(self._together, process, precision, target),
            lambda address: self.attempt(address, process, precision, target),
            lambda pack: bool(process.call(partial(packs_soundly, pack, seed)).value),
        )
        records = {}
        for address, each in settled.items():
            with contextlib.suppress(SuiteError):  # It is raised again, for this case only, when the caller runs it.
                records[address] = self.record(address, backend, precision, each.attempt, target, each.together)
        return records

    def attempt(self, address: Address, process: BackendProcess, precision: str, target: str = HOST) -> Attempt:
        """One case, alone. If it fails, it has failed in a process that ran nothing else. May raise SuiteError."""
        whole = self._alone(address, process, precision, target)
        if not in_pieces.is_due(whole):
            return whole
        pieces = self._alone(dataclasses.replace(address, in_pieces=True), process, precision, target)
        with own_work("judging the case"):
            return in_pieces.combined(whole, pieces)

    def _alone(self, address: Address, process: BackendProcess, precision: str, target: str) -> Attempt:
        lowering = self._lower(process, precision, target, [address])
        if not lowering.ok:
            return self._excused(
                process, Attempt(verdicts.outcome_of_trouble(lowering, process.limits), log=lowering.log)
            )
        lowered: Lowered = lowering.value
        (part,) = lowered.parts
        if not part.must_run:
            return _after(lowering, Attempt(part.outcome(Verdict.DECLINED, part.declined), lowered))
        if target == HOST:
            running = process.execute(lowered)
            attempt = self.judged(lowered, running, running.value)
        else:
            attempt = self._on_device(self.device(process, target), lowered)
        return self._excused(process, _after(lowering, attempt))

    def judged(self, lowered: Lowered, running: Reply, results: Results | None) -> Attempt:
        """`results` is None if the reply tells of trouble."""
        (part,) = lowered.parts
        if results is None:
            trouble = verdicts.outcome_of_trouble(running, self.settings.limits)
            return Attempt(part.outcome(trouble.verdict, trouble.detail), lowered, None, running.log)
        with own_work("judging the case"):
            outcome = pipeline.conclude(lowered, part, results)
        if outcome.verdict.failed and (output := verdicts.native_output(running.log)):
            outcome = dataclasses.replace(outcome, detail=f"{outcome.detail}\n{output}")
        return Attempt(outcome, lowered, results, running.log)

    def record(
        self, address: Address, backend: str, precision: str, attempt: Attempt, target: str = HOST, together: Pack = ()
    ) -> Record:
        """`together` holds the cases whose shared program the attempt is of, if the failure needs them."""
        process, outcome = self.process(backend), attempt.outcome
        tags = address.case().tags
        part = attempt.lowered.parts[0] if attempt.lowered else None
        if outcome.verdict.failed:
            outcome = self._blamed(address, process, precision, target, attempt, together)
            if (part is None or part.declined) and outcome.blame == "fallback" and not ("model" in tags or together):
                why = part.declined if part else "not lowered"
                note = f"{why}; it fails in the same way on {process.info.fallback}: {outcome.detail}"
                outcome = dataclasses.replace(outcome, verdict=Verdict.DECLINED, detail=note)
            elif part and process.info.delegates:
                outcome = dataclasses.replace(outcome, detail=with_delegation(outcome.detail, part))
            retry = partial(self.attempt, process=process, precision=precision, target=target)
            heeded = process.info.catalogue_settings
            outcome = with_needed_settings(address, outcome, part, heeded, lambda other: retry(other).outcome)
        repeated, choice = address, ["--precision", precision, *self.settings.target_options(target)]
        if together:
            ids = [each.id for each in together]
            repeated, outcome = Address(",".join(ids)), only_together(outcome, ids)
            modules = dict.fromkeys(str(each.module) for each in together if each.module != CATALOGUE)
            choice += [word for module in modules for word in ("--cases", module)]
        found = {ARRIVED_QUANTIZED: part and part.arrived_quantized, ONLY_IN_PACK: together}
        record = record_of(
            outcome,
            id=address.id,
            kind="execution",
            backend=backend,
            precision=precision,
            own_precision=None if precision in PRECISIONS else process.info.precision(precision),
            target=target,
            backend_options=process.info.options,
            emulated=self.emulated(process, target),
            tags=sorted([*tags, *(tag for tag, holds in found.items() if holds)]),
            command=self.settings.command(repeated, backend, process.info.options, *choice),
            cached=attempt.cached,
        )
        self.keep(record, attempt.log, attempt.lowered, attempt.results)
        return record

    def keep(self, record: Record, log: str, lowered: Lowered | None = None, results: Results | None = None) -> None:
        """Hands on what a record has no room for."""
        if record.verdict.failed and self.settings.save_failures:
            save_failure(self.settings.save_failures, record, log, lowered, results)
        if self.on_log:
            self.on_log(record, log)

    def _lower(self, process: BackendProcess, precision: str, target: str, addresses: Sequence[Address]) -> Reply:
        allowed = () if target == HOST else self.devices.target(target).allowances
        # Bounds and rounded weights are made with the program, so a target that is allowed more needs its own.
        if more := sorted(each for each in allowed if each not in process.info.allowances):
            process = self._process(dataclasses.replace(process.spec, allowances=tuple(more)))
        shared, key = {} if self._lowerings is None else self._lowerings, (process.spec, precision, tuple(addresses))
        if key not in shared:
            shared[key] = process.lower(addresses, precision, self.settings.seed)
        return shared[key]

    def _together(self, process: BackendProcess, precision: str, target: str, pack: Pack) -> Shared:
        lowering = self._lower(process, precision, target, pack)
        if not lowering.ok:
            unprepared = [a for a in pack if lowering.stage is Stage.PREPARE and a.id == lowering.facts.get("case")]
            return Shared(trouble=self._trouble_of_pack(lowering), unfit=pack if lowering.timed_out else unprepared)
        lowered: Lowered = lowering.value
        if not any(part.must_run for part in lowered.parts):
            return self._shared(pack, lowering, Reply())
        if target == HOST:
            return self._shared(pack, lowering, process.execute(lowered))
        device = self.device(process, target)
        running = device.execute(lowered)
        shared = self._shared(pack, lowering, running)
        if shared.failed and running.facts["reused"]:  # An earlier program may have damaged the worker.
            shared = self._shared(pack, lowering, running := device.execute(lowered, fresh=True))
        if shared.failed or not running.ok:
            device.retire_worker()
        return shared

    def _shared(self, pack: Pack, lowering: Reply, running: Reply) -> Shared:
        lowered: Lowered = lowering.value
        attempts, unfit, inputs = {}, [], len(lowered.calls[0])
        for address, part in zip(pack, lowered.parts, strict=True):
            own = dataclasses.replace(lowered, parts=[part])
            if not part.must_run:
                attempts[address] = _after(lowering, Attempt(part.outcome(Verdict.DECLINED, part.declined), own))
            elif running.ok:
                split = [(call[: len(call) - inputs], call[len(call) - inputs :]) for call in running.value]
                results = [[*outputs[part.outputs.start : part.outputs.stop], *given] for outputs, given in split]
                try:
                    attempts[address] = _after(lowering, self.judged(own, running, results))
                except SuiteError:
                    unfit.append(address)
        trouble = self._trouble_of_pack(running)
        return Shared(attempts, trouble and _after(lowering, trouble), unfit)

    def _trouble_of_pack(self, reply: Reply) -> Attempt | None:
        """The limits are meant for one case, so a pack that overruns them shows nothing."""
        if reply.ok or reply.timed_out or reply.out_of_memory or not verdicts.is_the_backends(reply):
            return None
        return Attempt(verdicts.outcome_of_trouble(reply, self.settings.limits), log=reply.log)

    def _on_device(self, device: DeviceProcess, lowered: Lowered) -> Attempt:
        running = device.execute(lowered)
        attempt = first = self.judged(lowered, running, running.value)
        if not first.outcome.verdict.failed:
            return first
        # An earlier program may have damaged the worker, and SIGKILL comes from outside it.
        if running.facts["reused"] or running.death.endswith("SIGKILL"):
            running = device.execute(lowered, fresh=True)
            attempt = self.judged(lowered, running, running.value)
        if attempt.outcome.verdict.failed:
            device.retire_worker()
            return attempt
        return dataclasses.replace(attempt, outcome=after_first_try(attempt.outcome, first.outcome))

    def _excused(self, process: BackendProcess, attempt: Attempt) -> Attempt:
        declined = without_kernel(attempt.outcome, process.info.no_kernel_message)
        return Attempt(declined, log=attempt.log, cached=attempt.cached) if declined else attempt

    def _blamed(
        self, address: Address, process: BackendProcess, precision: str, target: str, attempt: Attempt, together: Pack
    ) -> Outcome:
        outcome, part = attempt.outcome, attempt.lowered.parts[0] if attempt.lowered else None
        if outcome.blame or process.info.fallback is None or (part and part.delegated == 1):
            return outcome
        try:
            fallback = self.process(process.info.fallback)
            comparable = self.fits(fallback, target)
        except Unavailable:
            comparable = False
        if not comparable:
            return dataclasses.replace(outcome, blame="unknown")
        same = precision if precision in fallback.info.precisions else fallback.info.precisions[0]
        if together:
            shared = self._together(fallback, same, target, together)
            undelegated = shared.trouble or shared.attempts.get(address)
        else:
            undelegated = self.attempt(address, fallback, same, target)
        if undelegated is None:
            return dataclasses.replace(outcome, blame="unknown")
        blame = verdicts.blame_after_fallback(attempt, undelegated, fallback.info.no_kernel_message)
        return dataclasses.replace(outcome, blame=blame)


def _after(lowering: Reply, attempt: Attempt) -> Attempt:
    return dataclasses.replace(attempt, log=lowering.log + attempt.log, cached=lowering.cached)
