"""The part of the plugin that writes results. It runs in the controller only."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.recording import Recording, ensure_folder, reserved
from edge_cts.conformance.harness.resuming import differences
from edge_cts.conformance.known_defects.expectations import (
    KnownDefect,
    draft_expectations,
    no_longer_failing,
    summaries,
)
from edge_cts.conformance.plugin.describing import refuse_if_outdated
from edge_cts.conformance.plugin.session import EARLIER, REFUSAL, SuiteSession
from edge_cts.conformance.plugin.workers import has_remote_workers, make_arguments_portable
from edge_cts.reports.full_disk import full_disk
from edge_cts.reports.own_files import PYTEST_JUNIT, CannotWrite, refuse_unless_replaceable
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run
from edge_cts.reports.status import Status, gaps, not_proven, status_of
from edge_cts.reports.terminal import print_summary
from edge_cts.reports.writing import ResultsWriter, key_of

_SHOWN = 5
_OF_THE_MACHINE = frozenset({"targets", "sources"})  # remote workers may differ in these, and run.json says how


class Recorder:
    _recording: Recording  # once the session has started

    def __init__(self, session: SuiteSession) -> None:
        self.session, self.option = session, session.config.option
        self.writer: ResultsWriter | None = None
        self._remote = has_remote_workers(session.config)
        self._lost_a_case = False
        self._ran_a_test = False
        self._write_error: str | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Refuses what it can before any work is done."""
        draft: Path | None = self.option.write_expectations
        held = contextlib.ExitStack()
        self.session.config.add_cleanup(held.close)
        with _refusing():
            if junit := getattr(self.option, "xmlpath", None):
                refuse_unless_replaceable(Path(os.path.expandvars(junit)).expanduser(), PYTEST_JUNIT)
            if draft and draft.exists():
                raise UsageError(f"--write-expectations: {draft} exists; name a new file, or remove it")
            self._recording = held.enter_context(reserved(self.session.request))
            if earlier := self._recording.earlier_run:
                refuse_if_outdated(earlier, self._recording.folder)
            self.session.earlier = {key_of(record): record for record in self._recording.earlier_records}
            if draft:
                ensure_folder(draft.parent)
            if self._remote:  # this machine then needs neither the backends nor the targets
                make_arguments_portable(self.session.config)
            else:
                self._try_the_selection()

    def _try_the_selection(self) -> None:
        session = self.session
        if self._recording.earlier_run:
            self._recording.refuse_if_changed(session.run)
        elif any(session.request.options.values()) or self.option.backend_option:
            _ = session.selection
        if getattr(self.option, "dist", "no") != "no":
            session.runner.close()  # the workers start their own

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[EARLIER] = [record.model_dump_json() for record in self.session.earlier.values()]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._lost_a_case |= error is not None
        if refusal := getattr(node, "workeroutput", {}).get(REFUSAL):
            pytest.exit(f"worker {_worker_name(node)}: {refusal}", Status.ERROR)

    def pytest_runtest_logreport(self, report: Any) -> None:
        worker = _worker_name(report.node) if self._remote and hasattr(report, "node") else None
        self._lost_a_case |= hasattr(report, "edge_cts_unrecorded")
        self._ran_a_test |= report.when == "call"
        # xdist hands on what its workers had finished when the run was ended.
        if self._write_error:
            return
        with _refusing():
            try:
                if hasattr(report, "edge_cts_run"):
                    self._admit(Run.model_validate_json(report.edge_cts_run), worker)
                if self.writer and hasattr(report, "edge_cts_record"):
                    record = Record.model_validate_json(report.edge_cts_record)
                    if key_of(record) not in self.session.earlier:
                        self._explain(self.writer, [record])
                        self.writer.append(record.model_copy(update={"worker": worker}) if worker else record)
            except CannotWrite as error:
                self._write_error = str(error)
                raise

    def _admit(self, run: Run, worker: str | None) -> None:
        """Each worker describes the run with its first record or error."""
        own = {"machine": dict(run.machine), "targets": run.model_dump(mode="json")["targets"]}
        own |= {"sources": run.sources} if run.sources else {}
        if self.writer is None:
            if worker and (earlier := self._recording.earlier_run):
                run.targets, run.machine = earlier.targets, earlier.machine
            self.writer = self._recording.open(run)
            self._explain(self.writer, self.writer.records)
        elif worker and (unlike := differences(self.writer.run, run, _OF_THE_MACHINE)):
            raise UsageError(f"worker {worker} is unlike the one before it: {unlike}")
        if worker:
            if self.writer.run.machine.setdefault("workers", {}).setdefault(worker, own) != own:
                raise UsageError(
                    f"cannot resume {self.writer.folder}: the machine, targets or files of {worker} differ"
                )
            self.writer.save_run()

    @cached_property
    def _defects(self) -> list[KnownDefect]:
        return self.session.defects_for(self._recording.writer.run)

    def _explain(self, writer: ResultsWriter, records: Iterable[Record]) -> None:
        """Stores what their known defects mean. It comes before a record, since the run may be killed at any time."""
        explained = writer.run.known_defects
        for record in records:
            backend, cause = record.backend, record.known_defect
            if not cause or cause in explained.get(backend, ()):
                continue
            if summary := summaries(self._defects).get((backend, cause)):
                explained.setdefault(backend, {})[cause] = summary
                writer.save_run()

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.writer is None:
            return
        ran_to_the_end = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not session.shouldfail
        try:
            self._recording.close(complete=ran_to_the_end and not self._lost_a_case)
            if self.option.write_expectations:
                _write_new(self.option.write_expectations, draft_expectations(self.writer.records))
        except CannotWrite as error:
            if not self._write_error:
                self._write_error = str(error)
                pytest.exit(str(error), Status.ERROR)

    def conclusion(self, exitstatus: int) -> tuple[Status, str]:
        """What `edge-cts run` makes of pytest's status, and its last line."""
        if exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            return Status.ERROR, ""
        if self._lost_a_case:
            return Status.ERROR, "edge-cts: the run is incomplete: the suite's own code failed on a case; see ERRORS"
        if exitstatus == pytest.ExitCode.TESTS_FAILED:
            return Status.FAILED, ""
        if self.writer is None:  # as with --collect-only
            return (Status.UNPROVEN, not_proven(["no case was run"])) if self._ran_a_test else (Status.PROVEN, "")
        status = status_of(self.writer.run, self.writer.records)
        return status, not_proven(gaps(self.writer.run, self.writer.records)) if status is Status.UNPROVEN else ""

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.writer is None or self._write_error:
            return
        run, records = self.writer.run, self.writer.records
        terminalreporter.section("edge-cts")
        console = Console(force_terminal=terminalreporter.hasmarkup)
        with console.capture() as summary:
            print_summary(console, run, records)
        terminalreporter.write(summary.get())
        tried = [record for record in records if not record.beyond_limits]
        for cause, healthy in no_longer_failing(self._defects, tried).items():
            shown = ", ".join(f"{record.id} ({record.variant}: {record.verdict})" for record in healthy[:_SHOWN])
            more = f", and {len(healthy) - _SHOWN} more" if len(healthy) > _SHOWN else ""
            terminalreporter.write_line(f"Known defect {cause} no longer fails on {shown}{more}", yellow=True)
        if not run.complete:
            again = shlex.join(["--resume", "--results", str(self.writer.folder)])
            terminalreporter.write_line(f"To continue it, repeat the command with {again}")
        terminalreporter.write_line(f"Report: {self._recording.report}")


def _worker_name(node: Any) -> str:
    spec = node.gateway.spec
    return str(spec.ssh.split()[-1] if spec.ssh else spec.socket or node.gateway.id)


def _write_new(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise CannotWrite(f"cannot write {path}: {error.strerror}") from error


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (UsageError, CannotWrite) as error:
        pytest.exit(str(error), Status.ERROR)
    except Exception as error:
        if why := full_disk(error):
            pytest.exit(why, Status.ERROR)
        raise
