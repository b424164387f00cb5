"""The part of the plugin that writes results. It runs in the controller only."""

from pathlib import Path
from typing import Any

import pytest
from rich.console import Console

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.expectations import draft_expectations, no_longer_failing
from edge_cts.conformance.harness.settings import default_results_folder, ensure_folder
from edge_cts.conformance.plugin.session import SuiteSession
from edge_cts.reports.html import write_html
from edge_cts.reports.records import Record
from edge_cts.reports.runs import REPORT_FILE, Run
from edge_cts.reports.terminal import print_summary
from edge_cts.reports.writing import ResultsWriter

_SHOWN = 5


class Recorder:
    def __init__(self, session: SuiteSession) -> None:
        self.session, self.option = session, session.config.option
        self.writer: ResultsWriter | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Refuses what it can before any work is done."""
        draft: Path | None = self.option.write_expectations
        try:
            if draft and draft.exists():
                raise UsageError(f"--write-expectations: {draft} exists; name a new file, or remove it")
            for folder in filter(None, (self.option.results, self.option.save_failures, draft and draft.parent)):
                ensure_folder(folder)
        except UsageError as error:
            pytest.exit(str(error), returncode=2)
        if self.session.backends or self.session.plan.precisions or self.option.backend_option:
            _ = self.session.selection
            if getattr(self.option, "dist", "no") != "no":
                self.session.runner.close()  # the workers start their own

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self.writer is None and hasattr(report, "edge_cts_run"):
            folder = self.option.results or default_results_folder()
            self.writer = ResultsWriter(folder, Run.model_validate_json(report.edge_cts_run))
        if self.writer and hasattr(report, "edge_cts_record"):
            self.writer.append(Record.model_validate_json(report.edge_cts_record))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.writer is None:
            return
        ran_to_the_end = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not session.shouldfail
        self.writer.close(complete=ran_to_the_end)
        write_html(self.writer.folder / REPORT_FILE, self.writer.run, self.writer.records)
        if self.option.write_expectations:
            self.option.write_expectations.write_text(draft_expectations(self.writer.records), encoding="utf-8")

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
        terminalreporter.write_line(f"Report: {self.writer.folder / REPORT_FILE}")
