"""Gives a model its calibration inputs and its task, from --data and --max-loss."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.data.arrays import read_arrays
from edge_cts.conformance.models.data.digests import Calibrated
from edge_cts.conformance.models.data.fitting import Form
from edge_cts.conformance.models.data.images import read_images
from edge_cts.conformance.models.data.preprocessing import Items
from edge_cts.conformance.models.data.preprocessing import Preprocessing as Preprocessing
from edge_cts.conformance.models.data.texts import lines_of, read_lines
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.task import Call, Metric, OwnMetric, Sample, Task

_CALIBRATED_SHARE, _MOST_CALIBRATED = 0.2, 100
_JUDGED_SAMPLES = 2


def with_data(model: Model, given: Given, name: str, preprocessing: Preprocessing | None = None) -> Model:
    """--data takes the place of the model's own samples, and --max-loss that of its own requirement."""
    if given.data is not None:
        model = _with_files(model, given, name, preprocessing or Preprocessing())
    if (task := model.task) is None:
        if given.max_loss is not None:
            raise UsageError(f"{name}: --max-loss needs data to measure the loss on; give --data")
        return model
    task = task if given.max_loss is None else replace(task, max_loss=given.max_loss)
    _refuse_unless_a_limit(task, name)
    return _with_judged_samples(model, task)


def with_calibration(model: Model, samples: Callable[[], Iterable[Sample]]) -> Model:
    def calls() -> Iterator[Call]:
        return (call for sample in samples() for call in sample.calls)

    return replace(model, recipe=replace(model.recipe, calibration=calls))


def _with_files(model: Model, given: Given, name: str, preprocessing: Preprocessing) -> Model:
    path, form, metric = Path(str(given.data)), Form(model), preprocessing.metric
    if not (given.data and (path.is_dir() or path.is_file())):
        raise UsageError(f"--data {given.data}: no such file or folder")
    own = model.task or Task(list, "")

    def task(samples: Callable[[], Iterable[Sample]]) -> Task:
        return replace(own, samples=lambda: form.fitted(samples()), source=str(path), metric=metric or own.metric)

    if (windows := preprocessing.running_text) and path.is_file() and path.suffix.lower() != ".npz":
        return replace(model, task=task(lambda: windows(lines_of(path))))
    items = _items(path, model, name, preprocessing)
    # The same at every precision, so that their figures can be compared.
    calibrates = not (model.recipe.calibration or given.program)
    if items.count < 1 + calibrates:
        held = "only one sample, and calibration and evaluation never share one" if items.count else "no samples"
        raise UsageError(f"--data {path}: it holds {held}")
    count = min(math.ceil(items.count * _CALIBRATED_SHARE), _MOST_CALIBRATED) if calibrates else 0
    # Spread out, since the items may be sorted by class.
    aside = {(2 * number + 1) * items.count // (2 * count) for number in range(count)}
    if aside:
        model = with_calibration(model, lambda: form.fitted(form.batched(items.read(aside.__contains__))))
    return replace(model, task=task(lambda: form.batched(items.read(lambda position: position not in aside))))


def _items(path: Path, model: Model, name: str, preprocessing: Preprocessing) -> Items:
    if path.is_dir():
        if preprocessing.image:
            labelled = preprocessing.metric is not Metric.COSINE
            return read_images(path, preprocessing.image, preprocessing.classes, labelled)
    elif path.suffix.lower() == ".npz":
        return read_arrays(path, model)
    elif preprocessing.text:
        return read_lines(path, preprocessing.text)
    kind = "images" if path.is_dir() else "text"
    remedy = "give an .npz of its inputs, or a Python model file with preprocess()"
    raise UsageError(f"--data {path}: {name} does not say how {kind} would become its inputs; {remedy}")


def _refuse_unless_a_limit(task: Task, name: str) -> None:
    if (limit := task.max_loss) is None:
        return
    if not 0 < limit < math.inf:
        raise UsageError(f"{name}: the accepted loss must be above 0, since no samples can prove that there is none")
    if limit >= 1 and not isinstance(task.metric, OwnMetric):
        raise UsageError(f"{name}: the accepted loss is a share, such as 0.01 for one point or percent, not {limit:g}")


def _with_judged_samples(model: Model, task: Task) -> Model:
    """An example is often noise, which says little of a model that was calibrated on real data."""
    if not (first := list(itertools.islice(task.samples(), _JUDGED_SAMPLES + 1))):
        raise UsageError(f"{task.source}: it holds no samples")
    # A decoder's own calls are in the order that it is deployed and timed in.
    if task.metric is Metric.PERPLEXITY or any(len(sample.calls) > 1 for sample in first):
        return replace(model, task=task)
    example = Calibrated(replace(model, recipe=replace(model.recipe, calibration=None)))
    calls = [sample.calls[0] for sample in first if not example.has_seen(sample)][:_JUDGED_SAMPLES]
    positions = range(len(model.inputs), len(model.inputs) + len(calls))
    return replace(model, inputs=[*model.inputs, *calls], task=replace(task, judged_calls=positions))
