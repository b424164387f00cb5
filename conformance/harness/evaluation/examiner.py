"""Holds the float model and the stream of samples, hands out batches, and scores what the program makes of them.

It is the user's code that runs here, so it has a process of its own, which lasts from the first batch to the last.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.case import Model, copy_of
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.harness.evaluation.scores import Outputs, Unscorable, scores_of
from edge_cts.conformance.harness.evaluation.tally import Tally
from edge_cts.conformance.harness.preparation import call_module
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.models.data.digests import Calibrated
from edge_cts.conformance.models.data.fitting import rows_of
from edge_cts.conformance.task import Metric, Sample
from edge_cts.reference.judging.expected import Results, masked
from edge_cts.reference.judging.faults import Fault, FaultKind
from edge_cts.reference.programs.running import cloned
from edge_cts.reports.evaluations import Evaluation

P = ParamSpec("P")
T = TypeVar("T")
_ROUNDING = 1e-4  # the relative RMS error of a deep model in float32 stays under it


class Examiner:
    def __init__(self, model: Model, stateful: bool) -> None:
        assert model.task is not None
        self._module, self._task = model.module, model.task
        self._needs_fresh_state = stateful and not model.task.overwrites_state
        self._samples = self._unseen(Calibrated(model))
        self._batch: list[Sample] = []
        self._shared = 0
        self._tally: Tally | None = None

    def next_calls(self, most_samples: int) -> list[list[Any]]:
        """The flat inputs of a batch's calls, for one newly loaded program. There are none after the last."""
        self._batch = list(itertools.islice(self._samples, 1 if self._needs_fresh_state else most_samples))
        return [tree_leaves(call) for sample in self._batch for call in sample.calls]

    def score(self, results: Results) -> Fault | None:
        """`results` has the program's outputs for those calls."""
        calls = iter(results)
        for sample in self._batch:
            outputs = [[value.array for value in call] for call in itertools.islice(calls, len(sample.calls))]
            floats = self._floats(sample)
            if fault := _unusable(outputs, floats, sample.name) or self._add(sample, outputs, floats):
                return fault
        return None

    def rehearse(self) -> str:
        """For a batch that the program failed on: refuses one that PyTorch fails on too, and else says where it is."""
        for sample in self._batch:
            self._floats(sample)
        return self._batch[0].name + f" or one of the next {len(self._batch) - 1}" * (len(self._batch) > 1)

    def evaluation(self) -> Evaluation:
        if not (self._tally and any(len(each.values) for each in self._tally.floats)):
            why = "the model is calibrated on every sample of it" if self._shared else "it has no label to be scored on"
            raise UsageError(f"{self._task.source}: nothing is left to evaluate, since {why}")
        return self._tally.evaluation(self._task, self._shared)

    def _unseen(self, calibrated: Calibrated) -> Iterator[Sample]:
        for sample in self._task.samples():
            if calibrated.has_seen(sample):
                self._shared += sample.rows or rows_of(sample.calls[0]) or 1
            else:
                yield sample

    def _floats(self, sample: Sample) -> Outputs:
        module = copy_of(self._module) if self._needs_fresh_state else self._module
        try:
            return [[value.array for value in call_module(module, cloned(call))] for call in sample.calls]
        except MemoryError:
            raise
        except Exception as error:
            raise UsageError(f"{sample.name}: the model cannot run it: {first_line(error)}") from error

    def _add(self, sample: Sample, outputs: Outputs, floats: Outputs) -> Fault | None:
        batch, labelled = rows_of(sample.calls[-1]) or 1, sample.label is not None
        outputs, floats = (
            [[each[: sample.rows] if each.shape[:1] == (batch,) else each for each in call] for call in calls]
            for calls in (outputs, floats)
        )
        rows, mask = sample.rows or batch, self._task.mask
        real = None if mask is None else (sample.calls[-1][mask][:rows] != 0).numpy()
        usual = Metric.TOP_1 if labelled or floats[-1][0].dtype.kind != "f" else Metric.COSINE
        tally = self._tally = self._tally or Tally(self._task.metric or usual, labelled)
        if labelled != tally.labelled:
            raise UsageError(f"{sample.name}: some samples have a label and some have none")
        try:
            tally.floats.append(scores_of(tally.metric, floats, floats, sample.label, rows, real))
        except Unscorable as error:
            raise UsageError(f"{sample.name}: {error}") from error
        try:
            tally.program.append(scores_of(tally.metric, outputs, floats, sample.label, rows, real))
            if len(tally.program[-1].values) != len(tally.floats[-1].values):
                raise Unscorable("metric() gave another number of scores")
        except Unscorable as error:
            return Fault(
                FaultKind.VALUES, f"on {sample.name}, float's outputs have a score and the program's none: {error}"
            )
        tally.equals_float = tally.equals_float and all(
            map(_is_rounded, *map(itertools.chain.from_iterable, (outputs, floats)))
        )
        return None


def _unusable(outputs: Outputs, floats: Outputs, name: str) -> Fault | None:
    """A metric may overlook it: the first of some NaNs counts as the largest."""
    for got, exact in zip(outputs, floats, strict=True):
        if (shapes := _shapes(got)) != (wanted := _shapes(exact)):
            return Fault(FaultKind.SHAPE, f"on {name}, the outputs have the shapes {shapes}, and float's {wanted}")
        for position, (ours, theirs) in enumerate(zip(got, exact, strict=True)):
            if not np.isfinite(ours).all() and (np.isfinite(theirs) & ~masked(theirs) & ~np.isfinite(ours)).any():
                return Fault(FaultKind.VALUES, f"on {name}, output {position} is NaN or infinite where float is finite")
    return None


def _shapes(arrays: Sequence[Any]) -> list[list[int]]:
    return [list(each.shape) for each in arrays]


def _is_rounded(got: Any, exact: Any) -> bool:
    if exact.dtype.kind != "f":
        return bool(np.array_equal(got, exact))
    judged = np.isfinite(exact) & ~masked(exact)
    return bool(np.linalg.norm(got[judged] - exact[judged]) <= _ROUNDING * np.linalg.norm(exact[judged]))


def _built_again(address: Address, seed: int) -> Model:
    """The program was made from an earlier build, and would be blamed for whatever differs in this one."""
    model = address.case().model(seed)
    if not str(address.model).lower().endswith(".py"):
        return model
    example = model.inputs[0]
    first = [value.array for value in call_module(model.module, cloned(example))]
    del model
    model = address.case().model(seed)
    second = [value.array for value in call_module(copy_of(model.module), cloned(example))]
    if _shapes(first) != _shapes(second) or not all(map(_is_rounded, first, second)):
        raise UsageError(f"{address.model}: build() gives another model each time; load its weights, or seed them")
    return model


_at_work: list[Examiner] = []  # the one of this process, between the jobs that are sent to it


def begin(address: Address, seed: int, stateful: bool) -> None:
    _at_work[:] = [Examiner(_built_again(address, seed), stateful)]


def ask(method: Callable[Concatenate[Examiner, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
    return method(_at_work[0], *args, **kwargs)
