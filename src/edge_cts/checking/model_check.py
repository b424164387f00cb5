"""`edge-cts check`: a user's models through the pipeline. Known defects excuse nothing here."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from edge_cts.checking.explain import explain
from edge_cts.checking.reading import model_addresses, read_models
from edge_cts.checking.saved_programs import SavedPrograms
from edge_cts.conformance.diagnosis.models import diagnosed
from edge_cts.conformance.diagnosis.remedies import Lead, remedied
from edge_cts.conformance.diagnosis.resemblance import with_resemblances
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.latency.measuring import measure_one
from edge_cts.conformance.harness.recording import new_run, reserved
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.harness.suite_errors import SuiteErrors
from edge_cts.progress import progress
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.terminal import plain, print_record, print_summary


def check_models(
    request: Request,
    models: Sequence[str],
    threads: int,
    explains: bool,
    diagnose: bool,
    save_program: Path | None = None,
) -> int:
    """Gives the exit status."""
    addresses, settings, console = model_addresses(models, request.given), request.settings, Console(highlight=False)
    saved = SavedPrograms(save_program.expanduser()) if save_program else None
    with reserved(request) as recording, Runner(settings) as runner:
        with progress("Starting the backends and reading the models", logged=False):
            selection = request.select(runner)
            if saved:
                saved.reserve(len(addresses) * len(selection.pairs))
            run = new_run(settings, selection, request.options | {"models": list(models)})
            read_models(runner, selection.pairs[0][0], addresses, run)
        run.conditions |= {"threads": threads, "after_pass": settings.after_pass, "diagnose": diagnose}
        run.conditions |= {"--save-program": str(save_program)} if saved else {}
        errors, total = recording.errors, len(addresses) * len(selection.triples)
        with recording.writing(run) as writer:
            if writer.records:
                console.print(f"Resuming: {len(writer.records)} of {total} are done.")
            for address, (backend, precision) in itertools.product(addresses, selection.pairs):
                left = [t for t in selection.targets_of(backend) if not writer.has(address.id, backend, precision, t)]
                record = None
                with runner.sharing_lowerings():
                    for target in left:
                        trials = Trials(runner, backend, precision, target)
                        counter = f"[{len(writer.records) + 1}/{total}]"
                        if record := _check(trials, address, counter, threads, diagnose, errors):
                            writer.append(record := with_resemblances(trials, record, run.versions))
                            print_record(console, record, advise=True)
                    subject = address.id, backend, precision
                    if saved and (own := [r for r in writer.records if (r.id, r.backend, r.precision) == subject]):
                        console.print(plain(saved.save(runner, address, own, left)), soft_wrap=True)
                if explains and record and record.verdict is not Verdict.INVALID and not record.beyond_limits:
                    with errors.noted(f"the explanation of {address.id}"):
                        reply = trials.probe(explain, address)
                        console.print(plain(reply.value_or(f"No explanation: {reply.why}")), soft_wrap=True)
    print_summary(console, run, writer.records)
    console.print(plain(f"Report: {recording.report}"), soft_wrap=True)
    if saved and saved.lacking:
        raise UsageError(f"--save-program: {saved.lacking}")
    return recording.conclude(console)


def _check(
    trials: Trials, address: Address, counter: str, threads: int, diagnose: bool, errors: SuiteErrors
) -> Record | None:
    where = " ".join([trials.backend, trials.precision, *([trials.target] if trials.target != HOST else [])])
    record, leads = None, list[Lead]()
    with errors.noted(f"{address.id} on {where}"), progress(f"{counter} Checking {address.id} on {where}"):
        record, _ = measure_one(trials.runner, address, trials.backend, trials.precision, threads, False, trials.target)
    if record and diagnose and record.verdict.failed:
        from edge_cts.conformance.suites.transforms import REFERENCE_PASSES  # slow to import

        looking = f"{counter} It gives {record.verdict}; looking for the culprit"
        with errors.noted(f"the diagnosis of {address.id} on {where}"), progress(looking):
            record = diagnosed(dataclasses.replace(trials, references=REFERENCE_PASSES), address, record, leads.append)
    if record and leads:
        with errors.noted(f"a remedy for {address.id} on {where}"), progress(f"{counter} Looking for a remedy"):
            record = remedied(trials, address, record, leads[0], threads)
    return record
