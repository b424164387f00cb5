"""Other values and sizes for one tensor. They are made of the example's own, so that they stay like it."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
import torch
from torch import Tensor

from edge_cts.conformance.models.other_inputs.kinds import Kind
from edge_cts.conformance.models.sketches.sketch import laid_out, layout_of


class Way(Enum):
    """In the order in which they are tried."""

    LAST_AXIS = auto()  # mirrored and rolled: an image stays an image, and tokens stay in the vocabulary
    FIRST_AXIS = auto()  # for a batch whose columns each mean something else
    SCALED = auto()  # for what has a structure, and for a model that is blind to order
    BLENDED = auto()  # a small step, for a model whose calibration leaves no room


def varied(tensor: Tensor, kind: Kind, way: Way, seed: Sequence[int]) -> Tensor:
    """It may come back unchanged. With one seed, axes of one length are rearranged alike."""
    rng = np.random.default_rng(seed)
    if kind is Kind.SORTED:
        return tensor
    if (tensor == tensor.flatten()[0]).all():
        other = _from_constant(tensor, kind, way, rng)
    elif kind is Kind.MASK and way is not Way.FIRST_AXIS:
        other = _with_moved_edge(tensor)
    elif kind is Kind.CONTINUOUS and way is Way.SCALED:
        other = _towards_least(tensor, 0.7)
    else:
        other = _rearranged(tensor, way is Way.FIRST_AXIS, rng)
        if kind is Kind.CONTINUOUS and way is Way.BLENDED:
            other = torch.where(tensor.isfinite() & other.isfinite(), tensor.lerp(other, 0.1), tensor)
    return torch.empty_like(tensor).copy_(other)


def resized(tensor: Tensor, kind: Kind, shape: Sequence[int]) -> Tensor:
    result = tensor
    for axis, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        if new == old:
            continue
        steps = torch.arange(new)
        if kind is Kind.DISCRETE and old > 1 and (result.diff(dim=axis) == 1).all():  # positions count on
            result = result.narrow(axis, 0, 1) + steps.view(-1, *[1] * (tensor.dim() - axis - 1))
        elif kind in (Kind.MASK, Kind.SORTED):  # stretched, so that padding stays at its end
            result = result.index_select(axis, torch.linspace(0, old - 1, new).round().long())
        else:  # cut, or continued by its mirror image
            result = result.index_select(axis, torch.minimum(steps % (2 * old), 2 * old - 1 - steps % (2 * old)))
    return laid_out(result.to(tensor.dtype), layout_of(tensor))


def _rearranged(tensor: Tensor, first: bool, rng: np.random.Generator) -> Tensor:
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    if not axes:  # a lone NaN
        return tensor
    axis = axes[0 if first else -1]
    size = tensor.shape[axis]
    rolled = tensor.roll(int(rng.integers(1, size)), axis)
    mirrored = rolled.flip(axis)
    return rolled if first or torch.equal(mirrored, tensor) else mirrored


def _towards_least(tensor: Tensor, factor: float) -> Tensor:
    """Towards zero or, if all are on one side of that, the value nearest to it."""
    finite = tensor[tensor.isfinite()]
    if tensor.is_complex() or not finite.numel():
        return tensor * factor
    anchor = torch.zeros_like(finite[0]).clamp(*finite.aminmax())
    return anchor + (tensor - anchor) * factor


def _with_moved_edge(mask: Tensor) -> Tensor:
    """Each row keeps its two ends and both its values. Else attention may be left with nothing to attend to."""
    inner = list(range(1, mask.shape[-1] - 1))
    for shift in (-1, 1) if inner else ():
        moved = mask[..., [0, *(position + shift for position in inner), -1]]
        moved = torch.where((moved != moved[..., :1]).any(-1, keepdim=True), moved, mask)
        if not torch.equal(moved, mask):
            return moved
    return mask


def _from_constant(tensor: Tensor, kind: Kind, way: Way, rng: np.random.Generator) -> Tensor:
    value = tensor.flatten()[0].item()
    if kind is Kind.CONTINUOUS:
        least = 0.9 if way is Way.BLENDED else 0.5
        drawn = torch.from_numpy(np.asarray(rng.uniform(least, (1 + least) / 2, tuple(tensor.shape))))
        return drawn * value if value else (drawn - least) * 4
    if kind is Kind.DISCRETE:
        if value < 0:
            return tensor  # such as -1 for "none"
        return torch.from_numpy(np.asarray(rng.integers(max(int(value) // 2, 1), int(value), tuple(tensor.shape))))
    if tensor.is_floating_point() and value == 0:
        return tensor  # It does not show which value masks.
    if tensor.numel() == 1 and not tensor.is_floating_point():  # a flag, or the position 0 or 1
        return ~tensor if tensor.dtype == torch.bool else tensor + 1
    other = tensor.clone()
    if axes := [axis for axis, size in enumerate(tensor.shape) if size > 1]:
        padding = max(tensor.shape[axes[-1]] // 4, 1)
        other.narrow(axes[-1], -padding, padding).fill_(not value)
    return other
