"""The standard level of one backend, as trials that can be run one by one, with or without a mutant."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

from edge_cts.conformance.errors import SuiteError, first_line
from edge_cts.conformance.harness import backend_process, pipeline
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.case_runner import CaseRunner
from edge_cts.conformance.harness.checks.rules import all_checks
from edge_cts.conformance.harness.checks.running import run_check
from edge_cts.conformance.harness.preparation import at_precision
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import CATALOGUE, Address, cases_in
from edge_cts.conformance.known_defects.culprits import inherited
from edge_cts.conformance.known_defects.expectations import shipped_defects
from edge_cts.conformance.plugin.plan import Plan
from mutation.probes import ProbedServer
from mutation.sources import PARTS
from mutation.store import Trial


@dataclass(frozen=True)
class Result:
    verdict: str
    fails_the_run: bool
    headline: str


class Level:
    def __init__(self, runner: Runner, backend: str) -> None:
        self._runner, self._backend = runner, backend
        self.server = ProbedServer(list(PARTS[backend].values()))
        with patch.object(backend_process, "ForkServer", lambda: self.server):
            self._process = runner.process(backend)
        self._selection = select(runner, [backend], self._process.info.precisions)
        shipped, versions = shipped_defects(), self._process.info.versions
        self._defects = [each for each in (*shipped, *inherited(shipped)) if each.holds_for(versions)]
        # A check of a reference runs the same case as that of the real code, so it is left out.
        real = (each for each in all_checks() if not each.implementation.startswith("reference"))
        self._checks = {each.label: each for each in real if _plan().holds(each, self._selection)}
        self._executions = list(_plan().executions(self._selection, self._defects))
        self._cases = {(each.precision, each.address.id) for each in self._executions}

    def checks(self) -> list[Trial]:
        return [Trial((label,)) for label in self._checks]

    def cases(self) -> list[tuple[str, str]]:
        """Each precision with each id."""
        return [(each.precision, each.address.id) for each in self._executions]

    def packed(self, precision: str, ids: list[str]) -> list[Trial]:
        packs = defaultdict(list)
        for each in _plan(*ids).executions(self._selection, self._defects) if ids else ():
            if each.precision == precision:
                packs[each.group].append(each.address.id)
        return [Trial(tuple(names), precision) for names in packs.values()]

    def holds(self, trial: Trial) -> bool:
        if trial.precision:
            return all((trial.precision, id) in self._cases for id in trial.names)
        return trial.names[0] in self._checks

    def program(self, trial: Trial) -> str | None:
        """Only lowers. Gives a digest of the files, or None if there are none."""
        job = partial(_digest, trial, self._process.spec, self._runner.settings.seed)
        return self._process.call(job, trial.precision).value_or(None)

    def result(self, trial: Trial) -> Result:
        """Of a check or of one case, as pytest would have it."""
        [name] = trial.names
        try:
            if trial.precision:
                record = self._runner.run(Address(name), self._backend, trial.precision)
            else:
                record = run_check(self._runner, self._checks[name])
        except SuiteError as error:
            return Result("no verdict", False, first_line(error))
        excused = any(defect.explains(record) for defect in self._defects)
        return Result(str(record.verdict), record.verdict.failed and not excused, record.headline)

    def suspects(self, trial: Trial) -> Iterator[Trial]:
        """The cases of a pack that may fail alone."""
        names, precision = trial.names, str(trial.precision)
        if len(names) == 1:
            yield trial
            return
        shared = CaseRunner(self._runner, self._process, precision, HOST).together(tuple(map(Address, names)))
        if shared.trouble or shared.unfit:
            for half in (names[: len(names) // 2], names[len(names) // 2 :]):
                yield from self.suspects(Trial(half, precision))
        else:
            yield from (Trial((address.id,), precision) for address in shared.wrong)


def _plan(*only: str) -> Plan:
    return Plan("standard", dict.fromkeys(only), (), (), {}, pack=True)


def _digest(trial: Trial, spec: BackendSpec, seed: int) -> str:
    backend, precision = adapter(spec), str(trial.precision)
    models = [at_precision(cases_in(CATALOGUE)[id].model(seed), backend, precision) for id in trial.names]
    model = models[0] if len(models) == 1 else pipeline._packed(models)
    program, _ = pipeline._lowered_by(backend, model, precision, [])
    return hashlib.sha256(b"".join(program.files.values())).hexdigest()
