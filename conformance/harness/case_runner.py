"""Lowers, runs and judges cases, alone or in one program, on one backend, precision and target."""

import dataclasses
import re
from dataclasses import dataclass

from edge_cts.conformance.errors import SuiteError, own_work
from edge_cts.conformance.harness import in_pieces, pipeline, verdicts
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.evaluation import requirement
from edge_cts.conformance.harness.evaluation.running import evaluate
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.packing import Pack, Shared
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.processes import Processes
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import Address
from edge_cts.reference.judging.expected import Results
from edge_cts.reports.failures import Ending, Stage
from edge_cts.reports.records import Verdict


@dataclass(frozen=True)
class CaseRunner:
    processes: Processes
    process: BackendProcess
    precision: str
    target: str

    def alone(self, address: Address, on_its_data: bool = False) -> Attempt:
        """If it fails, it has failed in a process that ran nothing else. May raise SuiteError."""
        whole = self._one_program(address)
        if on_its_data and requirement.is_due(whole):
            whole = self._evaluated(address, whole)
        whole = in_pieces.judged(whole, lambda cut: self._one_program(dataclasses.replace(address, in_pieces=cut)))
        return requirement.held_to_requirement(whole)

    def together(self, pack: Pack) -> Shared:
        lowering = self.processes.lower(self.process, self.precision, self.target, pack)
        if lowering.trouble:
            unprepared = [a for a in pack if lowering.stage is Stage.PREPARE and a.id == lowering.facts.get("case")]
            unfit = pack if lowering.trouble.kind is Ending.TIMED_OUT else unprepared
            return Shared(trouble=self._trouble_of_pack(lowering), unfit=unfit)
        lowered = lowering.value
        if not any(part.must_run for part in lowered.parts):
            return self._shared(pack, lowering, Reply([]))
        if self.target == HOST:
            return self._shared(pack, lowering, self.process.execute(lowered))
        device = self.processes.device(self.process, self.target)
        running = device.execute(lowered)
        shared = self._shared(pack, lowering, running)
        if shared.failed and running.facts["reused"]:  # An earlier program may have damaged the worker.
            shared = self._shared(pack, lowering, running := device.execute(lowered, fresh=True))
        if shared.failed or not running.ok:
            device.retire_worker()
        return shared

    def _one_program(self, address: Address) -> Attempt:
        lowering = self.processes.lower(self.process, self.precision, self.target, [address])
        if not lowering.ok:
            outcome = verdicts.outcome_of_trouble(lowering, self.process.limits)
            flow = lowering.facts.get("flow", "")
            return self._excused(Attempt(outcome, log=lowering.log, flow=flow, facts=lowering.facts))
        lowered = lowering.value
        (part,) = lowered.parts
        if part.beyond or not (part.must_run or address.variation):
            return _after(lowering, Attempt(part.unrun, lowered))
        on_host = self.target == HOST
        attempt = self._judged(lowered, self.process.execute(lowered)) if on_host else self._on_device(lowered)
        return self._excused(_after(lowering, attempt))

    def _evaluated(self, address: Address, attempt: Attempt) -> Attempt:
        assert attempt.lowered is not None
        device = None if self.target == HOST else self.processes.device(self.process, self.target)
        if device:
            device.retire_worker()  # An earlier program may have damaged it.
        found = evaluate(address, attempt.lowered, (device or self.process).execute, self.processes.settings)
        if device and isinstance(found, Outcome):
            device.retire_worker()
        with own_work("judging the case"):
            return requirement.with_evaluation(attempt, found)

    def _on_device(self, lowered: Lowered) -> Attempt:
        device = self.processes.device(self.process, self.target)
        running = device.execute(lowered)
        attempt = self._judged(lowered, running)
        if not (first := attempt.outcome).verdict.failed:
            return attempt
        # An earlier program may have damaged the worker, or something outside may have killed it.
        if running.facts["reused"] or (running.trouble and running.trouble.kind is Ending.KILLED):
            attempt = self._judged(lowered, device.execute(lowered, fresh=True))
        if attempt.outcome.verdict.failed:
            device.retire_worker()
            return attempt
        note = f"A first try gave {first.verdict}, which a fresh runner did not repeat: {first.headline}"
        return dataclasses.replace(attempt, outcome=attempt.outcome.with_last_line(note))

    def _judged(self, lowered: Lowered, running: Reply[Results]) -> Attempt:
        return judged(lowered, running, running.value_or(None), self.process.limits)

    def _shared(self, pack: Pack, lowering: Reply[Lowered], running: Reply[Results]) -> Shared:
        lowered = lowering.value
        attempts, unfit, inputs = {}, [], len(lowered.calls[0])
        for address, part in zip(pack, lowered.parts, strict=True):
            own = dataclasses.replace(lowered, parts=[part])
            if not part.must_run:
                attempts[address] = _after(lowering, Attempt(part.unrun, own))
            elif running.ok:
                split = [(call[: len(call) - inputs], call[len(call) - inputs :]) for call in running.value]
                results = [[*outputs[part.outputs.start : part.outputs.stop], *given] for outputs, given in split]
                try:
                    attempts[address] = _after(lowering, judged(own, running, results, self.process.limits))
                except SuiteError:
                    unfit.append(address)
        trouble = self._trouble_of_pack(running)
        return Shared(attempts, trouble and _after(lowering, trouble), unfit)

    def _trouble_of_pack(self, reply: Reply[object]) -> Attempt | None:
        """The limits are meant for one case, so a pack that overruns them shows nothing."""
        overran = reply.trouble and (reply.trouble.kind is Ending.TIMED_OUT or reply.trouble.out_of_memory)
        if overran or not verdicts.is_the_backends(reply):
            return None
        return Attempt(verdicts.outcome_of_trouble(reply, self.process.limits), log=reply.log)

    def _excused(self, attempt: Attempt) -> Attempt:
        """A backend that runs everything itself declines an operator by saying that it has no kernel."""
        outcome, pattern = attempt.outcome, self.process.info.no_kernel_message
        raised = outcome.failure and outcome.failure.kind is Ending.RAISED
        if not (pattern and raised and (said := re.search(f"(?:{pattern}).*", outcome.detail))):
            return attempt
        declined = dataclasses.replace(outcome, verdict=Verdict.DECLINED, detail=f"no kernel: {said[0]}", failure=None)
        return Attempt(declined, log=attempt.log, cached=attempt.cached)


def judged(lowered: Lowered, running: Reply[object], results: Results | None, limits: Limits) -> Attempt:
    """`results` is None if the reply tells of trouble."""
    (part,) = lowered.parts
    if results is None:
        trouble = verdicts.outcome_of_trouble(running, limits)
        return Attempt(
            part.outcome(trouble.verdict, trouble.detail, failure=trouble.failure), lowered, None, running.log
        )
    with own_work("judging the case"):
        outcome = pipeline.conclude(lowered, part, results)
    if outcome.verdict.failed:
        outcome = outcome.with_last_line(verdicts.native_output(running.log))
    return Attempt(outcome, lowered, results, running.log)


def _after(lowering: Reply[Lowered], attempt: Attempt) -> Attempt:
    return dataclasses.replace(attempt, log=lowering.log + attempt.log, cached=lowering.cached, facts=lowering.facts)
