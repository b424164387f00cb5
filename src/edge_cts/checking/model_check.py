"""`edge-cts check`: a user's models through the pipeline. Known defects excuse nothing here."""

import contextlib
import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from edge_cts.conformance.case import Case
from edge_cts.conformance.diagnosis.models import diagnosed
from edge_cts.conformance.diagnosis.trials import Trials, trouble
from edge_cts.conformance.errors import SuiteError, UsageError
from edge_cts.conformance.harness.fingerprints import fingerprints
from edge_cts.conformance.harness.latency.measuring import measure_one
from edge_cts.conformance.harness.preparation import at_precision
from edge_cts.conformance.harness.resuming import add_fields, file_digest, open_results, reserved
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import HOST, Settings, ensure_folder, new_run
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.harness.suite_errors import SuiteErrors
from edge_cts.conformance.models.files import HUGGING_FACE, model_case
from edge_cts.progress import progress
from edge_cts.reports.html import write_html
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import REPORT_FILE
from edge_cts.reports.terminal import conclude, plain, print_record, print_summary

_EXPLAINED = "xnnpack"


def check_models(
    models: Sequence[str],
    backends: Sequence[str],
    precisions: Sequence[str],
    settings: Settings,
    results: Path | None,
    threads: int,
    explain: bool,
    targets: Sequence[str] = (),
    resume: bool = False,
    diagnose: bool = False,
) -> int:
    """Gives the exit status."""
    addresses = model_addresses(models)
    if explain and backends and _EXPLAINED not in backends:
        raise UsageError(f"--explain knows the partitioner of {_EXPLAINED} only; add that backend")
    console, errors = Console(highlight=False), SuiteErrors()
    with reserved(results, resume), Runner(settings) as runner:
        if settings.save_failures:
            ensure_folder(settings.save_failures)
        with progress("Starting the backends and reading the models", logged=False):
            selection = select(runner, backends, precisions, targets)
            sources = read_models(runner, selection.pairs[0][0], addresses)
        chosen = {"models": models, "backend": backends, "precision": precisions, "target": targets}
        run = new_run(settings, {option: list(values) for option, values in chosen.items()})
        selection.describe(run)
        add_fields(run, sources=sources)
        digests = {f"model {model}": file_digest(model) for model in models if not model.startswith(HUGGING_FACE)}
        conditions = {**digests, "threads": threads, "after_pass": settings.after_pass, "diagnose": diagnose}
        writer = open_results(results, run, resume, conditions)
        total = len(addresses) * len(selection.triples)
        if writer.records:
            console.print(f"Resuming: {len(writer.records)} of {total} are done.")
        try:
            for address, (backend, precision) in itertools.product(addresses, selection.pairs):
                left = [
                    t for t in selection.targets_of(backend) if not writer.earlier(address.id, backend, precision, t)
                ]
                record = None
                with runner.sharing_lowerings():
                    for target in left:
                        trials = Trials(runner, backend, precision, target)
                        counter = f"[{len(writer.records) + 1}/{total}]"
                        if record := _check(trials, address, counter, threads, diagnose, errors):
                            writer.append(record)
                            print_record(console, record)
                if explain and record and backend == _EXPLAINED and record.verdict is not Verdict.INVALID:
                    with errors.noted(f"the explanation of {address.id}"):
                        reply = trials.probe(_explain, address)
                        text = reply.value if reply.ok else f"No explanation: {trouble(reply)}"
                        console.print(plain(text), soft_wrap=True)
        finally:
            writer.close(complete=len(writer.records) == total and not errors.subjects)
            write_html(writer.folder / REPORT_FILE, run, writer.records)
    print_summary(console, run, writer.records)
    console.print(plain(f"Report: {writer.folder / REPORT_FILE}"), soft_wrap=True)
    return errors.conclude() if errors.subjects else conclude(console, run, writer.records)


def _check(
    trials: Trials, address: Address, counter: str, threads: int, diagnose: bool, errors: SuiteErrors
) -> Record | None:
    where = " ".join([trials.backend, trials.precision, *([trials.target] if trials.target != HOST else [])])
    record = None
    with errors.noted(f"{address.id} on {where}"), progress(f"{counter} Checking {address.id} on {where}"):
        record, _ = measure_one(trials.runner, address, trials.backend, trials.precision, threads, False, trials.target)
    if record and diagnose and record.verdict.failed:
        looking = f"{counter} It gives {record.verdict}; looking for the culprit"
        with errors.noted(f"the diagnosis of {address.id} on {where}"), progress(looking):
            record = diagnosed(trials, address, record)
    return record


def model_addresses(models: Sequence[str]) -> list[Address]:
    found: dict[str, Address] = {}
    for model in dict.fromkeys(models):
        case_id = model_case(model).id
        if case_id in found:
            raise UsageError(f"{found[case_id].model} and {model} would both have the id {case_id}; check them apart")
        found[case_id] = Address(case_id, None, model)
    return list(found.values())


def read_models(runner: Runner, backend: str, addresses: Sequence[Address]) -> dict[str, str]:
    """Refuses a model that cannot be read, and gives the fingerprints of them all."""
    for address in addresses:
        # It comes again when the model is checked, where it does not stop the others.
        with contextlib.suppress(SuiteError):
            refuse_if_unreadable(runner, backend, address)
    # One child for each, since two models may import different modules of one name.
    return fingerprints(runner, backend, [[address] for address in addresses])


def refuse_if_unreadable(runner: Runner, backend: str, address: Address) -> None:
    reply = runner.process(backend).call(partial(_read, address))
    if not reply.ok:
        raise UsageError(f"{address.model}: cannot read it: {trouble(reply)}")


def _read(address: Address) -> None:
    address.case().model(seed=0)


def _explain(case: Case, backend: Any, precision: str, seed: int) -> str:
    from edge_cts.checking.explain import explain

    model = at_precision(case.model(seed), backend, precision)
    program, _ = backend.export(model.module, model.inputs[0], model.dynamic_shapes, precision)
    return explain(program, precision)
