"""`edge-cts check`: a user's models through the pipeline. Known defects excuse nothing here."""

import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.preparation import at_precision
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import Settings, default_results_folder, ensure_folder, new_run
from edge_cts.conformance.model_files import model_case
from edge_cts.conformance.progress import progress
from edge_cts.conformance.sources import Address
from edge_cts.reports.html import write_html
from edge_cts.reports.records import Verdict
from edge_cts.reports.runs import REPORT_FILE
from edge_cts.reports.terminal import plain, print_record, print_summary
from edge_cts.reports.writing import ResultsWriter

_EXPLAINED = "xnnpack"


def check_models(
    models: Sequence[str],
    backends: Sequence[str],
    precisions: Sequence[str],
    settings: Settings,
    results: Path | None,
    threads: int,
    explain: bool,
) -> int:
    """Gives the exit status."""
    addresses = model_addresses(models)
    if explain and backends and _EXPLAINED not in backends:
        raise UsageError(f"--explain knows the partitioner of {_EXPLAINED} only; add that backend")
    for folder in filter(None, (results, settings.save_failures)):
        ensure_folder(folder)
    console = Console(highlight=False)
    with Runner(settings) as runner:
        with progress("Starting the backends and reading the models", logged=False):
            selection = select(runner, backends, precisions)
            for address in addresses:
                refuse_if_unreadable(runner, selection.pairs[0][0], address)
        run = new_run(settings, {"models": list(models), "backend": list(backends), "precision": list(precisions)})
        run.describe(selection.backends, selection.not_run)
        writer = ResultsWriter(results or default_results_folder(), run)
        work = list(itertools.product(addresses, selection.pairs))
        try:
            for number, (address, (backend, precision)) in enumerate(work, 1):
                with progress(f"[{number}/{len(work)}] Checking {address.id} on {backend} {precision}"):
                    record, _ = runner.run_timed(address, backend, precision, threads)
                writer.append(record)
                print_record(console, record)
                if explain and backend == _EXPLAINED and record.verdict is not Verdict.INVALID:
                    process = runner.process(backend)
                    reply = process.call(partial(_explain, process.spec, address, precision, settings.seed), precision)
                    text = reply.value if reply.ok else f"No explanation: {reply.error or reply.death or 'timed out'}"
                    console.print(plain(text), soft_wrap=True)
        finally:
            writer.close(complete=len(writer.records) == len(work))
            write_html(writer.folder / REPORT_FILE, run, writer.records)
    print_summary(console, run, writer.records)
    console.print(plain(f"Report: {writer.folder / REPORT_FILE}"), soft_wrap=True)
    return int(any(record.verdict.failed for record in writer.records))


def model_addresses(models: Sequence[str]) -> list[Address]:
    found: dict[str, Address] = {}
    for model in dict.fromkeys(models):
        case_id = model_case(model).id
        if case_id in found:
            raise UsageError(f"{found[case_id].model} and {model} would both have the id {case_id}; check them apart")
        found[case_id] = Address(case_id, None, model)
    return list(found.values())


def refuse_if_unreadable(runner: Runner, backend: str, address: Address) -> None:
    reply = runner.process(backend).call(partial(_read, address))
    if not reply.ok:
        raise UsageError(f"{address.model}: cannot read it: {reply.error or reply.death or 'it took too long'}")


def _read(address: Address) -> None:
    address.case().model(seed=0)


def _explain(spec: BackendSpec, address: Address, precision: str, seed: int) -> str:
    from edge_cts.conformance.explain import explain

    backend: Any = adapter(spec)
    model = at_precision(address.case().model(seed), backend, precision)
    program, _ = backend.export(model.module, model.inputs[0], model.dynamic_shapes, precision)
    return explain(program, precision)
