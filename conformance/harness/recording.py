"""How every command opens, resumes and closes a run: `reserved`, then `new_run`, then `Recording.writing`."""

import contextlib
import importlib.metadata
import os
import platform
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import psutil
import torch
from rich.console import Console

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.resuming import differences, earlier_results
from edge_cts.conformance.harness.selection import Request, Selection
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.suite_errors import SuiteErrors
from edge_cts.reports.certification.profile import released
from edge_cts.reports.html import write_html
from edge_cts.reports.runs import REPORT_FILE, Options, Run
from edge_cts.reports.status import Status
from edge_cts.reports.terminal import conclude
from edge_cts.reports.writing import ResultsWriter, holding


class Recording:
    """A results folder, with what it holds of the run that is to be continued."""

    writer: ResultsWriter  # once it is open

    def __init__(self, folder: Path, resume: bool) -> None:
        self.folder, self.report = folder, folder / REPORT_FILE
        self.earlier_run, self.earlier_records = earlier_results(folder) if resume else (None, [])
        self.errors = SuiteErrors()

    def refuse_if_changed(self, run: Run) -> None:
        if self.earlier_run and (changes := differences(self.earlier_run, run)):
            remedy = "Run it as before, or start anew without --resume"
            raise UsageError(f"cannot resume {self.folder}: {changes}. {remedy}")

    def open(self, run: Run) -> ResultsWriter:
        self.refuse_if_changed(run)
        if earlier := self.earlier_run:
            run.started, run.fuzz_progress = earlier.started, earlier.fuzz_progress
            run.profile_versions = [label for label in run.profile_versions if label in earlier.profile_versions]
        self.writer = ResultsWriter(self.folder, run, self.earlier_records if self.earlier_run else None)
        return self.writer

    def close(self, complete: bool) -> None:
        self.writer.close(complete)
        write_html(self.report, self.writer.run, self.writer.records)

    @contextlib.contextmanager
    def writing(self, run: Run) -> Iterator[ResultsWriter]:
        """The run is complete if the block comes to its end, and `errors` has noted none."""
        writer, complete = self.open(run), False
        try:
            yield writer
            complete = not self.errors.subjects
        finally:
            self.close(complete)

    def conclude(self, console: Console) -> Status:
        """Gives the exit status. Call it last, since it may print why."""
        if self.errors.subjects:
            return self.errors.conclude()
        return conclude(console, self.writer.run, self.writer.records)


@contextlib.contextmanager
def reserved(request: Request) -> Iterator[Recording]:
    """Put a whole command inside. It refuses the folder before any work, or else keeps other runs out of it."""
    folder = request.results
    if request.resume and folder is None:
        raise UsageError("--resume needs --results DIR: the folder of the run that it is to continue")
    if request.resume and folder and not folder.is_dir():
        raise UsageError(f"--resume: there is no folder {folder}")
    with _held(folder) if folder else contextlib.nullcontext():
        if request.settings.save_failures:
            ensure_folder(request.settings.save_failures)
        new_folder = Path("edge-cts-results", f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}")
        yield Recording(folder or new_folder, request.resume)


@contextlib.contextmanager
def _held(folder: Path) -> Iterator[None]:
    """A command that is refused leaves no empty folder of its own making."""
    existed = os.path.lexists(folder)
    ensure_folder(folder)
    with holding(folder):
        try:
            yield
        except UsageError:
            if not (existed or any(folder.iterdir())):
                folder.rmdir()
            raise


def new_run(settings: Settings, selection: Selection, options: Options) -> Run:
    versions = {"python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in ("torch", "executorch", "numpy")}
    for info in selection.backends.values():
        versions |= info.versions
    return Run(
        suite_version=importlib.metadata.version("edge-cts"),
        started=datetime.now(UTC),
        seed=settings.seed,
        options=options | {"backend_options": settings.backend_options},
        versions=versions,
        machine={
            "system": platform.platform(),
            "architecture": platform.machine(),
            "instruction_set": torch.backends.cpu.get_cpu_capability(),
            "cores": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
        },
        backends=selection.backends,
        targets=selection.targets,
        not_run=selection.not_run,
        conditions=settings.conditions(),
        profile_versions=list({label.partition("@")[0]: label for label in released()}.values()),
    )


def ensure_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}") from error
