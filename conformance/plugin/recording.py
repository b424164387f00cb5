"""The part of the plugin that writes results. It runs in the controller only."""

import shlex
from pathlib import Path
from typing import Any, NoReturn

import pytest
from rich.console import Console

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.expectations import draft_expectations, no_longer_failing
from edge_cts.conformance.harness import resuming
from edge_cts.conformance.harness.settings import ensure_folder
from edge_cts.conformance.plugin.session import EARLIER, REFUSAL, SuiteSession
from edge_cts.conformance.plugin.workers import has_remote_workers, make_arguments_portable
from edge_cts.reports.html import write_html
from edge_cts.reports.records import Record
from edge_cts.reports.runs import REPORT_FILE, Run
from edge_cts.reports.terminal import print_summary
from edge_cts.reports.writing import ResultsWriter, key_of

_SHOWN = 5
_OF_THE_MACHINE = frozenset({"targets"})  # remote workers may differ in these, and run.json says how


class Recorder:
    def __init__(self, session: SuiteSession) -> None:
        self.session, self.option = session, session.config.option
        self.writer: ResultsWriter | None = None
        self._remote = has_remote_workers(session.config)
        self._earlier_run: Run | None = None
        self._lost_a_case = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Refuses what it can before any work is done."""
        draft: Path | None = self.option.write_expectations
        try:
            if draft and draft.exists():
                raise UsageError(f"--write-expectations: {draft} exists; name a new file, or remove it")
            if self.option.resume and (earlier := resuming.earlier_results(self.option.results)):
                self._earlier_run = earlier[0]
                self.session.earlier = {key_of(record): record for record in earlier[1]}
            for folder in filter(None, (self.option.results, self.option.save_failures, draft and draft.parent)):
                ensure_folder(folder)
            if self._remote:  # this machine then needs neither the backends nor the targets
                make_arguments_portable(self.session.config)
            else:
                self._try_the_selection()
        except UsageError as error:
            _refuse(str(error))

    def _try_the_selection(self) -> None:
        session = self.session
        if self._earlier_run:
            resuming.refuse_if_changed(self.option.results, self._earlier_run, session.run)
        elif session.backends or session.plan.precisions or session.plan.targets or self.option.backend_option:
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
            _refuse(f"worker {_worker_name(node)}: {refusal}")

    def pytest_runtest_logreport(self, report: Any) -> None:
        worker = _worker_name(report.node) if self._remote and hasattr(report, "node") else None
        if hasattr(report, "edge_cts_run"):
            try:
                self._admit(Run.model_validate_json(report.edge_cts_run), worker)
            except UsageError as error:
                _refuse(str(error))
        if self.writer and hasattr(report, "edge_cts_record"):
            record = Record.model_validate_json(report.edge_cts_record)
            if key_of(record) not in self.session.earlier:
                self.writer.append(record.model_copy(update={"worker": worker}) if worker else record)
        self._lost_a_case |= hasattr(report, "edge_cts_unrecorded")

    def _admit(self, run: Run, worker: str | None) -> None:
        """Each worker describes the run with its first record."""
        own = {"machine": dict(run.machine), "targets": run.model_dump(mode="json")["targets"]}
        if self.writer is None:
            if worker and self._earlier_run:
                run.targets, run.machine = self._earlier_run.targets, self._earlier_run.machine
            self.writer = resuming.open_results(self.option.results, run, self.option.resume)
        elif worker and (unlike := resuming.differences(self.writer.run, run, _OF_THE_MACHINE)):
            raise UsageError(f"worker {worker} is unlike the one before it: {unlike}")
        if worker:
            if self.writer.run.machine.setdefault("workers", {}).setdefault(worker, own) != own:
                raise UsageError(f"cannot resume {self.writer.folder}: the machine or targets of {worker} have changed")
            self.writer.save_run()

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.writer is None:
            return
        run, records = self.writer.run, self.writer.records
        named = {(record.backend, record.known_defect) for record in records}
        for defect in self.session.defects_for(run):
            if (defect.backend, defect.cause) in named and defect.summary:
                run.known_defects.setdefault(defect.backend, {}).setdefault(defect.cause, defect.summary)
        ran_to_the_end = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not session.shouldfail
        self.writer.close(complete=ran_to_the_end and not self._lost_a_case)
        write_html(self.writer.folder / REPORT_FILE, run, records)
        if self.option.write_expectations:
            self.option.write_expectations.write_text(draft_expectations(records), encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.writer is None:
            return
        run, records = self.writer.run, self.writer.records
        terminalreporter.section("edge-cts")
        console = Console(force_terminal=terminalreporter.hasmarkup)
        with console.capture() as summary:
            print_summary(console, run, records)
        terminalreporter.write(summary.get())
        for cause, healthy in no_longer_failing(self.session.defects_for(run), records).items():
            shown = ", ".join(f"{record.id} ({record.variant}: {record.verdict})" for record in healthy[:_SHOWN])
            more = f", and {len(healthy) - _SHOWN} more" if len(healthy) > _SHOWN else ""
            terminalreporter.write_line(f"Known defect {cause} no longer fails on {shown}{more}", yellow=True)
        if not run.complete:
            again = shlex.join(["--resume", "--results", str(self.writer.folder)])
            terminalreporter.write_line(f"To continue it, repeat the command with {again}")
        terminalreporter.write_line(f"Report: {self.writer.folder / REPORT_FILE}")


def _worker_name(node: Any) -> str:
    spec = node.gateway.spec
    return str(spec.ssh.split()[-1] if spec.ssh else spec.socket or node.gateway.id)


def _refuse(message: str) -> NoReturn:
    pytest.exit(message, returncode=2)
