"""Makes a sketch's tensors smaller. Eager PyTorch says which sizes must change together: it refuses the other edits."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from edge_cts.conformance.models.sketches.sketch import Sketch, Source, Step, laid_out, layout_of
from edge_cts.reference.programs.queries import base_name

Axes = frozenset[tuple[str, int]]  # of sources, all of one size

_SIZE_ARGUMENTS = {
    *("size", "sizes", "shape", "normalized_shape", "output_size", "groups", "num_groups"),
    *("split_size", "split_sizes", "length", "end", "k", "block_size"),
}
_RESHAPES = {"view", "reshape", "_unsafe_view", "view_copy"}
_FEW_AXES, _LARGEST_GROUP = 8, 3


def groups_of_axes(sketch: Sketch) -> Iterator[tuple[int, Axes]]:
    """Each size, the largest first, with the sets of axes of that size that might have to change together."""
    by_size = defaultdict(list)
    for source in sketch.sources:
        for axis, size in enumerate(source.values[0].shape):
            if size > 1 and axis not in source.dynamic:
                by_size[size].append((source.name, axis))
    for size, axes in sorted(by_size.items(), reverse=True):
        yield size, frozenset(axes)
        for count in range(1, min(len(axes) - 1, _LARGEST_GROUP if len(axes) <= _FEW_AXES else 1) + 1):
            yield from ((size, frozenset(group)) for group in itertools.combinations(axes, count))


def resized(sketch: Sketch, axes: Axes, old: int, new: int, from_end: bool = False) -> Sketch | None:
    """Keep the first or last `new` elements along these axes. None if no mending makes that a model."""
    sources = tuple(_narrowed(source, axes, new, from_end) for source in sketch.sources)
    for candidate in _mended(replace(sketch, sources=sources), old, new):
        if candidate.shapes is not None and _empty_tensors(candidate) <= _empty_tensors(sketch):
            return candidate
    return None


def all_resized(sketch: Sketch, floor: int) -> Sketch:
    """Every size as near to the floor as PyTorch allows. Where sizes do not matter, one trial then settles them all."""
    for size, axes in list(groups_of_axes(sketch)):
        sizes = {(x.name, axis): n for x in sketch.sources for axis, n in enumerate(x.values[0].shape)}
        if all(sizes[axis] == size for axis in axes):
            smaller = (resized(sketch, axes, size, new) for new in (floor, floor + 1, 2 * floor) if new < size)
            sketch = next(filter(None, smaller), sketch)
    return sketch


def _narrowed(source: Source, axes: Axes, new: int, from_end: bool) -> Source:
    def narrow(value: torch.Tensor) -> torch.Tensor:
        layout = layout_of(value)
        for axis in own:
            value = value.narrow(axis, -new if from_end else 0, new)
        return laid_out(value, layout)

    own = [axis for name, axis in axes if name == source.name]
    return replace(source, values=tuple(map(narrow, source.values))) if own else source


def _mended(sketch: Sketch, old: int, new: int) -> Iterator[Sketch]:
    """As it is; then with the new size in arguments and indices too; then with one size of each reshape left open."""
    yield sketch
    sources = tuple(_indices_within(source, old, new) for source in sketch.sources)
    followed = replace(sketch, sources=sources, steps=tuple(_with_size(step, old, new) for step in sketch.steps))
    yield followed
    ranks = [len(step.args[1]) for step in sketch.steps if _is_reshape(step)]
    for position in range(max(ranks, default=0)):
        yield replace(followed, steps=tuple(_left_open(step, position) for step in followed.steps))


def _indices_within(source: Source, old: int, new: int) -> Source:
    indexes = source.values[0].dtype in (torch.int32, torch.int64)
    if indexes and all(((-old <= value) & (value < old)).all() for value in source.values):
        return replace(
            source, values=tuple(v.where(v >= 0, v % new - new).where(v < 0, v % new) for v in source.values)
        )
    return source


def _with_size(step: Step, old: int, new: int) -> Step:
    def changed(name: str, value: Any) -> Any:
        return (
            tree_map_only(int, lambda size: new if size == old else size, value) if name in _SIZE_ARGUMENTS else value
        )

    if not isinstance(step.function, torch._ops.OpOverload):
        return step
    names = [argument.name for argument in step.function._schema.arguments]
    kwargs = {name: changed(name, value) for name, value in step.kwargs.items()}
    return replace(step, args=tuple(map(changed, names, step.args)), kwargs=kwargs)


def _is_reshape(step: Step) -> bool:
    return base_name(step.target) in _RESHAPES and isinstance(step.args[1], list)


def _left_open(step: Step, position: int) -> Step:
    if not _is_reshape(step) or -1 in step.args[1]:
        return step
    last = len(step.args[1]) - 1
    return replace(
        step, args=(step.args[0], [-1 if at == min(position, last) else n for at, n in enumerate(step.args[1])])
    )


def _empty_tensors(sketch: Sketch) -> set[str]:
    return {name for name, (shape, _) in (sketch.shapes or {}).items() if not shape.numel()}
