"""An .npz, read a row at a time: numpy.load would hold each array whole."""

import contextlib
import inspect
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import torch
from numpy.lib import format as npy
from torch.utils._pytree import tree_flatten, tree_unflatten

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError, first_line
from edge_cts.conformance.models.data.preprocessing import Items
from edge_cts.conformance.task import Sample

_LABELS = "labels", "label", "y"


@dataclass(frozen=True)
class _Array:
    file: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype

    def next_row(self) -> torch.Tensor:
        data = self.file.read(math.prod(self.shape[1:]) * self.dtype.itemsize)
        return torch.from_numpy(
            np.frombuffer(data, self.dtype).reshape(self.shape[1:]).astype(self.dtype.newbyteorder("="))
        )


def read_arrays(path: Path, model: Model) -> Items:
    example, structure = tree_flatten(model.inputs[0])
    tensors = {at: each for at, each in enumerate(example) if isinstance(each, torch.Tensor)}
    with _opened(path) as arrays:
        counts = {name: array.shape[0] for name, array in arrays.items()}
    inputs, labels = _roles(path, list(counts), _input_names(model, len(example), list(tensors)))
    if len(set(counts.values())) > 1:
        lengths = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise UsageError(f"{path}: each array needs a row for each sample, but {lengths}")
    count = max(counts.values())

    def read(wanted: Callable[[int], bool]) -> Iterator[Sample]:
        with _opened(path) as arrays:
            for position in range(count):
                rows = {name: array.next_row() for name, array in arrays.items()}
                if not wanted(position):
                    continue
                call = list(example)
                for (at, tensor), name in zip(tensors.items(), inputs, strict=True):
                    call[at] = rows[name][None] if rows[name].dim() < tensor.dim() else rows[name]
                yield Sample([tree_unflatten(call, structure)], rows.get(labels), f"{path}, row {position}")

    return Items(count, read)


def row_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    with _opened(path) as arrays:
        return {name: array.shape[1:] for name, array in arrays.items()}


def _input_names(model: Model, leaves: int, tensors: list[int]) -> list[str]:
    """A module that the suite has wrapped has their positions in front of them."""
    names = [re.sub(r"^x\d+_", "", name) for name in inspect.signature(model.module.forward).parameters]
    named = len(names) >= leaves == len(model.inputs[0])
    return [names[at] if named else f"arr_{number}" for number, at in enumerate(tensors)]


def _roles(path: Path, held: list[str], inputs: list[str]) -> tuple[list[str], str]:
    """The arrays of the inputs, and that of the labels."""
    labels = next((name for name in (*_LABELS, f"arr_{len(inputs)}") if name in held and name not in inputs), "")
    others = [name for name in held if name != labels]
    for names in (inputs, [f"arr_{number}" for number in range(len(inputs))], others[:1]):
        if len(names) == len(inputs) and sorted(names) == sorted(others):
            return names, labels
    needed = f"{', '.join(inputs)} and, if there are any, labels"
    raise UsageError(f"{path}: it holds {', '.join(held) or 'nothing'}, and must hold {needed}")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[dict[str, _Array]]:
    try:
        with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as files:
            members = {
                name.removesuffix(".npy"): files.enter_context(archive.open(name)) for name in archive.namelist()
            }
            yield {name: _array(f"{path}: {name}", file) for name, file in members.items()}
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path}: it is damaged, or was not written by numpy.savez: {first_line(error)}") from error


def _array(name: str, file: IO[bytes]) -> _Array:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    if dtype.kind not in "biuf" or not shape:
        raise UsageError(f"{name} must hold numbers, in a row for each sample, and is {dtype} of shape {shape}")
    if by_column:
        raise UsageError(f"{name} is stored column by column; save numpy.ascontiguousarray() of it")
    return _Array(file, shape, dtype)
