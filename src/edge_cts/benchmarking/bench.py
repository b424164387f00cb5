"""`edge-cts bench`: each model on every contender, printed and written as it ends."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import get_args

from rich.console import Console

from edge_cts.backends.registry import BASELINE_BACKEND
from edge_cts.benchmarking.benchmark_json import BENCHMARKS_FILE, with_stats, write_benchmarks
from edge_cts.benchmarking.tables import print_measurements
from edge_cts.checking.reading import model_addresses, read_models
from edge_cts.conformance.case import Level
from edge_cts.conformance.diagnosis.resemblance import with_resemblances
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.latency.measuring import Contender, Effort, gives_latency, measure, pinning_of
from edge_cts.conformance.harness.recording import new_run, reserved
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request, Selection, split_commas, unknown
from edge_cts.conformance.harness.sources import WORKLOADS, Address, cases_in
from edge_cts.progress import progress
from edge_cts.reports.own_files import BENCHMARKS, refuse_unless_replaceable
from edge_cts.reports.records import BASELINE, Record
from edge_cts.reports.runs import Options
from edge_cts.reports.summary import caveats, faithful_models, scope_notes
from edge_cts.reports.terminal import plain, print_choices

_MOST_THREADS = 256


def run_bench(
    request: Request, models: list[str], case: list[str] | None, level: str, threads: list[str] | None, effort: Effort
) -> int:
    """Gives the exit status."""
    # A failure may show only after many calls, so it is `bench` that repeats it.
    settings, console = replace(request.settings, repeated_by="bench"), Console(highlight=False)
    _check_effort(effort, settings.limits.seconds)
    ids, counts, own_models = split_commas(case), _thread_counts(threads), model_addresses(models, request.given)
    addresses = [*own_models, *_workloads(ids, level, by_level=not (models or ids))]
    options: Options = {"models": models, "case": ids, "level": level, "threads": counts, "effort": asdict(effort)}
    with reserved(request) as recording, Runner(settings) as runner:
        benchmarks = recording.folder / BENCHMARKS_FILE
        refuse_unless_replaceable(benchmarks, BENCHMARKS)
        with progress("Starting the backends and reading the models", logged=False):
            selection = request.select(runner)
            run = new_run(settings, selection, options | request.options)
            read_models(runner, selection.pairs[0][0], own_models, run)
            contenders = _contenders(runner, selection, counts, run.not_run)
            for contender in contenders:
                pinning_of(runner, contender)  # Cores that cannot be had are refused before any work.
            baselines = _baselines(runner, contenders) if effort.baselines and not request.given.program else []
            run.backends |= {each.backend: runner.process(each.backend).info for each in baselines}
        work = {address: _that_apply(runner, address, contenders, baselines) for address in addresses}
        if not any(work.values()):
            raise UsageError("nothing to measure: these workloads have nothing to quantize")
        with ExitStack() as afterwards, recording.writing(run) as writer:
            afterwards.callback(write_benchmarks, benchmarks, run, writer.records)
            for number, (address, wanted) in enumerate(work.items(), 1):
                done = {_contender_of(record) for record in writer.records if record.id == address.id}
                if set(wanted) - done:
                    measured = []
                    doing = f"[{number}/{len(work)}] Measuring {address.id}"
                    with recording.errors.noted(address.id), progress(doing):
                        measured = measure(runner, address, wanted, effort)
                    for record, timing in measured:
                        if (contender := _contender_of(record)) not in done:
                            trials = Trials(runner, contender.backend, contender.precision, contender.target)
                            record = with_resemblances(trials, record, run.versions)
                            writer.append(with_stats(_of_bench(record, contender in baselines), timing))
                if own := [record for record in writer.records if record.id == address.id]:
                    print_measurements(console, own)
    print_choices(console, run, writer.records)
    places = [f"Report: {recording.report}", f"For pytest-benchmark: {benchmarks}"]
    for line in ("", *scope_notes(writer.records), *faithful_models(run, writer.records), *caveats(run), *places):
        console.print(plain(line), soft_wrap=True)
    return recording.conclude(console)


def _check_effort(effort: Effort, timeout: float) -> None:
    if not 0 < effort.min_seconds <= effort.max_seconds:
        raise UsageError("--min-time must be positive, and no more than --max-time")
    if effort.max_rounds < effort.rounds:
        raise UsageError("--max-rounds may not be less than --rounds")
    if effort.min_seconds / effort.rounds > timeout / 2:
        raise UsageError("a round of --min-time would come close to --case-timeout; raise that, or --rounds")


def _thread_counts(given: Sequence[str] | None) -> list[int]:
    for word in (words := split_commas(given)):
        if not (word.isdecimal() and len(word) < 4 and 1 <= int(word) <= _MOST_THREADS):
            raise UsageError(f"--threads takes counts from 1 to {_MOST_THREADS}, such as 1,4, not {word!r}")
    return list(dict.fromkeys(map(int, words))) or [1]


def _workloads(ids: Sequence[str], level: str, by_level: bool) -> list[Address]:
    workloads, levels = cases_in(WORKLOADS), get_args(Level)
    if level not in levels:
        raise unknown("level", level, levels)
    for name in set(ids) - set(workloads):
        raise unknown("workload", name, workloads)
    if by_level:
        ids = [id for id, case in workloads.items() if levels.index(case.level) <= levels.index(level)]
    return [Address(id, WORKLOADS) for id in ids]


def _contenders(
    runner: Runner, selection: Selection, threads: Sequence[int], not_run: dict[str, str]
) -> list[Contender]:
    contenders = []
    for backend, precision, target in selection.triples:
        timed = gives_latency(runner, backend, target)
        contenders += [Contender(backend, precision, target, count) for count in (threads if timed else [1])]
        if not timed and max(threads) > 1:
            not_run[f"{backend} on {target} with several threads"] = "an emulator's counts are taken with one"
    return contenders


def _baselines(runner: Runner, contenders: Sequence[Contender]) -> list[Contender]:
    """The baseline at fp32, wherever a delegate that falls back on it is timed."""
    baselines = [
        Contender(BASELINE_BACKEND, "fp32", each.target, each.threads)
        for each in contenders
        if runner.process(each.backend).info.fallback == BASELINE_BACKEND
        and gives_latency(runner, each.backend, each.target)
    ]
    return [each for each in dict.fromkeys(baselines) if each not in contenders]


def _that_apply(
    runner: Runner, address: Address, contenders: Sequence[Contender], baselines: Sequence[Contender]
) -> list[Contender]:
    applying = [
        each
        for each in contenders
        if address.case().applies_to(runner.process(each.backend).info.precision_row(each.precision))
    ]
    return [*applying, *baselines] if applying else []


def _contender_of(record: Record) -> Contender:
    return Contender(record.backend, str(record.precision), str(record.target), record.threads)


def _of_bench(record: Record, is_baseline: bool) -> Record:
    tags = [*record.tags, BASELINE] if is_baseline else record.tags
    return record.model_copy(update={"kind": "latency", "tags": tags})
