"""The part of the plugin that collects and runs: in each xdist worker, or in the only process."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Generator
from functools import cached_property
from typing import Any, TypeVar

import pytest

from edge_cts.conformance.errors import SuiteError, UsageError
from edge_cts.conformance.harness.checks.rules import Check, checks_of, is_rule
from edge_cts.conformance.harness.checks.running import run_check
from edge_cts.conformance.harness.devices import TargetLost
from edge_cts.conformance.harness.latency.measuring import measure_one
from edge_cts.conformance.harness.latency.timing import Timing
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import Selection, parse_request, parse_shard, split_commas
from edge_cts.conformance.known_defects.culprits import inherited, with_stored_culprit
from edge_cts.conformance.known_defects.expectations import (
    KnownDefect,
    check_precisions,
    read_expectations,
    shipped_defects,
)
from edge_cts.conformance.plugin.collecting import CHECK, items_of
from edge_cts.conformance.plugin.describing import described_run
from edge_cts.conformance.plugin.plan import Execution, Plan
from edge_cts.conformance.plugin.workers import has_only_checks, module_name
from edge_cts.conformance.suites import OPTIONS
from edge_cts.reports.full_disk import full_disk
from edge_cts.reports.records import Kind, Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.writing import RecordKey, key_of

Conclude = Callable[[Record], None]
EARLIER, REFUSAL = "edge_cts_earlier", "edge_cts_refusal"  # keys of what xdist sends to and from a worker
_Outcome = TypeVar("_Outcome")
_RECORD = pytest.StashKey[Record]()
_PARAMETERS = ("execution", "timed_execution")


class SuiteSession:
    def __init__(self, config: pytest.Config) -> None:
        self.config, option = config, config.option
        self.request = parse_request(**vars(option))
        if option.threads < 1:
            raise UsageError("--threads must be at least 1")
        self.runner = Runner(self.request.settings)
        config.add_cleanup(self.runner.close)
        self.plan = Plan(
            level=option.level,
            only=split_commas(option.case),
            own_modules=split_commas(option.cases),
            precisions=self.request.precisions,
            implementations={name: split_commas(config.getoption(name)) for name in OPTIONS},
            pack=not (option.no_pack or option.in_process),
            targets=self.request.targets,
        )
        self.plan.validate()
        self.shard = parse_shard(option.shard)
        self.own_defects = [defect for path in option.expectations or () for defect in read_expectations(path)]
        earlier = map(Record.model_validate_json, getattr(config, "workerinput", {}).get(EARLIER, ()))
        self.earlier: dict[RecordKey, Record] = {key_of(record): record for record in earlier}  # before --resume
        self._packs: dict[str, list[Execution]] = defaultdict(list)  # those that are yet to run
        self._alike: dict[tuple[str, Execution], list[Execution]] = defaultdict(list)  # but for the target
        self._settled: dict[Execution, Record | SuiteError] = {}
        self._measured: dict[Execution, tuple[Record, Timing | None] | SuiteError] = {}
        self._run_was_sent = False
        # A pack stays on one worker.
        option.loadgroup = hasattr(config, "workerinput")
        dist = getattr(option, "dist", None)
        if dist == "load" or (dist == "no" and option.tx and not option.loadgroup):
            option.dist = "loadgroup"

    @cached_property
    def selection(self) -> Selection:
        """Starts the backends, so a run that holds no conformance test never asks for it."""
        try:
            selection = self.request.select(self.runner)
            check_precisions(self.own_defects, selection.backends)
            return selection
        except UsageError as error:
            getattr(self.config, "workeroutput", {})[REFUSAL] = str(error)
            pytest.exit(str(error), returncode=2)

    @cached_property
    def run(self) -> Run:
        return described_run(self.config, self.request, self.plan, self.selection, self.runner)

    def defects_for(self, run: Run) -> list[KnownDefect]:
        shipped = shipped_defects()
        return [each for each in (*self.own_defects, *shipped, *inherited(shipped)) if each.holds_for(run.versions)]

    @cached_property
    def _defects(self) -> list[KnownDefect]:
        return self.defects_for(self.run)

    def execute(self, execution: Execution) -> Record:
        """The first of a case's targets runs it on all, and the first of a pack's cases runs them all."""
        if record := self.earlier.get(execution.key("execution")):
            return record
        if execution.pack in self._packs:
            self._run_pack(self._packs.pop(execution.pack))
        self._run_alone(execution)
        return _unless_error(self._settled.pop(execution))

    def _run_alone(self, execution: Execution) -> None:
        """An error is kept for the test of the target that it came from."""
        if execution in self._settled:
            return
        with self.runner.sharing_lowerings():
            for each in (execution, *self._alike.pop(("execution", execution.anywhere), ())):
                if each not in self._settled:
                    try:
                        self._settled[each] = self.runner.run(each.address, each.backend, each.precision, each.target)
                    except SuiteError as error:
                        self._settled[each] = error

    def _run_pack(self, pack: list[Execution]) -> None:
        with self.runner.sharing_lowerings():
            for target in dict.fromkeys(each.target for each in pack):
                own = {each.address: each for each in pack if each.target == target}
                records = self.runner.run_packed(list(own), pack[0].backend, pack[0].precision, target)
                for address, record in records.items():
                    self._settled[own[address]] = record
                    self._alike["execution", own[address].anywhere].remove(own[address])

    def measure(self, execution: Execution) -> tuple[Record, Timing | None]:
        """One measurement serves the tests of both contenders. After --resume, an earlier one has no samples."""
        if record := self.earlier.get(execution.key("latency")):
            return record, None
        if execution not in self._measured:
            threads = self.config.option.threads
            with self.runner.sharing_lowerings():
                for each in dict.fromkeys(self._alike.pop(("latency", execution.anywhere), [execution])):
                    try:
                        record, timing = measure_one(
                            self.runner, each.address, each.backend, each.precision, threads, True, each.target
                        )
                        self._measured[each] = record.model_copy(update={"kind": "latency"}), timing
                    except SuiteError as error:
                        self._measured[each] = error
        return _unless_error(self._measured[execution])

    def check(self, check: Check) -> Record:
        row = check.row
        key = row.id, row.kind, row.backend, row.precision, row.target, check.implementation
        return self.earlier.get(key) or run_check(self.runner, check)

    @pytest.fixture
    def suite(self) -> "SuiteSession":
        return self

    @pytest.fixture
    def conclude(self, request: pytest.FixtureRequest) -> Conclude:
        """Hands in the test's record, and ends the test as its verdict says."""

        def conclude(record: Record) -> None:
            defects = self._defects if record.verdict.failed else ()
            defect = next((defect for defect in defects if defect.explains(record)), None)
            if defect and defect not in self.own_defects:
                record = with_stored_culprit(record, defect.cause)
            request.node.stash[_RECORD] = record.model_copy(update={"known_defect": defect.cause if defect else None})
            if defect:
                pytest.xfail(f"known defect {defect.cause}: {record.verdict}")
            if record.verdict.failed:
                pytest.fail(record.explanation, pytrace=False)
            if record.verdict is not Verdict.PASS:
                pytest.skip(f"{record.verdict}: {record.headline}")

        return conclude

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """To import a module of checks is to build all its rows."""
        if self.plan.may_hold_checks or not (isinstance(collector, pytest.Module) and has_only_checks(collector.path)):
            return None
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> list[pytest.Item] | None:
        if not is_rule(obj):
            return None
        _ = self.run  # before any check has loaded the user's modules into the fork server
        checks = checks_of(module_name(collector.path), name, self.plan.implementations)
        return items_of(collector, (check for check in checks if self.plan.holds(check, self.selection)))

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        wanted = [name for name in _PARAMETERS if name in metafunc.fixturenames and "suite" in metafunc.fixturenames]
        for name in wanted:
            metafunc.parametrize(name, self._parameters(name))

    def _parameters(self, name: str) -> list[Any]:
        selection = self.selection
        _ = self.run  # before any lowering has loaded the user's modules into the fork server
        if name == "timed_execution":
            timed = [
                Execution(address, backend, precision, None, target)
                for address in self.plan.workloads()
                for backend, precision, target in selection.triples
                if address.case().applies_to(selection.backends[backend].precision_row(precision))
            ]
            return [pytest.param(each, id=each.label, marks=pytest.mark.xdist_group("latency")) for each in timed]
        several = len(selection.targets) > 1
        return [
            pytest.param(
                each, id=each.label, marks=[pytest.mark.xdist_group(each.group)] if each.pack or several else []
            )
            for each in self.plan.executions(selection, self._defects)
        ]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self._keeps(item)]
        for item in items:
            if isinstance(execution := _parameter(item), Execution):
                kind: Kind = "latency" if "timed_execution" in getattr(item, "fixturenames", ()) else "execution"
                if execution.key(kind) not in self.earlier:
                    self._alike[kind, execution.anywhere].append(execution)
                    if execution.pack:
                        self._packs[execution.pack].append(execution)

    def _keeps(self, item: pytest.Item) -> bool:
        parameter = _parameter(item)
        if parameter is None:
            return not self.plan.only
        # pytest stands a skipped test in for an empty list of parameters.
        if not hasattr(parameter, "label"):
            return False
        index, count = self.shard
        unit = getattr(parameter, "pack", None) or getattr(parameter, "anywhere", parameter).label
        return zlib.crc32(unit.encode()) % count == index - 1

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """A lost target or a full disk fails no test. It ends the run, which xdist passes on from a worker."""
        try:
            return (yield)
        except Exception as error:
            if _parameter(item) is None:
                raise
            if why := str(error) if isinstance(error, TargetLost) else full_disk(error):
                item.session.shouldstop = why
                pytest.skip(f"not run: {why}")
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        """The record travels on the report, so that only the controller writes."""
        report = yield
        if report.when == "call" and (record := item.stash.get(_RECORD, None)):
            report.edge_cts_record = record.model_dump_json()
        elif report.failed and _parameter(item) is not None:
            report.edge_cts_unrecorded = True
            if report.when == "call":
                report.when = "setup"  # only what fails outside the call is an error to pytest, and not a failure
            if call.excinfo and call.excinfo.errisinstance(SuiteError):
                report.longrepr = f"The suite's own code failed, so this case has no verdict: {call.excinfo.value}"
        else:
            return report
        # With an error too, or an earlier run in the folder would seem to be this one.
        if not self._run_was_sent:
            report.edge_cts_run, self._run_was_sent = self.run.model_dump_json(), True
        return report


def _unless_error(outcome: _Outcome | SuiteError) -> _Outcome:
    if isinstance(outcome, SuiteError):
        raise outcome
    return outcome


def _parameter(item: pytest.Item) -> Any:
    if CHECK in item.stash:
        return item.stash[CHECK]
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    ours = "suite" in getattr(item, "fixturenames", ())
    return next((parameters[name] for name in _PARAMETERS if ours and name in parameters), None)
