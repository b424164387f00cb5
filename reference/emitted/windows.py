"""Convolution, pooling and resizing of images whose channels come last, at any number of spatial axes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_cts.reference.emitted.errors import require
from edge_cts.reference.emitted.graph import Array, Shape

_ALL = slice(None)


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[Sequence[int]]  # before and after
    dilation: Sequence[int]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True)]

    def check(self, shape: Shape) -> None:
        lengths = {len(self.size), len(self.stride), len(self.padding), len(self.dilation), len(shape) - 2}
        require(len(lengths) == 1, f"{self} does not fit an input of shape {list(shape)}")
        require(min(*self.size, *self.stride, *self.dilation) >= 1, f"{self} has a size, stride or dilation of 0")

    def positions(self, extent: Sequence[int]) -> Shape:
        """How often the window fits into the padded image."""
        axes = zip(extent, self.padding, self.spans, self.stride, strict=True)
        return tuple((size + sum(padding) - span) // stride + 1 for size, padding, span, stride in axes)

    def taps(self, positions: Sequence[int]) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """Each element of the window, and where in the padded image it lies as the window moves."""
        for tap in itertools.product(*map(range, self.size)):
            axes = zip(tap, self.dilation, self.stride, positions, strict=True)
            yield tap, (_ALL, *(slice(t * d, t * d + (count - 1) * s + 1, s) for t, d, s, count in axes))


def _slide(x: Array, window: Window, fill: float) -> Iterator[tuple[Shape, Array]]:
    window.check(x.shape)
    positions = window.positions(x.shape[1:-1])
    require(min(positions) >= 1, f"{window} is larger than its input of shape {list(x.shape)}")
    padded = np.pad(x.astype(np.float64), np.array([(0, 0), *window.padding, (0, 0)]), constant_values=fill)
    return ((tap, padded[where]) for tap, where in window.taps(positions))


def _mix(pixels: Array, weights: Array) -> Array:
    """Each group of a pixel's channels times its own matrix. `weights` is [groups, inputs, outputs]."""
    groups, inputs, outputs = weights.shape
    require(pixels.shape[-1] == groups * inputs, f"{pixels.shape[-1]} channels meet a filter for {groups * inputs}")
    mixed = pixels.reshape(-1, groups, inputs).swapaxes(0, 1) @ np.ascontiguousarray(weights)
    return np.asarray(mixed.swapaxes(0, 1).reshape(*pixels.shape[:-1], groups * outputs))


def convolve(x: Array, weights: Array, window: Window) -> Array:
    """`weights` is [*window, groups, inputs of a group, outputs of a group]."""
    return np.asarray(sum(_mix(pixels, weights[tap]) for tap, pixels in _slide(x, window, 0)))


def convolve_transposed(x: Array, weights: Array, window: Window, extra: Sequence[int]) -> Array:
    """Each pixel adds a window to the result. `extra` lengthens that at the end, and the padding is then cut off."""
    window.check(x.shape)
    axes = zip(x.shape[1:-1], window.stride, window.spans, extra, strict=True)
    extent = [(size - 1) * stride + span + more for size, stride, span, more in axes]
    result = np.zeros((len(x), *extent, weights.shape[-3] * weights.shape[-1]))
    for tap, where in window.taps(x.shape[1:-1]):
        result[where] += _mix(x, weights[tap])
    kept = (slice(before, size - after) for size, (before, after) in zip(extent, window.padding, strict=True))
    return result[(_ALL, *kept)]


def max_pool(x: Array, window: Window, fill: float = -np.inf) -> Array:
    return np.asarray(np.max([pixels for _, pixels in _slide(x, window, fill)], axis=0))


def average_pool(x: Array, window: Window, count_padding: bool) -> Array:
    total = sum(pixels for _, pixels in _slide(x, window, 0))
    count = sum(pixels for _, pixels in _slide(np.ones((1, *x.shape[1:-1], 1)), window, float(count_padding)))
    return np.asarray(total / count)


def source_positions(have: int, want: int, align_corners: bool, half_pixel: bool) -> Array:
    """Where each pixel of a resized axis lies in the input."""
    if align_corners:
        return np.arange(want) * (have - 1) / max(want - 1, 1)
    return (np.arange(want) + half_pixel / 2) * have / want - half_pixel / 2


def resize_linear(x: Array, extent: Sequence[int], align_corners: bool, half_pixel: bool) -> Array:
    require(x.ndim == len(extent) + 2, f"it cannot resize an input of rank {x.ndim}")
    for axis, want in enumerate(extent, 1):
        last = x.shape[axis] - 1
        positions = source_positions(last + 1, want, align_corners, half_pixel).clip(0, last)
        below = positions.astype(int)
        share = (positions - below).reshape(-1, *[1] * (x.ndim - axis - 1))
        near, far = x.take(below, axis), x.take(np.minimum(below + 1, last), axis)
        x = np.where(share == 0, near, near * (1 - share) + far * share)
    return x
