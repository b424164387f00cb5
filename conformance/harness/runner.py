"""The controller's side of the pipeline: cases go in, records come out."""

import dataclasses
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.checks import Check, Outcome
from edge_cts.conformance.harness import pipeline, verdicts
from edge_cts.conformance.harness.adapters import BackendSpec, run_with
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.isolation import Reply
from edge_cts.conformance.harness.packing import settle_together
from edge_cts.conformance.harness.pipeline import Lowered, Part, Results
from edge_cts.conformance.harness.saving import save_failure
from edge_cts.conformance.harness.settings import HOST, Settings
from edge_cts.conformance.harness.timing import Timing, time_program
from edge_cts.conformance.sources import Address
from edge_cts.reports.records import Record, Verdict


@dataclass(frozen=True)
class Attempt:
    """An outcome, with what led to it."""

    outcome: Outcome
    lowered: Lowered | None = None
    results: Results | None = None
    log: str = ""


class Runner:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._processes: dict[BackendSpec, BackendProcess | Unavailable] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for process in self._processes.values():
            if isinstance(process, BackendProcess):
                process.close()
        self._processes.clear()

    def process(self, backend: str, for_benchmarks: bool = False) -> BackendProcess:
        defaults = self.process(backend).info.benchmark_options if for_benchmarks else {}
        options = tuple(sorted((defaults | self.settings.backend_options).items()))
        spec = BackendSpec(backend, options, self.settings.after_pass)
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

    def run(self, address: Address, backend: str, precision: str) -> Record:
        return self.record(address, backend, precision, self.attempt(address, self.process(backend), precision))

    def run_timed(
        self, address: Address, backend: str, precision: str, threads: int, for_benchmarks: bool = False
    ) -> tuple[Record, Timing | None]:
        """As `run`, with latency in the record's metrics. A wrong result has no latency."""
        process, timing = self.process(backend, for_benchmarks), None
        attempt = self.attempt(address, process, precision)
        if attempt.lowered and attempt.results and attempt.outcome.verdict in (Verdict.PASS, Verdict.DECLINED):
            reply = time_program(process, address, attempt.lowered, self.settings.seed, threads)
            attempt = _judged(attempt.lowered, reply, reply.value.results if reply.ok else None, process)
            if reply.ok and not attempt.outcome.verdict.failed:
                timing = reply.value
                attempt.outcome.metrics.update(reply.value.metrics())
        record = self.record(address, backend, precision, attempt)
        return record.model_copy(update={"backend_options": process.info.options}), timing

    def run_packed(self, addresses: Sequence[Address], backend: str, precision: str) -> dict[Address, Record]:
        """The records of those cases that one program for all of them settles. Run the others alone."""
        settled = settle_together(addresses, self.process(backend), precision, self.settings.seed)
        return {address: self.record(address, backend, precision, Attempt(outcome)) for address, outcome in settled}

    def attempt(self, address: Address, process: BackendProcess, precision: str) -> Attempt:
        """One case, alone in fresh children."""
        lowering = process.lower([address], precision, self.settings.seed)
        if not lowering.ok:
            return self._excused(
                process, Attempt(verdicts.outcome_of_trouble(lowering, process.limits), log=lowering.log)
            )
        lowered: Lowered = lowering.value
        (part,) = lowered.parts
        if not part.must_run:
            return Attempt(part.outcome(Verdict.DECLINED, part.declined), lowered)
        running = process.execute(lowered)
        attempt = _judged(lowered, running, running.value, process)
        return self._excused(process, dataclasses.replace(attempt, log=lowering.log + running.log))

    def record(self, address: Address, backend: str, precision: str, attempt: Attempt) -> Record:
        process, outcome = self.process(backend), attempt.outcome
        tags = address.case().tags
        if outcome.verdict.failed:
            part = attempt.lowered.parts[0] if attempt.lowered else None
            outcome = self._blamed(address, process, precision, outcome, part)
            if (part is None or part.declined) and outcome.blame == "fallback" and "model" not in tags:
                why = part.declined if part else "not lowered"
                note = f"{why}; it fails in the same way on {process.info.fallback}: {outcome.detail}"
                outcome = dataclasses.replace(outcome, verdict=Verdict.DECLINED, detail=note)
            elif part and process.info.delegates:
                outcome = dataclasses.replace(outcome, detail=_with_delegation(outcome.detail, part))
        record = _record(
            outcome,
            id=address.id,
            kind="execution",
            backend=backend,
            precision=precision,
            target=HOST,
            backend_options=process.info.options,
            emulated=process.info.emulated,
            tags=sorted(tags),
            command=self.settings.command(address, backend, process.info.options, "--precision", precision),
        )
        if record.verdict.failed and self.settings.save_failures:
            save_failure(self.settings.save_failures, record, attempt.log, attempt.lowered, attempt.results)
        return record

    def run_check(self, check: Check, *selection: str) -> Record:
        """`selection` holds the options that chose the check's implementation."""
        process = self.process(check.backend)
        reply = process.call(partial(run_with, process.spec, check.run), check.precision or process.info.precisions[0])
        outcome = reply.value if reply.ok else verdicts.outcome_of_trouble(reply, process.limits)
        record = _record(
            outcome,
            id=check.id,
            kind="lowering" if check.id.startswith("lowerings/") else "pass",
            backend=check.backend,
            precision=check.precision,
            target=check.target,
            implementation=check.implementation,
            backend_options=process.info.options,
            emulated=check.emulated,
            command=self.settings.command(Address(check.id), check.backend, process.info.options, *selection),
        )
        if record.verdict.failed and self.settings.save_failures:
            save_failure(self.settings.save_failures, record, reply.log)
        return record

    def _excused(self, process: BackendProcess, attempt: Attempt) -> Attempt:
        """A backend that runs everything itself declines an operator by saying that it has no kernel."""
        outcome, pattern = attempt.outcome, process.info.no_kernel_message
        raised = outcome.verdict in (Verdict.LOWERING_ERROR, Verdict.LOAD_ERROR, Verdict.RUN_ERROR)
        if pattern and raised and (said := re.search(f"(?:{pattern}).*", outcome.detail)):
            return Attempt(dataclasses.replace(outcome, verdict=Verdict.DECLINED, detail=f"no kernel: {said[0]}"))
        return attempt

    def _blamed(
        self, address: Address, process: BackendProcess, precision: str, outcome: Outcome, part: Part | None
    ) -> Outcome:
        if outcome.blame or process.info.fallback is None or (part and part.delegated == 1):
            return outcome
        if self.probe([process.info.fallback]):
            return dataclasses.replace(outcome, blame="unknown")
        fallback = self.process(process.info.fallback)
        same = precision if precision in fallback.info.precisions else fallback.info.precisions[0]
        undelegated = self.attempt(address, fallback, same).outcome
        blame = verdicts.blame_after_fallback(outcome, undelegated, fallback.info.no_kernel_message)
        return dataclasses.replace(outcome, blame=blame)


def _judged(lowered: Lowered, running: Reply, results: Results | None, process: BackendProcess) -> Attempt:
    (part,) = lowered.parts
    if results is None:
        trouble = verdicts.outcome_of_trouble(running, process.limits)
        return Attempt(part.outcome(trouble.verdict, trouble.detail), lowered, None, running.log)
    outcome = pipeline.conclude(lowered, part, results)
    if outcome.verdict.failed and (output := verdicts.native_output(running.log)):
        outcome = dataclasses.replace(outcome, detail=f"{outcome.detail}\n{output}")
    return Attempt(outcome, lowered, results, running.log)


def _with_delegation(detail: str, part: Part) -> str:
    def names(delegated: bool) -> str:
        return ", ".join(dict.fromkeys(node.op for node in part.nodes if node.delegated == delegated)) or "nothing"

    headline, _, rest = detail.partition("\n")
    return "\n".join(filter(None, (headline, f"Delegated: {names(True)}. Left outside: {names(False)}.", rest)))


def _record(outcome: Outcome, **identity: Any) -> Record:
    return Record(
        verdict=outcome.verdict,
        ops=list(outcome.ops),
        delegated=outcome.delegated,
        detail=outcome.detail,
        blame=(outcome.blame or "backend") if outcome.verdict.failed else None,
        metrics=outcome.metrics,
        **identity,
    )
