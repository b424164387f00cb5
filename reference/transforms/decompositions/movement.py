"""Operators that move data. Most become a gather, by indices that are worked out ahead of time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edge_cts.reference.transforms.decompositions.conditions import require, require_static


def take(x: Tensor, axis: int, positions: NDArray[Any]) -> Tensor:
    return x.index_select(axis, torch.tensor(positions.ravel().tolist(), dtype=torch.int32))


def fill(x: Tensor, value: Any) -> Tensor:
    return torch.full(x.shape, value, dtype=x.dtype)


def empty(size: Sequence[int], *stride: Any, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    """Any values will do."""
    return torch.full(size, 0, dtype=dtype or torch.get_default_dtype())


def arange(*bounds: Any, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    """A quantizer drops keywords. So a range of floats says by its step that it is one, and a cast gives its dtype."""
    require_static(*bounds)
    require(dtype is not None and dtype.is_floating_point)
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    require(dtype != torch.float64 or max(abs(start), abs(end)) <= 2**24)  # or float32 would round it
    return torch.arange(start, end, float(step))


def as_strided(x: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """Strides count in memory. They count in the tensor only if it is contiguous, starts that memory, and reaches."""
    require_static(*x.shape, *size, *stride, storage_offset or 0, x.storage_offset())
    require(x.is_contiguous() and x.storage_offset() == 0)
    positions = np.asarray((storage_offset or 0) + np.tensordot(np.array(stride, int), np.indices(size), 1))
    require(bool((positions < x.numel()).all()))
    return take(x.reshape(-1), 0, positions).reshape(size)


def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    rows, columns = x.shape[dim1], x.shape[dim2]
    require_static(rows, columns, offset)
    positions = np.arange(rows * columns).reshape(rows, columns).diagonal(offset)
    return take(x.movedim((dim1, dim2), (-2, -1)).flatten(-2), -1, positions)


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    rows, columns = (torch.arange(size, dtype=torch.int32) for size in x.shape[-2:])
    return torch.where(columns - rows.unsqueeze(1) >= diagonal, x, torch.full_like(x, 0))


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        require_static(size, shift)
        wrapped = shift % max(size, 1)
        x = torch.cat([x.narrow(dim, size - wrapped, wrapped), x.narrow(dim, 0, size - wrapped)], dim)
    return x


def select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    require_static(index)
    start = index + x.shape[dim] if index < 0 else index
    return x.slice_scatter(source.to(x.dtype).unsqueeze(dim), dim, start, start + 1)


def pad(x: Tensor, amounts: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    if mode == "constant":
        return torch.constant_pad_nd(x, amounts, value or 0)
    for pair, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        size = x.shape[-1 - pair]
        require_static(size, before, after)
        require(min(before, after) >= 0)
        numpy_mode: Any = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
        x = take(x, -1 - pair, np.pad(np.arange(size), (before, after), numpy_mode))
    return x


def im2col(x: Tensor, *geometry: Sequence[int]) -> Tensor:
    """The geometry is the kernel, dilation, padding and stride."""
    require_static(*x.shape[-3:])
    (top, left), windows = _windows(x.shape[-2:], *geometry)
    pixels = take(torch.constant_pad_nd(x, [left, left, top, top]).flatten(-2), -1, windows)
    return pixels.reshape(*x.shape[:-3], x.shape[-3] * len(windows), windows.shape[1])


def col2im(x: Tensor, size: Sequence[int], *geometry: Sequence[int]) -> Tensor:
    """The transpose of im2col: each element is added to the pixel that im2col would take it from."""
    require_static(*x.shape[-2:], *size)
    (top, left), windows = _windows(size, *geometry)
    height, width = _pair(size)
    padded = (height + 2 * top, width + 2 * left)
    terms = x.reshape(*x.shape[:-2], x.shape[-2] // len(windows), windows.size)
    image = torch.full((*terms.shape[:-1], math.prod(padded)), 0, dtype=x.dtype)
    image = image.scatter_add(-1, torch.tensor(windows.ravel().tolist()).expand(terms.shape), terms)
    return torch.unflatten(image, -1, padded).narrow(-2, top, height).narrow(-1, left, width)


def _pair(values: Sequence[int]) -> tuple[int, int]:
    return values[0], values[-1]


def _windows(size: Sequence[int], *geometry: Sequence[int]) -> tuple[tuple[int, int], NDArray[Any]]:
    """The padding, and the position in the padded image of each element of the kernel, in each window."""
    kernel, dilation, padding, stride = map(_pair, geometry)
    padded = [length + 2 * margin for length, margin in zip(_pair(size), padding, strict=True)]
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(np.arange(math.prod(padded)).reshape(padded), tuple(reach))
    windows = views[:: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return padding, windows.reshape(-1, math.prod(kernel)).T
