"""Operators that reduce along axes: norms, distances, extremes and products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edge_cts.reference.transforms.decompositions.conditions import in_floats, require, require_static
from edge_cts.reference.transforms.decompositions.movement import diagonal, take, triu

Axes = int | Sequence[int] | None


def _axes(x: Tensor, dim: Axes) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.dim()))


def any_(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    if isinstance(dim, Sequence) and not dim:  # For this operator alone, no axes are not all axes.
        return x != 0
    return (x != 0).sum(_axes(x, dim), keepdim, dtype=torch.int32) > 0


def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _along_one_axis(torch.argmax, x, dim, keepdim)


def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _along_one_axis(torch.argmin, x, dim, keepdim)


def _along_one_axis(search: Callable[..., Tensor], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    """Without an axis, the position counts in the flattened tensor, and `keepdim` keeps every axis."""
    require(dim is None)
    position = search(x.reshape(-1), 0, keepdim)
    return position.reshape([1] * x.dim()) if keepdim else position


def max_dim(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    require(x.dtype != torch.bool)
    return x.amax(dim, keepdim), x.argmax(dim, keepdim)


def min_dim(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    require(x.dtype != torch.bool)
    return x.amin(dim, keepdim), x.argmin(dim, keepdim)


def max_pool3d(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of a box is the maximum, along its depth, of the maxima of its planes."""
    geometry = [list(each) * (3 // len(each)) for each in (kernel_size, stride or kernel_size, padding, dilation)]
    leading, depth = x.shape[:-3], x.shape[-3]
    in_planes: Any = [*(each[1:] for each in geometry), ceil_mode]
    planes = torch.max_pool2d(x.reshape(-1, depth, *x.shape[-2:]), *in_planes)
    in_depth: Any = [*([each[0], other] for each, other in zip(geometry, (1, 1, 0, 1), strict=True)), ceil_mode]
    boxes = torch.max_pool2d(planes.flatten(-2).unsqueeze(1), *in_depth)
    return boxes.reshape(*leading, boxes.shape[-2], *planes.shape[-2:])


@in_floats
def var(x: Tensor, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    """In two passes: the mean of squares less the squared mean cancels."""
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes) if x.dim() else 1
    require_static(count)
    deviations = x - x.mean(axes, keepdim=True)
    return (deviations * deviations).sum(axes, keepdim) / max(count - (1 if correction is None else correction), 0)


def var_dim(x: Tensor, dim: Axes, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    return var(x, dim, correction=int(unbiased), keepdim=keepdim)


def var_all(x: Tensor, unbiased: bool = True) -> Tensor:
    return var(x, correction=int(unbiased))


@in_floats
def vector_norm(x: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    axes, magnitudes = _axes(x, dim), x.to(torch.promote_types(x.dtype, dtype or x.dtype)).abs()
    if math.isinf(ord):
        return magnitudes.amax(axes, keepdim) if ord > 0 else magnitudes.amin(axes, keepdim)
    if ord == 0:
        return (magnitudes != 0).sum(axes, keepdim, dtype=magnitudes.dtype)
    return magnitudes.pow(ord).sum(axes, keepdim).pow(1 / ord)


def cdist(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def pdist(x: Tensor, p: float = 2) -> Tensor:
    require_static(x.shape[0])
    first, second = np.triu_indices(x.shape[0], 1)
    return vector_norm(take(x, 0, first) - take(x, 0, second), p, -1)


def addmm(bias: Tensor, x: Tensor, y: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """With a beta of 0 the bias is not read, so its NaNs do not spread."""
    product = x.mm(y) if alpha == 1 else x.mm(y) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def einsum(equation: str, tensors: Sequence[Tensor], *, path: Any = None) -> Tensor:
    """The definition: multiply the operands over all indices, and sum over those that the result lacks."""
    inputs, arrow, output = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = inputs.split(",")
    if not arrow:
        output = "." + "".join(sorted(index for index in inputs if index.isalpha() and inputs.count(index) == 1))
    # The axes of the ellipsis are named by numbers, counted from its end.
    spans = [x.dim() - len(term) + 1 if "." in term else 0 for term, x in zip(terms, tensors, strict=True)]

    def indices(term: str, span: int) -> list[Any]:
        return [index for letter in term for index in (range(-span, 0) if letter == "." else letter)]

    operands = [(x, indices(term, span)) for x, term, span in zip(tensors, terms, spans, strict=True)]
    kept = indices(output, max(spans))
    order = list(dict.fromkeys([*kept, *(index for _, own in operands for index in own)]))
    product: Any = math.prod(_aligned(x, own, order) for x, own in operands)
    summed: Tensor = product.sum(list(range(len(kept), len(order)))) if order != kept else product
    return summed


def _aligned(x: Tensor, own: list[Any], order: list[Any]) -> Tensor:
    """The operand with an axis for every index, in order. An index that it repeats takes the diagonal."""
    for index in order:
        while own.count(index) > 1:
            first = own.index(index)
            second = own.index(index, first + 1)
            x = diagonal(x, 0, first, second)
            own = [*own[:first], *own[first + 1 : second], *own[second + 1 :], index]
        if index not in own:
            x, own = x.unsqueeze(-1), [*own, index]
    return x.permute([own.index(index) for index in order])


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A query whose keys are all masked attends to nothing, and gives zeros."""
    require(dropout_p == 0)
    require_static(query.shape[-1])
    query, key, value = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (query, key, value))
    if enable_gqa:  # Neighbouring heads of the query share one head of the keys, and one of the values.
        heads = query.shape[-3]
        require_static(heads, key.shape[-3], value.shape[-3])
        key, value = (take(x, -3, np.arange(heads) // (heads // x.shape[-3])) for x in (key, value))
    scores = query @ key.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores + triu(torch.full(scores.shape[-2:], -math.inf, dtype=scores.dtype), 1)
    if attn_mask is not None:
        scores = torch.where(attn_mask, scores, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    weights = torch.where(scores.amax(-1, keepdim=True) == -math.inf, 0.0, scores.softmax(-1))
    return weights @ value
