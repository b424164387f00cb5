"""Cast fusion.

The rule
    A cast can read the source of the cast before it, if that one lost nothing that the second would keep. That is so
    where the middle dtype holds every value of the first, and among integers where it is no narrower than the last,
    since they wrap. What then converts a tensor to its own dtype goes.

    Likewise an operator that takes indices reads them as int32, where they were only widened for it.

When it applies
    To casts that change nothing but the dtype. Floats that go through integers, or through halves, keep both casts.

What it preserves
    Every result exactly, and each output's own memory.
"""

from typing import Any

import torch

from edge_cts.reference.transforms.memory import can_stand_for
from edge_cts.reference.transforms.nodes import arguments, aten, calls, operand, same_layout, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation

_TAKE_INT32_INDICES = "gather scatter scatter_add scatter_reduce index_select embedding"


def is_cast(node: Any) -> bool:
    if not calls(node, "to _to_copy type_as"):
        return False
    before, after = traced(operand(node)), traced(node)
    return (before.device, before.layout) == (after.device, after.layout) and same_layout(before, after)


@transformation
def fuse_casts(rewriter: Rewriter) -> None:
    for cast in filter(is_cast, rewriter.visit()):
        source, dtype = operand(cast), traced(cast).dtype
        while is_cast(source) and _can_be_skipped(traced(operand(source)).dtype, traced(source).dtype, dtype):
            source = operand(source)
        if source is operand(cast):
            continue
        if traced(source).dtype != dtype or not can_stand_for(source, cast):
            source = rewriter.call(aten._to_copy.default, source, dtype=dtype)
        rewriter.replace(cast, source)
    for node in rewriter.visit(_TAKE_INT32_INDICES):
        name = "indices" if calls(node, "embedding") else "index"
        if is_cast(index := arguments(node)[name]) and traced(operand(index)).dtype == torch.int32:
            rewriter.replace(node, rewriter.call_like(node, **{name: operand(index)}))


def _can_be_skipped(first: torch.dtype, middle: torch.dtype, last: torch.dtype) -> bool:
    if first.is_complex or middle.is_complex or last.is_complex:
        return False
    if all(map(_is_integer, (first, middle, last))) and middle.itemsize >= last.itemsize:
        return True
    # An integer that is too large for another wraps, but as a float it need not.
    through_floats = _is_integer(first) and middle.is_floating_point and _is_integer(last)
    return _holds(middle, first) and (not through_floats or _holds(last, first))


def _is_integer(dtype: torch.dtype) -> bool:
    return not dtype.is_floating_point and dtype != torch.bool


def _holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    if torch.bool in (wide, narrow):
        return narrow == torch.bool
    if narrow.is_floating_point:
        if not wide.is_floating_point:
            return False
        outer, inner = torch.finfo(wide), torch.finfo(narrow)
        return outer.eps <= inner.eps and outer.max >= inner.max
    values = torch.iinfo(narrow)
    if wide.is_floating_point:
        return max(values.max, -values.min) <= 2 / torch.finfo(wide).eps
    return torch.iinfo(wide).min <= values.min and values.max <= torch.iinfo(wide).max
