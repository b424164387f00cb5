"""Brings samples into the form that the program was exported for. One that does not fit is no fault of a backend."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten
from torch.utils.data import default_collate

from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.task import Call, Sample


class Form:
    """The types, sizes and layouts that a model's inputs may have."""

    def __init__(self, model: Model) -> None:
        self._example, self._structure = tree_flatten(model.inputs[0])
        self._sizes = _sizes(model)
        leading = {sizes[0] for sizes in self._sizes if sizes}
        self.batch = min(leading.pop()) if len(leading) == 1 else 1  # the fewest rows that a call may have

    def takes(self, call: Call) -> bool:
        """Whether it has the example's structure, whatever its sizes."""
        leaves = tree_leaves(call)
        pairs = zip(leaves, self._example, strict=True)
        return len(leaves) == len(self._example) and all(torch.is_tensor(a) == torch.is_tensor(b) for a, b in pairs)

    def with_batch(self, call: Call) -> Call:
        """A data set's item lacks the dimension of the batch, which a loader would add."""
        pairs = list(zip(tree_leaves(call), self._example, strict=True))
        lacking = all(value.dim() == example.dim() - 1 for value, example in pairs if _has_rows(example))
        leaves = [value[None] if lacking and _has_rows(example) else value for value, example in pairs]
        return tuple(tree_unflatten(leaves, self._structure))

    def fitted(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """The last batch may be short, and is filled up."""
        for sample, following in itertools.pairwise(itertools.chain(samples, [None])):
            assert sample is not None
            if following is None and len(sample.calls) == 1 and 0 < (rows := rows_of(sample.calls[0])) < self.batch:
                repeated = torch.arange(self.batch) % rows
                call = tree_map(lambda x, at=repeated: x[at] if _has_rows(x) else x, sample.calls[0])
                sample = dataclasses.replace(sample, calls=[call], rows=rows)
            yield dataclasses.replace(sample, calls=[self._call(call, sample.name) for call in sample.calls])

    def batched(self, items: Iterable[Sample]) -> Iterator[Sample]:
        """Single items, put together if the example has several."""
        stream = iter(items)
        for first in stream:
            if len(first.calls) > 1 or rows_of(first.calls[0]) != 1:
                yield first
                continue
            group = [first, *itertools.islice(stream, self.batch - 1)]
            for item in group[1:]:
                if _shapes(item) != _shapes(first):
                    raise UsageError(f"{item.name}: its shape differs from that of {first.name}, in the same batch")
            call = tree_map(lambda *x: torch.cat(x) if _has_rows(x[0]) else x[0], *(item.calls[0] for item in group))
            labels = None if first.label is None else default_collate([item.label for item in group])
            yield Sample([call], labels, first.name)

    def _call(self, call: Call, name: str) -> Call:
        if not self.takes(call):
            raise UsageError(f"{name}: it does not have the inputs of the model's example")
        inputs = zip(tree_leaves(call), self._example, self._sizes, strict=True)
        leaves = [_input(*each, f"{name}: input {position}") for position, each in enumerate(inputs)]
        return tuple(tree_unflatten(leaves, self._structure))


def rows_of(call: Call) -> int:
    """The size of its batch, or 0 if its inputs agree on none."""
    leading = {len(each) for each in tree_leaves(call) if _has_rows(each)}
    return leading.pop() if len(leading) == 1 else 0


def _has_rows(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() > 0


def _shapes(sample: Sample) -> list[Any]:
    return [getattr(each, "shape", None) for each in tree_leaves(sample.calls)]


def _input(value: Any, example: Any, sizes: Sequence[range] | None, name: str) -> Any:
    if not isinstance(example, torch.Tensor):
        if sizes is not None and value != example:
            raise UsageError(f"{name} is {value!r}, and the model is exported for {example!r}")
        return value
    assert sizes is not None
    if value.dim() != len(sizes) or any(size not in allowed for size, allowed in zip(value.shape, sizes, strict=True)):
        taken = ", ".join(str(each[0]) if len(each) == 1 else f"{each[0]} to {each[-1]}" for each in sizes)
        raise UsageError(f"{name} has the shape {list(value.shape)}, and the model is exported for [{taken}]")
    # Pixels from 0 to 255 are not the floats that a model was trained on.
    alike = value.is_floating_point() == example.is_floating_point()
    if not alike or not (example.is_floating_point() or torch.equal(value.to(example.dtype).to(value.dtype), value)):
        raise UsageError(f"{name} is {value.dtype}, and the model takes {example.dtype}")
    # A copy, in the order of dimensions that the program expects. A view would be sent with all of its base.
    return torch.empty_permuted(value.shape, example.dim_order(), dtype=example.dtype).copy_(value.detach())


def _sizes(model: Model) -> list[Sequence[range] | None]:
    """For each flat input, what each dimension may be. None stands for a number that may vary."""
    found: dict[int, Any] = {}
    example, shapes = tuple(model.inputs[0]), model.dynamic_shapes
    if isinstance(shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        shapes = shapes.dynamic_shapes(model.module, example)  # type: ignore[no-untyped-call]
    if shapes:
        by_name = isinstance(shapes, dict)
        given = _combine_args(model.module, example, {}) if by_name else type(shapes)(example)
        _tree_map_with_path(lambda _, value, dims: found.update({id(value): dims}), given, shapes, tree_name="inputs")

    def of(value: Any) -> Sequence[range] | None:
        dims = found.get(id(value))
        if not isinstance(value, torch.Tensor):
            return None if dims else ()
        by_axis = dims if isinstance(dims, dict) else dict(enumerate(dims or ()))
        return [_range(by_axis.get(axis), size) for axis, size in enumerate(value.shape)]

    return [of(value) for value in tree_leaves(example)]


def _range(dim: Any, size: int) -> range:
    if dim is None or isinstance(dim, int) or dim == torch.export.Dim.STATIC:
        return range(size, size + 1)
    # Without a maximum, ExecuTorch plans its memory for the example.
    return range(max(int(dim.min or 1), 1), (dim.max if isinstance(dim.max, int) else size) + 1)
