"""The controller's side of the pipeline: cases go in, records come out."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from edge_cts.conformance.errors import SuiteError
from edge_cts.conformance.harness.attempts import Attempt, record_of
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.blame import blame_for
from edge_cts.conformance.harness.case_runner import CaseRunner
from edge_cts.conformance.harness.declared_limits import limits_named_by
from edge_cts.conformance.harness.export_settings import with_needed_settings
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.packing import Pack, settle_together
from edge_cts.conformance.harness.parts import Part
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.plain_export import packs_soundly
from edge_cts.conformance.harness.processes import Processes
from edge_cts.conformance.harness.saving import save_failure
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import CATALOGUE, Address
from edge_cts.reference.judging.expected import Results
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports.records import ARRIVED_QUANTIZED, BY_ACCURACY, ONLY_IN_PACK, Record, Verdict


class Runner(Processes):
    on_log: Callable[[Record, str], None] | None = None  # is given each record, with its native output

    def run(self, address: Address, backend: str, precision: str, target: str = HOST) -> Record:
        attempt = self.attempt(address, self.process(backend), precision, target)
        return self.record(address, backend, precision, attempt, target)

    def run_packed(
        self, addresses: Sequence[Address], backend: str, precision: str, target: str = HOST
    ) -> dict[Address, Record]:
        """The records of cases that may share a program. Run any alone that is missing."""
        cases, seed = CaseRunner(self, self.process(backend), precision, target), self.settings.seed
        settled = settle_together(
            tuple(addresses),
            cases.together,
            cases.alone,
            lambda pack: cases.process.call(partial(packs_soundly, pack, seed)).value_or(False),
        )
        records = {}
        for address, each in settled.items():
            with contextlib.suppress(SuiteError):  # It is raised again, for this case only, when the caller runs it.
                records[address] = self.record(address, backend, precision, each.attempt, target, each.together)
        return records

    def attempt(self, address: Address, process: BackendProcess, precision: str, target: str = HOST) -> Attempt:
        return CaseRunner(self, process, precision, target).alone(address, on_its_data=True)

    def record(
        self,
        address: Address,
        backend: str,
        precision: str,
        attempt: Attempt,
        target: str = HOST,
        together: Pack = (),
        for_benchmarks: bool = False,
    ) -> Record:
        """`together` holds the cases whose shared program the attempt is of, if the failure needs them."""
        process, outcome, part = self.process(backend, for_benchmarks), attempt.outcome, attempt.part
        if outcome.verdict.failed:
            outcome = _explained(CaseRunner(self, process, precision, target), address, attempt, together)
        repeated, choice = address, ["--precision", precision, *self.settings.target_options(target)]
        if together:
            ids = [each.id for each in together]
            repeated = Address(",".join(ids))
            outcome = outcome.with_note(after_headline=f" (only in one program of {', '.join(ids)}; each passes alone)")
            modules = dict.fromkeys(str(each.module) for each in together if each.module != CATALOGUE)
            choice += [word for module in modules for word in ("--cases", module)]
        found = {
            ARRIVED_QUANTIZED: part and part.arrived_quantized,
            BY_ACCURACY: part and part.by_accuracy,
            ONLY_IN_PACK: together,
        }
        record = record_of(
            outcome,
            id=address.id,
            kind="execution",
            backend=backend,
            precision=precision,
            own_precision=None if precision in PRECISIONS else process.info.precision_row(precision),
            target=target,
            backend_options=process.info.options,
            emulated=self.emulated(process, target),
            tags=sorted([*address.case().tags, *(tag for tag, holds in found.items() if holds)]),
            command=self.settings.command(repeated, backend, process.info.options, *choice),
            flow=attempt.lowered.program.flow if attempt.lowered else attempt.flow,
            left_out=part.left_out if part else "",
            evaluation=attempt.evaluation,
            cached=attempt.cached,
            beyond_limits=limits_named_by(outcome),
            lifted_limits=process.info.lifted_limits,
        )
        self.keep(record, attempt.log, attempt.lowered, attempt.results)
        return record

    def keep(self, record: Record, log: str, lowered: Lowered | None = None, results: Results | None = None) -> None:
        """Hands on what a record has no room for."""
        if record.verdict.failed and self.settings.save_failures:
            save_failure(self.settings.save_failures, record, log, lowered, results)
        if self.on_log:
            self.on_log(record, log)


def _explained(cases: CaseRunner, address: Address, attempt: Attempt, together: Pack) -> Outcome:
    """A failure with its blame, what was delegated and the settings that mend it. It may turn out to be declined."""
    info, part = cases.process.info, attempt.part
    outcome = dataclasses.replace(attempt.outcome, blame=blame_for(cases, address, attempt, together))
    if (part is None or part.declined) and outcome.blame == "fallback" and not (address.case().is_model or together):
        note = f"{part.declined if part else 'not lowered'}; it fails in the same way on {info.fallback}"
        return dataclasses.replace(outcome, verdict=Verdict.DECLINED, detail=f"{note}: {outcome.detail}", failure=None)
    if part and info.delegates:
        outcome = outcome.with_note(f"Delegated: {_operators(part, True)}. Left outside: {_operators(part, False)}.")
    if attempt.evaluation and outcome.blame == "quantizer":  # The program agrees with its graph as it is.
        return outcome

    def tried(each: Address) -> Outcome:
        return cases.alone(each, on_its_data=True).outcome

    return with_needed_settings(address, outcome, part, info.catalogue_settings, tried)


def _operators(part: Part, delegated: bool) -> str:
    return ", ".join(dict.fromkeys(node.op for node in part.nodes if node.delegated == delegated)) or "nothing"
