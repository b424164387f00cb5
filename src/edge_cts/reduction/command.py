"""`edge-cts reduce`: confirms the failure, shrinks the model, and keeps the output file at the best so far."""

import importlib.metadata
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console

from edge_cts.checking.reading import refuse_if_unreadable
from edge_cts.conformance.diagnosis.capture import sketch_of
from edge_cts.conformance.diagnosis.culprits import Diagnosis, diagnose
from edge_cts.conformance.diagnosis.symptoms import Symptom
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.recording import ensure_folder
from edge_cts.conformance.harness.replies import Trouble
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Request, unknown
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import CATALOGUE, WORKLOADS, Address, cases_in
from edge_cts.conformance.models.files import HUGGING_FACE, model_case
from edge_cts.conformance.models.sketches.sketch import Sketch
from edge_cts.conformance.models.sketches.source import model_file, tensors_path
from edge_cts.conformance.suites.transforms import REFERENCE_PASSES
from edge_cts.progress import progress
from edge_cts.reduction import standalone
from edge_cts.reduction.reducer import Failing, Shrinker, shrink_keeping_culprit
from edge_cts.reference.judging.faults import FaultKind
from edge_cts.reports.failures import Failure
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.status import Status
from edge_cts.reports.terminal import plain, print_record
from edge_cts.reports.text import counted

INTERRUPTED = 130


def address_of(name: str, own_modules: Sequence[str] = ()) -> Address:
    if name.startswith(HUGGING_FACE) or Path(name).suffix.lower() in (".py", ".pt2") or Path(name).exists():
        return Address(model_case(name).id, None, name)
    if name.startswith(("passes/", "lowerings/")):
        raise UsageError(f"{name} checks one pass or lowering, and is no model; repeat it with edge-cts run --case")
    modules = [*own_modules, CATALOGUE, WORKLOADS]
    for module in modules:
        if name in cases_in(module):
            return Address(name, module)
    raise unknown("model file or case", name, [id for module in modules for id in cases_in(module)])


def _check_output(output: Path, address: Address, force: bool) -> None:
    if output.suffix.lower() != ".py" or output.is_dir():
        raise UsageError(f"--output {output}: it must name a .py file, which is what check reads")
    if output.exists() and address.model and Path(address.model).exists() and output.samefile(address.model):
        raise UsageError(f"--output {output} is the model itself; give another name")
    for path in (output, tensors_path(output)):
        if (path.exists() or path.is_symlink()) and not force:
            raise UsageError(f"{path} exists; give another --output, or --force to replace it")
    ensure_folder(output.parent)


def reduce_model(
    request: Request, model: str, own_modules: Sequence[str], output: Path, force: bool, minutes: float
) -> int:
    """Gives the exit status."""
    address = replace(address_of(model, own_modules), given=request.given)
    _check_output(output, address, force)
    with Runner(request.settings) as runner:
        with progress("Starting the backend", logged=False):
            ((backend, precision, target),) = request.select(runner).triples
            if address.model:
                refuse_if_unreadable(runner, backend, address)
        if not address.case().applies_to(runner.process(backend).info.precision_row(precision)):
            raise UsageError(f"the case {address.id} is not run at {precision}")
        trials = Trials(runner, backend, precision, target, REFERENCE_PASSES)
        return Reduction(trials, address, output).run(minutes)


class Reduction:
    def __init__(self, trials: Trials, address: Address, output: Path) -> None:
        self.trials, self.address, self.output = trials, address, output
        self.best: Failing | None = None
        self._culprit = ""  # once it is known for the best model
        self._wrote_tensors = False
        self._console, self._log = Console(highlight=False), Console(highlight=False, stderr=True)
        self._started = time.monotonic()

    def run(self, minutes: float) -> int:
        try:
            return self._run(minutes)
        except KeyboardInterrupt:
            if self.best is None:
                self._say("Interrupted before the failure was confirmed. Nothing was written.")
            else:
                self._save(self.best)  # It may have been cut off between the model and its tensors.
                self._say(f"Interrupted. The best so far, with {_size(self.best.sketch)}, is in {self.output}")
            return INTERRUPTED

    def _run(self, minutes: float) -> int:
        trials, address = self.trials, self.address
        with progress(f"Checking {address.id} on {trials.backend} {trials.precision}"):
            attempt = trials.attempt(address)
            record = trials.record(address, attempt)
        if not record.verdict.failed:
            why = f" ({record.headline})" if record.headline else ""
            self._say(f"{record.id} on {record.variant}: {record.verdict}{why}; nothing to reduce.")
            return Status.PROVEN if record.verdict is Verdict.PASS else Status.UNPROVEN
        self._say(f"{record.id} on {record.variant}: {record.verdict}: {record.headline}")
        start = self._rewritten(Symptom.of(attempt.outcome))
        if isinstance(start, Failing):
            self._improved(start)
        with progress("Looking for the culprit"):
            cause = diagnose(trials, address, record)
        if isinstance(start, str):
            print_record(self._console, cause.noted_in(record))
            self._say(f"It cannot be reduced, and nothing was written: {start}.")
            return 1
        self._log.print(plain(f"Culprit so far: {cause.culprit}"), soft_wrap=True)
        shrinker = Shrinker(trials, start, time.monotonic() + minutes * 60, self._improved)
        self._report(start, shrinker, shrink_keeping_culprit(shrinker, trials, cause))
        return 1

    def _rewritten(self, symptom: Symptom) -> Failing | str:
        """The whole model as a file of ATen calls, or why that does not do."""
        with progress("Writing the model as ATen calls", logged=False):
            if isinstance(sketch := sketch_of(self.trials, self.address), str):
                return sketch
            attempt = self.trials.attempt_sketch(sketch)
        if symptom.shown_by(attempt.outcome):
            return Failing(sketch, attempt)
        if symptom.failure.kind is FaultKind.NOISE:
            return "only the suite's cases have a floor of SQNR, so no model file fails in this way"
        headline = attempt.outcome.detail.partition("\n")[0]
        return f"written as ATen calls, it gives {attempt.outcome.verdict}" + (f" ({headline})" if headline else "")

    def _improved(self, failing: Failing) -> None:
        self._save(failing)
        self._log.print(plain(f"{time.monotonic() - self._started:5.0f} s  {_size(failing.sketch)}"), soft_wrap=True)

    def _save(self, failing: Failing) -> None:
        self.best = failing
        trials, outcome = self.trials, failing.attempt.outcome
        info = trials.process.info
        where = " ".join([trials.backend, trials.precision, trials.target, *map("=".join, info.options.items())])
        versions = {"torch": importlib.metadata.version("torch"), **info.versions}
        notes = [
            f"{outcome.verdict} on {where}: " + outcome.detail.partition("\n")[0],
            *([f"Culprit: {self._culprit}"] if self._culprit else []),
            f"Seen with {', '.join(map(' '.join, versions.items()))}. {info.emulation_note if info.emulated else ''}",
        ]
        script = standalone.script(
            failing.sketch, failing.attempt, trials.process.spec, info.options, info.precision_row(trials.precision)
        )
        file = model_file(failing.sketch, notes, script)
        try:
            file.write(self.output)
            if self._wrote_tensors and not file.tensors:
                tensors_path(self.output).unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write {self.output}: {error.strerror}") from error
        self._wrote_tensors = bool(file.tensors)

    def _report(self, start: Failing, shrinker: Shrinker, found: Diagnosis) -> None:
        self._culprit = f"{found.culprit}. {found.evidence} {found.confirmation or ''}".strip()
        self._save(shrinker.best)
        address = Address(self.output.stem, None, str(self.output), given=self.address.given)
        with progress(f"Checking {self.output}", logged=False):
            record = self.trials.record(address, self.trials.attempt(address))
            by_itself = self._by_itself(record)
        print_record(self._console, found.noted_in(record) if record.verdict.failed else record)
        if not record.verdict.failed:
            self._say("It failed during the search and not now, so the failure comes and goes.")
        beside = f", with its larger tensors in {tensors_path(self.output)}" if self._wrote_tensors else ""
        sizes = f"from {counted(len(start.sketch.operators), 'operator')} to {_size(shrinker.best.sketch)}"
        cost = f"{time.monotonic() - self._started:.0f} s and {counted(shrinker.tried, 'candidate')}"
        self._say(f"Reduced {sizes}, in {cost}: {self.output}{beside}")
        if shrinker.ran_out:
            self._say("The time ran out. Reduce that file to go on, or give more --minutes.")
        self._say(by_itself)

    def _by_itself(self, record: Record) -> str:
        reply = self.trials.process.call(partial(standalone.run_script, self.output))
        if _shows(reply.trouble, record.failure):
            adapter = standalone.needs_adapter(self.trials.process.spec)
            return f"`python {self.output}` shows the defect" + (", through the adapter." if adapter else " by itself.")
        why = f", since the defect is one of {self.trials.target}" if self.trials.target != HOST and reply.ok else ""
        ended = "" if reply.ok else f" ({reply.why})"
        return (
            f"`python {self.output}` runs on the host, and does not show the defect{why}{ended}. Use the command above."
        )

    def _say(self, text: str) -> None:
        self._console.print(plain(text), soft_wrap=True)


def _shows(ending: Trouble | None, failure: Failure | None) -> bool:
    """Whether a script that ended so has met that failure. It asserts that its results are right."""
    if ending is None or failure is None:
        return False
    if isinstance(failure.kind, FaultKind):
        return ending.is_a(AssertionError)
    return (ending.kind, ending.exception) == (failure.kind, failure.exception)


def _size(sketch: Sketch) -> str:
    return f"{counted(len(sketch.operators), 'operator')} and {counted(sketch.elements, 'number')}"
