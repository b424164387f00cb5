"""Holds the search to one defect and to a deadline, and hands on each better model as soon as it is found."""

import bisect
import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from edge_cts.conformance.diagnosis.culprits import Diagnosis, diagnose
from edge_cts.conformance.diagnosis.symptoms import Symptom
from edge_cts.conformance.diagnosis.trials import Trials, written
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.models.sketches.sketch import Sketch
from edge_cts.conformance.models.sketches.source import model_file
from edge_cts.progress import progress
from edge_cts.reduction.search import StillFails, shrink
from edge_cts.reports.text import counted


@dataclass(frozen=True)
class Failing:
    sketch: Sketch
    attempt: Attempt


class _OutOfTime(Exception):
    pass


class Shrinker:
    """A candidate must keep the verdict and the symptom. The deadline is one of time.monotonic()."""

    def __init__(
        self, trials: Trials, start: Failing, deadline: float, on_best: Callable[[Failing], None] = lambda _: None
    ) -> None:
        self.best, self.history = start, [start.sketch]
        self.tried, self.ran_out = 0, False
        self._trials, self._deadline, self._on_best = trials, deadline, on_best
        self._symptom, self._latest = Symptom.of(start.attempt.outcome), start.attempt
        self._refused: set[str] = set()

    def search(
        self, strategy: Callable[[Sketch, StillFails], Iterator[Sketch]], also: StillFails = lambda _: True
    ) -> None:
        """From the best so far. `also` is asked of each candidate that keeps the symptom."""
        try:
            for sketch in strategy(self.best.sketch, lambda each: self._keeps_symptom(each) and also(each)):
                self.history.append(sketch)
                self.best = Failing(sketch, self._latest)
                self._on_best(self.best)
        except _OutOfTime:
            self.ran_out = True

    def go_back(self, position: int) -> None:
        """To that model of its history."""
        del self.history[position + 1 :]
        self.best = Failing(self.history[-1], self._trials.attempt_sketch(self.history[-1]))
        self._on_best(self.best)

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


def shrink_keeping_culprit(shrinker: Shrinker, trials: Trials, cause: Diagnosis) -> Diagnosis:
    """Gives the diagnosis of the smallest model. Wrong results read alike, so the symptom alone may mislead a search.

    Naming a culprit costs several lowerings. So that is done for the end result, and for each candidate only after a
    search has strayed to another defect.
    """

    def diagnosis(sketch: Sketch) -> Diagnosis:
        if sketch is shrinker.history[0]:
            return cause
        with progress("Looking for the culprit of the smaller model", logged=False), written(sketch) as address:
            return diagnose(trials, address, trials.record(address, trials.attempt(address)))

    def keeps_culprit(sketch: Sketch) -> bool:
        return cause.agrees_with(diagnosis(sketch))

    shrinker.search(shrink)
    if cause.agrees_with(found := diagnosis(shrinker.best.sketch)):
        return found
    strayed = bisect.bisect(shrinker.history, False, lo=1, key=lambda sketch: not keeps_culprit(sketch))
    shrinker.go_back(strayed - 1)
    shrinker.search(shrink, keeps_culprit)
    return diagnosis(shrinker.best.sketch)
