"""Runs random graphs until the time is up, and shrinks each failure to tell whether it is new."""

import hashlib
import math
import random
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from edge_cts.conformance.catalogue.layers import LAYERS
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.resuming import add_fields, open_results
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import HOST, Settings, ensure_folder, new_run
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.harness.suite_errors import SuiteErrors
from edge_cts.fuzzing.graphs import Graph, random_graph
from edge_cts.reports.html import write_html
from edge_cts.reports.own_files import free_name
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import REPORT_FILE
from edge_cts.reports.terminal import conclude, plain, print_record, print_summary
from edge_cts.reports.writing import ResultsWriter

_PROGRESS_EVERY = 25


def search(
    backend: str,
    precisions: Sequence[str],
    settings: Settings,
    minutes: float,
    results: Path,
    output: Path,
    targets: Sequence[str] = (),
    resume: bool = False,
) -> int:
    """Gives the exit status. A resumed search goes on with the next graph, for the time left."""
    ensure_folder(results)
    ensure_folder(output)
    console = Console(soft_wrap=True)
    with Runner(settings) as runner, tempfile.TemporaryDirectory() as scratch:
        selection = select(runner, [backend], precisions, targets)
        options = {
            "fuzz_minutes": minutes,
            "backend": [backend],
            "precision": list(precisions),
            "target": list(targets),
        }
        run, fitting = new_run(settings, options), selection.targets_of(backend)
        selection.describe(run)
        fuzzer = Fuzzer(runner, *selection.pairs[0], Path(scratch), output)
        layers = fuzzer.accepted_layers(fitting[0])
        writer = open_results(results, run, resume)
        console.print(plain(f"{backend} accepts {len(layers)} of {len(LAYERS)} layers; searching for {minutes:g} min"))
        complete = False
        try:
            _search(fuzzer, layers, fitting, 60 * minutes, writer, console)
            complete = not fuzzer.errors.subjects
        finally:
            writer.close(complete)
            write_html(results / REPORT_FILE, run, writer.records)
    print_summary(console, run, writer.records)
    console.print(plain(f"{fuzzer.tried} graphs, {len(fuzzer.known)} distinct failures, saved in {output}"))
    return fuzzer.errors.conclude() if fuzzer.errors.subjects else conclude(console, run, writer.records)


def _search(
    fuzzer: "Fuzzer", layers: list[str], targets: list[str], seconds: float, writer: ResultsWriter, console: Console
) -> None:
    progress = getattr(writer.run, "fuzz_progress", {"graphs": 0, "seconds": 0, "known": []})
    fuzzer.tried, fuzzer.known = progress["graphs"], set(map(tuple, progress["known"]))
    rng = random.Random(fuzzer.runner.settings.seed)
    for _ in range(fuzzer.tried):
        random_graph(rng, layers)
    began = time.monotonic() - progress["seconds"]
    fuzzer.deadline = began + seconds
    while time.monotonic() < fuzzer.deadline:
        graph = random_graph(rng, layers)
        fuzzer.tried += 1
        records = []
        with fuzzer.runner.sharing_lowerings():
            for target in targets:
                with fuzzer.errors.noted(f"graph {fuzzer.tried}"):
                    records.append(fuzzer.examine(graph, target))
        for record in filter(None, records):
            if not writer.earlier(record.id, record.backend, record.precision, record.target):
                writer.append(record)
            if record.verdict.failed:
                print_record(console, record.model_copy(update={"detail": record.headline}))
        progress = {"graphs": fuzzer.tried, "seconds": time.monotonic() - began, "known": sorted(fuzzer.known)}
        add_fields(writer.run, fuzz_progress=progress)
        writer.save_run()
        if fuzzer.tried % _PROGRESS_EVERY == 0:
            console.print(f"{fuzzer.tried} graphs, {len(fuzzer.known)} distinct failures")


class Fuzzer:
    def __init__(self, runner: Runner, backend: str, precision: str, scratch: Path, output: Path) -> None:
        self.runner, self.backend, self.precision, self.scratch, self.output = (
            runner,
            backend,
            precision,
            scratch,
            output,
        )
        self.known: set[tuple[str, ...]] = set()
        self.tried, self.deadline = 0, math.inf
        self.errors = SuiteErrors()

    def accepted_layers(self, target: str = HOST) -> list[str]:
        """Those that the backend does not decline when they stand alone."""
        addresses = [Address(f"chain/{name}") for name in LAYERS]
        packs = self.runner.process(self.backend).info.packs
        settled = self.runner.run_packed(addresses, self.backend, self.precision, target) if packs else {}
        records = [
            settled.get(address) or self.runner.run(address, self.backend, self.precision, target)
            for address in addresses
        ]
        refused = (Verdict.DECLINED, Verdict.INVALID)
        if not (accepted := [record.id.removeprefix("chain/") for record in records if record.verdict not in refused]):
            raise UsageError(f"{self.backend} accepts none of the layers that graphs are made of")
        return accepted

    def examine(self, graph: Graph, target: str = HOST) -> Record | None:
        """The graph's record; for a failure, that of its saved smallest form, or None if its like is saved already."""
        record = self._run(graph, self.scratch / f"graph_{self.tried}.py", target)
        if not record.verdict.failed:
            return record.model_copy(update={"command": None})
        if (target, *_symptom(record)) in self.known:
            return None
        graph, record = self._shrink(graph, record, target)
        # Wrong values and crashes all read alike, so they are told apart by the step that gives them.
        reads_alike = record.verdict in (Verdict.WRONG_RESULT, Verdict.CRASH, Verdict.TIMEOUT)
        identity = (target, *_symptom(record), *([graph.steps[-1].name] if reads_alike else []))
        if identity in self.known:
            return None
        self.known.add(identity)
        text = graph.source(f"{record.verdict} at {self.precision}, found by edge-cts fuzz.")
        path = self.output / f"{record.verdict}-{_digest(text)}.py"
        path = free_name(path, lambda earlier: earlier.is_file() and earlier.read_bytes() == text.encode())
        path.write_text(text, encoding="utf-8")
        address = Address(path.stem, None, str(path))
        choice = "--precision", self.precision, *self.runner.settings.target_options(target)
        command = self.runner.settings.command(address, self.backend, record.backend_options, *choice)
        return record.model_copy(update={"id": address.id, "command": command})

    def _shrink(self, graph: Graph, record: Record, target: str) -> tuple[Graph, Record]:
        for smaller in graph.smaller():
            if time.monotonic() > self.deadline:
                break
            # A name of its own, since targets share a lowering by its file.
            again = None
            with self.errors.noted(f"a smaller form of graph {self.tried}"):
                again = self._run(smaller, self.scratch / f"smaller_{_digest(smaller.source(''))}.py", target)
            if again and _symptom(again) == _symptom(record):
                return self._shrink(smaller, again, target)
        return graph, record

    def _run(self, graph: Graph, path: Path, target: str) -> Record:
        path.write_text(graph.source("A random graph."), encoding="utf-8")
        return self.runner.run(Address(path.stem, None, str(path)), self.backend, self.precision, target)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _symptom(record: Record) -> tuple[str, ...]:
    """An error's message without the names, numbers and shapes that differ from graph to graph."""
    raised = record.verdict.endswith("error")
    return record.verdict, re.sub(
        r"'[^']*'|\[[^]]*]|\w*(?:aten|_default)\w*|\b\d+\b", "", record.headline
    ) if raised else ""
