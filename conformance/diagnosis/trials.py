"""One backend, precision and target, on which a failure and its variations are tried."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.pass_inspector import Transformation
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import SuiteError
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.models.sketches.sketch import Sketch
from edge_cts.conformance.models.sketches.source import model_file
from edge_cts.reports.records import Record, Verdict

T = TypeVar("T")
Probe = Callable[[Case, Backend, str, int], T]  # takes the precision and the seed last


@dataclass(frozen=True)
class Trials:
    runner: Runner
    backend: str
    precision: str
    target: str = HOST
    # By the name of a pass. They are in the passes' rows, which only a command may import.
    references: Mapping[str, Transformation] = field(default_factory=dict, compare=False)

    @property
    def process(self) -> BackendProcess:
        return self.runner.process(self.backend)

    def attempt(self, address: Address) -> Attempt:
        return self.runner.attempt(address, self.process, self.precision, self.target)

    def record(self, address: Address, attempt: Attempt) -> Record:
        return self.runner.record(address, self.backend, self.precision, attempt, self.target)

    def attempt_sketch(self, sketch: Sketch) -> Attempt:
        with written(sketch) as address:
            return self.attempt_variant(address)

    def attempt_variant(self, address: Address) -> Attempt:
        """For the suite's own variant of a model or a flow. One that it fails on is set aside, and gets no record."""
        try:
            return self.attempt(address)
        except SuiteError as error:
            return Attempt(Outcome(Verdict.INVALID, str(error)))

    def probe(self, probe: Probe[T], address: Address) -> Reply[T]:
        """Call a module's function in a child of its own."""
        job = partial(_probe, probe, address, self.process.spec, self.precision, self.runner.settings.seed)
        return self.process.call(job, self.precision)


@contextlib.contextmanager
def written(sketch: Sketch) -> Iterator[Address]:
    with tempfile.TemporaryDirectory(prefix="edge-cts-") as folder:
        path = Path(folder, "candidate.py")
        model_file(sketch).write(path)
        yield Address(path.stem, None, str(path))


def _probe(probe: Probe[T], address: Address, spec: BackendSpec, precision: str, seed: int) -> T:
    return probe(address.case(), adapter(spec), precision, seed)
