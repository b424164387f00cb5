"""From the scores of all samples to an evaluation, and whether its requirement is met."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_cts.conformance.harness.evaluation import intervals
from edge_cts.conformance.harness.evaluation.scores import Scores
from edge_cts.conformance.task import Metric, OwnMetric, Task
from edge_cts.reports.evaluations import Estimate, Evaluation, Score, Standing

_FEWEST_UNITS = 30  # with fewer, a rare large loss is likely to be missing, and the interval too narrow
_LARGEST_EXPONENT = 300


@dataclass
class Tally:
    metric: Metric | OwnMetric
    labelled: bool
    program: list[Scores] = field(default_factory=list)
    floats: list[Scores] = field(default_factory=list)
    equals_float: bool = True

    def evaluation(self, task: Task, shared: int) -> Evaluation:
        ours, theirs = (np.concatenate([each.values for each in own]) for own in (self.program, self.floats))
        weights, score = np.concatenate([each.weights for each in self.floats]), self._score
        worse = score is Score.PERPLEXITY or (isinstance(self.metric, OwnMetric) and not self.metric.higher_is_better)
        losses = ours - theirs if worse else theirs - ours
        right_or_wrong = score is not Score.COSINE and (weights == 1).all() and np.isin([ours, theirs], (0, 1)).all()
        if right_or_wrong:
            figures = [intervals.share(ours), intervals.share(theirs), intervals.share_lost(losses > 0, losses < 0)]
        else:
            figures = [intervals.mean(each, weights) for each in (ours, theirs, losses)]
        if score is Score.PERPLEXITY:
            figures = [*(_mapped(_exp, each) for each in figures[:2]), _mapped(lambda x: _exp(x) - 1, figures[2])]
        elif score is not Score.OWN:
            least = -1 if score is Score.COSINE else 0
            figures[:2] = [_mapped(lambda x: min(max(x, least), 1), each) for each in figures[:2]]
        if score in (Score.AGREEMENT, Score.COSINE):
            figures[2] = _mapped(lambda x: 1 - x, figures[0])
        found = Evaluation(
            metric=score,
            source=task.source,
            count=int(weights.sum()) if score in (Score.PERPLEXITY, Score.OWN) else len(weights),
            shared=shared,
            program=figures[0],
            reference=None if score in (Score.AGREEMENT, Score.COSINE) else figures[1],
            loss=figures[2],
            equals_float=self.equals_float,
            max_loss=task.max_loss,
        )
        return found.model_copy(update=self._standing(found, len(weights), bool(right_or_wrong)))

    @property
    def _score(self) -> Score:
        if self.metric is Metric.TOP_1:
            return Score.ACCURACY if self.labelled else Score.AGREEMENT
        return Score.OWN if isinstance(self.metric, OwnMetric) else Score(self.metric)

    def _standing(self, found: Evaluation, units: int, right_or_wrong: bool) -> dict[str, Any]:
        """It is met or missed only if the whole interval is on one side of the limit."""
        limit, loss, reference = found.max_loss, found.loss, found.reference
        if limit is None:
            return {}
        if loss.low is not None and loss.low > limit:
            return {"standing": Standing.MISSED}
        if self.equals_float and loss.value <= limit:
            return {"standing": Standing.MET}
        chance = self.floats[0].chance
        if found.metric is Score.ACCURACY and reference and (reference.low or 0) - chance <= limit:
            doubt = f"guessing might meet that, as float gets {reference.text('.1%')} right: check the labels"
        elif right_or_wrong and units < (fewest := intervals.fewest_to_show(limit)):
            doubt = f"it takes {fewest:,} samples or more to show that"
        elif not right_or_wrong and units < _FEWEST_UNITS:
            unit = "tokens" if found.metric is Score.PERPLEXITY else "samples"
            doubt = f"it takes about {_FEWEST_UNITS * found.count // units:,} {unit} or more to show that"
        elif loss.high is None or loss.high > limit:
            doubt = "it takes more samples to tell"
        else:
            return {"standing": Standing.MET}
        return {"standing": Standing.UNDECIDED, "doubt": doubt}


def _exp(value: float) -> float:
    return math.exp(min(value, _LARGEST_EXPONENT))


def _mapped(function: Callable[[float], float], estimate: Estimate) -> Estimate:
    if estimate.low is None or estimate.high is None:
        return Estimate(value=function(estimate.value))
    low, high = sorted(map(function, (estimate.low, estimate.high)))
    return Estimate(value=function(estimate.value), low=low, high=high)
