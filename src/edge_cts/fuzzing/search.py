"""Runs random graphs until the time is up, and shrinks each failure to tell whether it is new."""

import hashlib
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from edge_cts.conformance.catalogue.layers import LAYERS
from edge_cts.conformance.diagnosis.trials import Trials, written
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.recording import Recording, ensure_folder, new_run, reserved
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.models.sketches.sketch import Sketch
from edge_cts.conformance.models.sketches.source import model_file
from edge_cts.fuzzing.graphs import random_sketch
from edge_cts.reduction.reducer import Failing, Shrinker
from edge_cts.reduction.search import shrink, shrink_graph
from edge_cts.reports.failures import Ending
from edge_cts.reports.own_files import free_name
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import FuzzProgress
from edge_cts.reports.terminal import plain, print_record, print_summary

_PROGRESS_EVERY = 25


def search(request: Request, minutes: float, output: Path | None) -> int:
    """Gives the exit status."""
    console = Console(soft_wrap=True)
    with reserved(request) as recording, Runner(request.settings) as runner:
        ensure_folder(output := output or recording.folder)
        selection = request.select(runner)
        run = new_run(request.settings, selection, request.options | {"fuzz_minutes": minutes})
        setups = [Trials(runner, *triple) for triple in selection.triples]
        layers = accepted_layers(setups[0])
        with recording.writing(run) as writer:
            accepts = f"{setups[0].backend} accepts {len(layers)} of {len(LAYERS)} layers"
            console.print(plain(f"{accepts}; searching for {minutes:g} min"))
            run.fuzz_progress = run.fuzz_progress or FuzzProgress()
            fuzzer = Fuzzer(output, 60 * minutes, run.fuzz_progress)
            fuzzer.search(setups, layers, recording, console)
    print_summary(console, run, writer.records)
    console.print(plain(f"{fuzzer.tally()}, saved in {output}"))
    return recording.conclude(console)


def accepted_layers(trials: Trials) -> list[str]:
    """Those that the backend does not decline when they stand alone."""
    addresses = {name: Address(f"chain/{name}") for name in LAYERS}
    runner, setup = trials.runner, (trials.backend, trials.precision, trials.target)
    settled = runner.run_packed(list(addresses.values()), *setup) if trials.process.info.packs else {}
    records = {name: settled.get(address) or runner.run(address, *setup) for name, address in addresses.items()}
    accepted = [name for name, record in records.items() if record.verdict not in (Verdict.DECLINED, Verdict.INVALID)]
    if not accepted:
        raise UsageError(f"{trials.backend} accepts none of the layers that graphs are made of")
    return accepted


class Fuzzer:
    """Keeps `progress` up to date. Given that of an earlier search, it goes on from there, for the time left."""

    def __init__(self, output: Path, seconds: float, progress: FuzzProgress) -> None:
        self._output, self._progress = output, progress
        self._began = time.monotonic() - progress.seconds
        self._deadline = self._began + seconds

    def tally(self) -> str:
        return f"{self._progress.graphs} graphs, {len(self._progress.known)} distinct failures"

    def search(self, setups: Sequence[Trials], layers: Sequence[str], recording: Recording, console: Console) -> None:
        runner, writer = setups[0].runner, recording.writer
        while time.monotonic() < self._deadline:
            number = self._progress.graphs + 1
            sketch = random_sketch(random.Random(f"{runner.settings.seed}/{number}"), layers)
            with written(sketch) as address, runner.sharing_lowerings():
                for trials in setups:
                    with recording.errors.noted(f"graph {number}"):
                        record = self.examine(trials, sketch, replace(address, id=f"graph_{number}"))
                        if record and not writer.has(record.id, record.backend, record.precision, record.target):
                            writer.append(record)
                        if record and record.verdict.failed:
                            print_record(console, record.model_copy(update={"detail": record.headline}))
            self._progress.graphs, self._progress.seconds = number, time.monotonic() - self._began
            writer.save_run()
            if number % _PROGRESS_EVERY == 0:
                console.print(self.tally())

    def examine(self, trials: Trials, sketch: Sketch, address: Address) -> Record | None:
        """The graph's record; for a failure, that of its saved smallest form, or None if its like is saved already."""
        attempt = trials.attempt(address)
        failure = attempt.outcome.failure
        if not (failure and attempt.outcome.verdict.failed):
            return trials.record(address, attempt).model_copy(update={"command": None})
        identity = (trials.target, *failure.signature)
        if identity in self._progress.known:
            return None
        shrinker = Shrinker(trials, Failing(sketch, attempt), self._deadline)
        shrinker.search(shrink_graph)
        # Wrong values and crashes all read alike, so they are told apart by the operator that gives them.
        if failure.kind is not Ending.RAISED:
            identity += tuple(step.target for step in shrinker.best.sketch.operators[-1:])
        if identity in self._progress.known:
            return None
        shrinker.search(shrink)
        record = trials.record(self._save(shrinker.best, trials.precision), shrinker.best.attempt)
        self._progress.known.append(identity)
        return record

    def _save(self, failing: Failing, precision: str) -> Address:
        verdict = failing.attempt.outcome.verdict
        file = model_file(failing.sketch, [f"{verdict} at {precision}, found by edge-cts fuzz."])
        content = repr([file.text, *(tensor.tolist() for tensor in file.tensors.values())])
        path = self._output / f"{verdict}-{hashlib.sha256(content.encode()).hexdigest()[:8]}.py"
        path = free_name(path, lambda earlier: earlier.is_file() and earlier.read_bytes() == file.text.encode())
        file.write(path)
        return Address(path.stem, None, str(path))
