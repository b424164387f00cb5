"""Tells samples apart: those that were calibrated on from the rest, and today's data from that of an earlier run."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.models.data.fitting import rows_of
from edge_cts.conformance.models.data.images import image_files
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.task import Call, Sample


class Calibrated:
    """What a quantizer has seen: the calibration inputs, or else the example."""

    def __init__(self, model: Model) -> None:
        calls = model.recipe.calibration() if model.recipe.calibration else model.inputs[:1]
        self._seen = {digest for call in calls for digest in _of_rows(call)}

    def has_seen(self, sample: Sample) -> bool:
        """Any row of a batch counts. The single steps of two sequences may be alike by chance, so only all do."""
        return all(not self._seen.isdisjoint(_of_rows(call)) for call in sample.calls)


def data_digest(model: Model, given: Given) -> str:
    """Of all that a model is calibrated on and held to; empty if there is no such thing."""
    task, calibration = model.task, model.recipe.calibration
    if not (task or calibration):
        return ""
    digest = hashlib.sha256(repr(task and task.max_loss).encode())
    for call in calibration() if calibration else ():
        digest.update(_of_values(call))
    if given.data:
        # Much quicker than decoding them.
        root = Path(given.data)
        for path in image_files(root) if root.is_dir() else [root]:
            digest.update(bytes(path.relative_to(root)) + _of_file(path))
    elif task:
        for sample in task.samples():
            digest.update(_of_values([list(sample.calls), sample.label]))
    return digest.hexdigest()


def _of_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error


def _of_rows(call: Call) -> Iterator[bytes]:
    tensors = [each for each in tree_leaves(call) if isinstance(each, torch.Tensor)]
    yield _of_values(tensors)
    batches = [each for each in tensors if each.dim()]
    for row in range(rows_of(call)):
        # A single number or a blank is no sample of its own.
        if any(each[row].numel() and (each[row] != each[row].flatten()[0]).any() for each in batches):
            yield _of_values([each[row] for each in batches])


def _of_values(values: Iterable[Any]) -> bytes:
    digest = hashlib.sha256()
    for value in tree_leaves(list(values)):
        if isinstance(value, torch.Tensor):
            digest.update(value.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        elif isinstance(value, np.ndarray):
            digest.update(repr(value.tolist()).encode())
        elif " at 0x" not in repr(value):  # an address differs from run to run
            digest.update(repr(value).encode())
    return digest.digest()
