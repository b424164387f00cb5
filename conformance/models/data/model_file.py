"""What a Python model file says of its data, its metric and the loss that it accepts."""

import contextlib
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models.data.attaching import with_calibration, with_data
from edge_cts.conformance.models.data.fitting import Form
from edge_cts.conformance.models.data.preprocessing import Preprocessing
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.models.inputs import BadInputs
from edge_cts.conformance.task import Call, Metric, OwnMetric, Sample, Task

_FUNCTIONS = "calibration_inputs", "evaluation_data", "preprocess", "metric"


def with_data_of_file(
    model: Model, given: Given, path: Path, names: Mapping[str, Any], as_call: Callable[[Any], Call] = tuple
) -> Model:
    """`as_call` takes what `later_inputs()` would give for one call, and raises BadInputs if it is something else."""
    for name in _FUNCTIONS[:2]:
        if name in names and not callable(names[name]):
            raise UsageError(f"{path}: {name} must be a function")
    evaluates = "evaluation_data" in names or given.data is not None
    if "MAX_LOSS" in names and not evaluates:
        raise UsageError(
            f"{path}: MAX_LOSS needs data to measure the loss on; define evaluation_data(), or give --data"
        )
    if not (evaluates or "calibration_inputs" in names):
        return with_data(model, given, str(path))
    file = _File(path, names, Form(model), as_call)
    if "calibration_inputs" in names:
        model = with_calibration(model, partial(file.samples, "calibration_inputs"))
    if not evaluates:
        return with_data(model, given, str(path))
    task = Task(partial(file.samples, "evaluation_data"), "evaluation_data()", file.metric(), file.max_loss())
    preprocess = file.preprocessed if callable(names.get("preprocess")) else None
    preprocessing = Preprocessing(preprocess, preprocess, classes=file.classes(), metric=task.metric)
    return with_data(replace(model, task=task), given, str(path), preprocessing)


class _File:
    def __init__(self, path: Path, names: Mapping[str, Any], form: Form, as_call: Callable[[Any], Call]) -> None:
        self._path, self._names, self._form, self._as_call = path, names, form, as_call
        self._seed = torch.initial_seed()

    def samples(self, function: str) -> Iterator[Sample]:
        form, samples = self._form, self._unfitted(function)
        return form.fitted(form.batched(samples) if form.batch > 1 else samples)

    def preprocessed(self, item: Any) -> Call:
        if (call := self._call(self._names["preprocess"](item))) is None:
            raise UsageError(f"{self._path}: preprocess() must return the inputs of one call, as tensors")
        return self._form.with_batch(call)

    def metric(self) -> Metric | OwnMetric | None:
        named, own, higher = map(self._names.get, ("METRIC", "metric", "HIGHER_IS_BETTER"))
        if callable(own):
            if named is not None:
                raise UsageError(f"{self._path}: it has both METRIC and metric(); leave one out")
            # With the wrong sign, the worst program would have the smallest loss.
            if not isinstance(higher, bool):
                raise UsageError(f"{self._path}: metric() needs HIGHER_IS_BETTER = True or False beside it")
            return OwnMetric(own, higher)
        if named is not None and named not in list(Metric):
            raise UsageError(f"{self._path}: METRIC is {named!r}; known are {', '.join(Metric)}")
        return None if named is None else Metric(named)

    def max_loss(self) -> float | None:
        if (limit := self._names.get("MAX_LOSS")) is not None and not isinstance(limit, Real):
            raise UsageError(f"{self._path}: MAX_LOSS must be a number, such as 0.01")
        return None if limit is None else float(limit)

    def classes(self) -> dict[str, int] | None:
        names = self._names.get("CLASSES")
        return {str(name): index for index, name in enumerate(names)} if isinstance(names, list | tuple) else None

    def _unfitted(self, function: str) -> Iterator[Sample]:
        # A loader that shuffles gives the same every time, and two functions that draw noise do not draw the same.
        seed = (self._seed + 1 + _FUNCTIONS.index(function)) % 2**32
        for seeder in (random.seed, np.random.seed, torch.manual_seed):
            seeder(seed)
        number = 0
        try:
            for number, item in enumerate(self._names[function](), 1):
                yield self._sample(item, f"{self._path}: sample {number} of {function}()")
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self._path}: {function}() raised {first_line(error)}") from error
        if not number:
            raise UsageError(f"{self._path}: {function}() gives no samples; it must give them anew on every call")

    def _sample(self, item: Any, name: str) -> Sample:
        if isinstance(item, Sample):
            calls, label = [self._call(each) for each in item.calls], item.label
        elif (call := self._call(item)) is None and isinstance(item, tuple | list) and len(item) == 2:
            calls, label = [self._call(item[0])], item[1]
        else:
            calls, label = [call], None
        if not calls or any(each is None for each in calls):
            raise UsageError(f"{name} is neither inputs like the example's, nor a pair of such inputs and a label")
        return Sample([self._form.with_batch(each) for each in calls if each is not None], label, name)

    def _call(self, inputs: Any) -> Call | None:
        inputs = tree_map_only(np.ndarray, lambda array: torch.from_numpy(array.copy()), inputs)
        if isinstance(inputs, torch.Tensor | tuple | list | Mapping):
            with contextlib.suppress(BadInputs):
                call = self._as_call((inputs,) if isinstance(inputs, torch.Tensor) else inputs)
                return call if self._form.takes(call) else None
        return None
