"""Holds the search to one defect and to a deadline, and hands on each better model as soon as it is found."""

import bisect
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

from edge_cts.conformance.diagnosis.culprits import Diagnosis, diagnose
from edge_cts.conformance.diagnosis.symptoms import Symptom
from edge_cts.conformance.diagnosis.trials import Trials, written
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.models.sketches.sketch import Sketch
from edge_cts.conformance.models.sketches.source import model_file
from edge_cts.progress import progress
from edge_cts.reduction.search import shrink
from edge_cts.reports.text import counted


@dataclass(frozen=True)
class Failing:
    sketch: Sketch
    attempt: Attempt


class _OutOfTime(Exception):
    pass


class Reducer:
    """A candidate must keep the verdict and the symptom. Wrong results read alike, so it must keep the culprit too.

    Naming a culprit costs several lowerings. So that is done for the end result, and for each candidate only after a
    search has strayed to another defect.
    """

    def __init__(
        self, trials: Trials, start: Failing, cause: Diagnosis, seconds: float, on_best: Callable[[Failing], None]
    ) -> None:
        self.tried, self.ran_out = 0, False
        self._trials, self._cause, self._on_best = trials, cause, on_best
        self._symptom, self._deadline = Symptom.of(start.attempt.outcome), time.monotonic() + seconds
        self._history = [start.sketch]
        self._latest = start.attempt
        self._refused: set[str] = set()

    def reduce(self) -> Diagnosis:
        """Gives the diagnosis of the last model that `on_best` was handed."""
        self._search(check_culprit=False)
        if self._cause.agrees_with(found := self._diagnosis(self._history[-1])):
            return found
        strayed = bisect.bisect(self._history, False, lo=1, key=lambda sketch: not self._keeps_culprit(sketch))
        del self._history[strayed:]
        self._on_best(Failing(self._history[-1], self._trials.attempt_sketch(self._history[-1])))
        self._search(check_culprit=True)
        return self._diagnosis(self._history[-1])

    def _search(self, check_culprit: bool) -> None:
        def still_fails(sketch: Sketch) -> bool:
            return self._keeps_symptom(sketch) and (not check_culprit or self._keeps_culprit(sketch))

        try:
            for sketch in shrink(self._history[-1], still_fails):
                self._history.append(sketch)
                self._on_best(Failing(sketch, self._latest))
        except _OutOfTime:
            self.ran_out = True

    def _keeps_symptom(self, sketch: Sketch) -> bool:
        file = model_file(sketch)
        if file.text in self._refused:
            return False
        process, left = self._trials.process, self._time_left()
        limits, process.limits = (
            process.limits,
            dataclasses.replace(process.limits, seconds=min(process.limits.seconds, left)),
        )
        self.tried += 1
        try:
            with progress(f"Candidate {self.tried}: {counted(len(sketch.operators), 'operator')}", logged=False):
                self._latest = self._trials.attempt_sketch(sketch)
        finally:
            process.limits = limits
        self._time_left()  # A candidate that the deadline cut off is no timeout of the backend's.
        shown = self._symptom.shown_by(self._latest.outcome)
        if not (shown or file.tensors):
            self._refused.add(file.text)
        return shown

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise _OutOfTime
        return left

    def _keeps_culprit(self, sketch: Sketch) -> bool:
        return self._cause.agrees_with(self._diagnosis(sketch))

    def _diagnosis(self, sketch: Sketch) -> Diagnosis:
        if sketch is self._history[0]:
            return self._cause
        with progress("Looking for the culprit of the smaller model", logged=False), written(sketch) as address:
            return diagnose(self._trials, address, self._trials.record(address, self._trials.attempt(address)))
