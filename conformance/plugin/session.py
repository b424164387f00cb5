"""The part of the plugin that collects and runs: in each xdist worker, or in the only process."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Generator
from functools import cached_property
from typing import Any

import pytest

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.expectations import KnownDefect, read_expectations, shipped_defects
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Selection, check_names, parse_backend_options, select, split_commas
from edge_cts.conformance.harness.settings import Settings, new_run
from edge_cts.conformance.harness.timing import Timing
from edge_cts.conformance.plugin.plan import Execution, Plan, parse_shard
from edge_cts.conformance.sources import Address
from edge_cts.conformance.suites import SUITES
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run

Conclude = Callable[[Record], None]
_RECORD = pytest.StashKey[Record]()
_PARAMETERS = ("execution", "selected_check", "timed_execution")


class SuiteSession:
    def __init__(self, config: pytest.Config) -> None:
        self.config, option = config, config.option
        self.backends, precisions = split_commas(option.backend), split_commas(option.precision)
        check_names(self.backends, precisions, split_commas(option.target))
        if option.threads < 1:
            raise UsageError("--threads must be at least 1")
        self.runner = Runner(
            Settings(
                seed=option.seed,
                backend_options=parse_backend_options(option.backend_option),
                limits=Limits(option.case_timeout, option.case_memory),
                in_process=option.in_process,
                save_failures=option.save_failures,
                use_cache=not option.no_cache,
            )
        )
        config.add_cleanup(self.runner.close)
        self.plan = Plan(
            level=option.level,
            only=split_commas(option.case),
            own_modules=split_commas(option.cases),
            precisions=precisions,
            implementations={name: split_commas(config.getoption(name)) for name in SUITES},
            pack=not (option.no_pack or option.in_process),
        )
        self.plan.validate()
        self.shard = parse_shard(option.shard)
        self.own_defects = [defect for path in option.expectations or () for defect in read_expectations(path)]
        self._packs: dict[str, list[Address]] = defaultdict(list)
        self._settled: dict[str, dict[Address, Record]] = {}
        self._measured: dict[Execution, tuple[Record, Timing | None]] = {}
        self._run_was_sent = False
        # A pack stays on one worker.
        option.loadgroup = hasattr(config, "workerinput")
        if getattr(option, "dist", "no") == "load":
            option.dist = "loadgroup"

    @cached_property
    def selection(self) -> Selection:
        """Starts the backends, so a run that holds no conformance test never asks for it."""
        try:
            return select(self.runner, self.backends, self.plan.precisions)
        except UsageError as error:
            pytest.exit(str(error), returncode=2)

    @cached_property
    def run(self) -> Run:
        option, selection = self.config.option, self.selection
        options = {"level": option.level, "keyword": option.keyword, "shard": option.shard, "pack": self.plan.pack}
        options |= {"backend": self.backends, "precision": self.plan.precisions, "case": self.plan.only}
        run = new_run(self.runner.settings, options | {"cases": self.plan.own_modules, "threads": option.threads})
        run.describe(selection.backends, selection.not_run)
        return run

    def defects_for(self, run: Run) -> list[KnownDefect]:
        return [defect for defect in (*self.own_defects, *shipped_defects()) if defect.holds_for(run.versions)]

    @cached_property
    def _defects(self) -> list[KnownDefect]:
        return self.defects_for(self.run)

    def execute(self, execution: Execution) -> Record:
        address, pair = execution.address, (execution.backend, execution.precision)
        if execution.pack is not None and execution.pack not in self._settled:
            self._settled[execution.pack] = self.runner.run_packed(self._packs[execution.pack], *pair)
        return self._settled.get(execution.pack or "", {}).pop(address, None) or self.runner.run(address, *pair)

    def measure(self, execution: Execution) -> tuple[Record, Timing | None]:
        """One measurement serves the tests of both contenders."""
        if execution not in self._measured:
            record, timing = self.runner.run_timed(
                execution.address, execution.backend, execution.precision, self.config.option.threads, True
            )
            self._measured[execution] = record.model_copy(update={"kind": "latency"}), timing
        return self._measured[execution]

    @pytest.fixture
    def suite(self) -> "SuiteSession":
        return self

    @pytest.fixture
    def conclude(self, request: pytest.FixtureRequest) -> Conclude:
        """Hands in the test's record, and ends the test as its verdict says."""

        def conclude(record: Record) -> None:
            defect = next((defect for defect in self._defects if defect.explains(record)), None)
            request.node.stash[_RECORD] = record.model_copy(update={"known_defect": defect.cause if defect else None})
            if defect:
                pytest.xfail(f"known defect {defect.cause}: {record.verdict}")
            if record.verdict.failed:
                pytest.fail(record.explanation, pytrace=False)
            if record.verdict is not Verdict.PASS:
                pytest.skip(f"{record.verdict}: {record.headline}")

        return conclude

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        wanted = [name for name in _PARAMETERS if name in metafunc.fixturenames and "suite" in metafunc.fixturenames]
        for name in wanted:
            metafunc.parametrize(name, self._parameters(name))

    def _parameters(self, name: str) -> list[Any]:
        selection = self.selection
        if name == "selected_check":
            return [pytest.param(selected, id=selected.label) for selected in self.plan.checks(selection)]
        if name == "timed_execution":
            timed = [Execution(address, *pair) for address in self.plan.workloads() for pair in selection.pairs]
            timed = [each for each in timed if each.address.case().applies_to(each.precision)]
            return [pytest.param(each, id=each.label, marks=pytest.mark.xdist_group("latency")) for each in timed]
        return [
            pytest.param(each, id=each.label, marks=[pytest.mark.xdist_group(each.pack)] if each.pack else [])
            for each in self.plan.executions(selection, self._defects)
        ]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self._keeps(item)]
        for item in items:
            if isinstance(execution := _parameter(item), Execution) and execution.pack:
                self._packs[execution.pack].append(execution.address)

    def _keeps(self, item: pytest.Item) -> bool:
        parameter = _parameter(item)
        if parameter is None:
            return not self.plan.only
        # pytest stands a skipped test in for an empty list of parameters.
        if not hasattr(parameter, "label"):
            return False
        index, count = self.shard
        unit = getattr(parameter, "pack", None) or parameter.label
        return zlib.crc32(unit.encode()) % count == index - 1

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """The record travels on the report, so that only the controller writes."""
        report = yield
        if report.when == "call" and (record := item.stash.get(_RECORD, None)):
            report.edge_cts_record = record.model_dump_json()
            if not self._run_was_sent:
                report.edge_cts_run, self._run_was_sent = self.run.model_dump_json(), True
        return report


def _parameter(item: pytest.Item) -> Any:
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    ours = "suite" in getattr(item, "fixturenames", ())
    return next((parameters[name] for name in _PARAMETERS if ours and name in parameters), None)
