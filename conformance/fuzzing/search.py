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
from edge_cts.conformance.fuzzing.graphs import Graph, random_graph
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import Settings, ensure_folder, new_run
from edge_cts.conformance.sources import Address
from edge_cts.reports.html import write_html
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import REPORT_FILE
from edge_cts.reports.terminal import plain, print_record, print_summary
from edge_cts.reports.writing import ResultsWriter

_PROGRESS_EVERY = 25


def search(
    backend: str, precisions: Sequence[str], settings: Settings, minutes: float, results: Path, output: Path
) -> int:
    """Gives the number of distinct failures."""
    ensure_folder(results)
    ensure_folder(output)
    console = Console(soft_wrap=True)
    with Runner(settings) as runner, tempfile.TemporaryDirectory() as scratch:
        selection = select(runner, [backend], precisions)
        run = new_run(settings, {"fuzz_minutes": minutes})
        run.describe(selection.backends, selection.not_run)
        fuzzer = Fuzzer(runner, *selection.pairs[0], Path(scratch), output)
        layers = fuzzer.accepted_layers()
        console.print(plain(f"{backend} accepts {len(layers)} of {len(LAYERS)} layers; searching for {minutes:g} min"))
        writer, rng = ResultsWriter(results, run), random.Random(settings.seed)
        fuzzer.deadline = time.monotonic() + 60 * minutes
        try:
            while time.monotonic() < fuzzer.deadline:
                if record := fuzzer.examine(random_graph(rng, layers)):
                    writer.append(record)
                    if record.verdict.failed:
                        print_record(console, record.model_copy(update={"detail": record.headline}))
                if fuzzer.tried % _PROGRESS_EVERY == 0:
                    console.print(f"{fuzzer.tried} graphs, {len(fuzzer.known)} distinct failures")
        finally:
            writer.close(complete=time.monotonic() >= fuzzer.deadline)
            write_html(results / REPORT_FILE, run, writer.records)
    print_summary(console, run, writer.records)
    console.print(plain(f"{fuzzer.tried} graphs, {len(fuzzer.known)} distinct failures, saved in {output}"))
    return len(fuzzer.known)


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

    def accepted_layers(self) -> list[str]:
        """Those that the backend does not decline when they stand alone."""
        addresses = [Address(f"chain/{name}") for name in LAYERS]
        packs = self.runner.process(self.backend).info.packs
        settled = self.runner.run_packed(addresses, self.backend, self.precision) if packs else {}
        records = [
            settled.get(address) or self.runner.run(address, self.backend, self.precision) for address in addresses
        ]
        refused = (Verdict.DECLINED, Verdict.INVALID)
        if not (accepted := [record.id.removeprefix("chain/") for record in records if record.verdict not in refused]):
            raise UsageError(f"{self.backend} accepts none of the layers that graphs are made of")
        return accepted

    def examine(self, graph: Graph) -> Record | None:
        """The graph's record; for a failure, that of its saved smallest form, or None if its like is saved already."""
        self.tried += 1
        record = self._run(graph, self.scratch / f"graph_{self.tried}.py")
        if not record.verdict.failed:
            return record.model_copy(update={"command": None})
        if _symptom(record) in self.known:
            return None
        graph, record = self._shrink(graph, record)
        # Wrong values and crashes all read alike, so they are told apart by the step that gives them.
        reads_alike = record.verdict in (Verdict.WRONG_RESULT, Verdict.CRASH, Verdict.TIMEOUT)
        identity = (*_symptom(record), *([graph.steps[-1].name] if reads_alike else []))
        if identity in self.known:
            return None
        self.known.add(identity)
        text = graph.source(f"{record.verdict} at {self.precision}, found by edge-cts fuzz.")
        path = self.output / f"{record.verdict}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.py"
        path.write_text(text, encoding="utf-8")
        address = Address(path.stem, None, str(path))
        command = self.runner.settings.command(
            address, self.backend, record.backend_options, "--precision", self.precision
        )
        return record.model_copy(update={"id": address.id, "command": command})

    def _shrink(self, graph: Graph, record: Record) -> tuple[Graph, Record]:
        for smaller in graph.smaller():
            if time.monotonic() > self.deadline:
                break
            again = self._run(smaller, self.scratch / "smaller.py")
            if _symptom(again) == _symptom(record):
                return self._shrink(smaller, again)
        return graph, record

    def _run(self, graph: Graph, path: Path) -> Record:
        path.write_text(graph.source("A random graph."), encoding="utf-8")
        return self.runner.run(Address(path.stem, None, str(path)), self.backend, self.precision)


def _symptom(record: Record) -> tuple[str, ...]:
    """An error's message without the names, numbers and shapes that differ from graph to graph."""
    raised = record.verdict.endswith("error")
    return record.verdict, re.sub(
        r"'[^']*'|\[[^]]*]|\w*(?:aten|_default)\w*|\b\d+\b", "", record.headline
    ) if raised else ""
