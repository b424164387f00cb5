"""`edge-cts bench`: each model on every contender, printed and written as it ends."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import get_args

from rich.console import Console

from edge_cts.benchmarking.benchmark_json import BENCHMARKS_FILE, with_stats, write_benchmarks
from edge_cts.benchmarking.tables import print_measurements
from edge_cts.checking.model_check import model_addresses, read_models
from edge_cts.conformance.case import Level
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.latency.measuring import PORTABLE, Contender, Effort, gives_latency, measure
from edge_cts.conformance.harness.resuming import add_fields, file_digest, open_results, reserved
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Selection, select, unknown
from edge_cts.conformance.harness.settings import Settings, new_run
from edge_cts.conformance.harness.sources import WORKLOADS, Address, cases_in
from edge_cts.conformance.harness.suite_errors import SuiteErrors
from edge_cts.progress import progress
from edge_cts.reports.html import write_html
from edge_cts.reports.own_files import BENCHMARKS, refuse_unless_replaceable
from edge_cts.reports.records import BASELINE, Record
from edge_cts.reports.runs import REPORT_FILE
from edge_cts.reports.summary import caveats, faithful_models
from edge_cts.reports.terminal import conclude, plain

_MOST_THREADS = 256


@dataclass(frozen=True)
class Choice:
    """What is measured, and on what."""

    models: Sequence[str]
    case: Sequence[str]
    level: str
    backend: Sequence[str]
    precision: Sequence[str]
    target: Sequence[str]
    threads: Sequence[int]


def parse_threads(words: Sequence[str]) -> list[int]:
    for word in words:
        if not (word.isdecimal() and len(word) < 4 and 1 <= int(word) <= _MOST_THREADS):
            raise UsageError(f"--threads takes counts from 1 to {_MOST_THREADS}, such as 1,4, not {word!r}")
    return list(dict.fromkeys(map(int, words))) or [1]


def run_bench(choice: Choice, effort: Effort, settings: Settings, results: Path | None, resume: bool) -> int:
    """Gives the exit status."""
    if not 0 < effort.min_seconds <= effort.max_seconds:
        raise UsageError("--min-time must be positive, and no more than --max-time")
    if effort.max_rounds < effort.rounds:
        raise UsageError("--max-rounds may not be less than --rounds")
    if effort.min_seconds / effort.rounds > settings.limits.seconds / 2:
        raise UsageError("a round of --min-time would come close to --case-timeout; raise that, or --rounds")
    addresses = _addresses(choice)
    console, errors = Console(highlight=False), SuiteErrors()
    with reserved(results, resume), Runner(settings) as runner:
        if results:
            refuse_unless_replaceable(results / BENCHMARKS_FILE, BENCHMARKS)
        with progress("Starting the backends and reading the models", logged=False):
            selection = select(runner, choice.backend, choice.precision, choice.target)
            sources = read_models(runner, selection.pairs[0][0], [each for each in addresses if each.model])
            run = new_run(settings, asdict(choice) | {"effort": asdict(effort)})
            selection.describe(run)
            add_fields(run, sources=sources)
            contenders = _contenders(runner, selection, choice.threads, run.not_run)
            baselines = _baselines(runner, contenders) if effort.baselines else []
            run.backends |= {PORTABLE: runner.process(PORTABLE).info} if baselines else {}
        work = {address: _that_apply(runner, address, contenders, baselines) for address in addresses}
        if not any(work.values()):
            raise UsageError("nothing to measure: these workloads have nothing to quantize")
        digests = {f"model {model}": file_digest(Path(model)) for model in choice.models if Path(model).is_file()}
        writer, complete = open_results(results, run, resume, conditions=digests), False
        try:
            for number, (address, wanted) in enumerate(work.items(), 1):
                done = {_contender_of(record) for record in writer.records if record.id == address.id}
                if set(wanted) - done:
                    measured = []
                    with errors.noted(address.id), progress(f"[{number}/{len(work)}] Measuring {address.id}"):
                        measured = measure(runner, address, wanted, effort)
                    for record, timing in measured:
                        if (contender := _contender_of(record)) not in done:
                            writer.append(with_stats(_of_bench(record, contender in baselines), timing))
                if own := [record for record in writer.records if record.id == address.id]:
                    print_measurements(console, own)
            complete = not errors.subjects
        finally:
            writer.close(complete)
            refuse_unless_replaceable(writer.folder / BENCHMARKS_FILE, BENCHMARKS)
            write_benchmarks(writer.folder / BENCHMARKS_FILE, writer.run, writer.records)
            write_html(writer.folder / REPORT_FILE, writer.run, writer.records)
    places = [f"Report: {writer.folder / REPORT_FILE}", f"For pytest-benchmark: {writer.folder / BENCHMARKS_FILE}"]
    for line in ("", *faithful_models(writer.run, writer.records), *caveats(writer.run), *places):
        console.print(plain(line), soft_wrap=True)
    return errors.conclude() if errors.subjects else conclude(console, writer.run, writer.records)


def _addresses(choice: Choice) -> list[Address]:
    workloads, levels = cases_in(WORKLOADS), get_args(Level)
    if choice.level not in levels:
        raise unknown("level", choice.level, levels)
    for name in set(choice.case) - set(workloads):
        raise unknown("workload", name, workloads)
    wanted = levels[: levels.index(choice.level) + 1]
    ids = choice.case if choice.models or choice.case else [id for id, c in workloads.items() if c.level in wanted]
    return [*model_addresses(choice.models), *(Address(id, WORKLOADS) for id in ids)]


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
    """Portable at fp32, wherever a delegate that falls back on it is timed."""
    baselines = [
        Contender(PORTABLE, "fp32", each.target, each.threads)
        for each in contenders
        if runner.process(each.backend).info.fallback == PORTABLE and gives_latency(runner, each.backend, each.target)
    ]
    return [each for each in dict.fromkeys(baselines) if each not in contenders]


def _that_apply(
    runner: Runner, address: Address, contenders: Sequence[Contender], baselines: Sequence[Contender]
) -> list[Contender]:
    applying = [
        each
        for each in contenders
        if address.case().applies_to(runner.process(each.backend).info.precision(each.precision))
    ]
    return [*applying, *baselines] if applying else []


def _contender_of(record: Record) -> Contender:
    return Contender(record.backend, str(record.precision), str(record.target), int(record.metrics["threads"]))


def _of_bench(record: Record, is_baseline: bool) -> Record:
    """A failure may show only after many calls, so it is `bench` that repeats it."""
    program, _, *words = shlex.split(str(record.command))
    command = shlex.join([program, "bench", *words])
    tags = [*record.tags, BASELINE] if is_baseline else record.tags
    return record.model_copy(update={"kind": "latency", "command": command, "tags": tags})
