"""Operators that read or write at given positions."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import INPUT_FIRST, LAYOUTS, ROLES, USUAL
from edge_cts.conformance.catalogue.variation import call, family, label
from edge_cts.conformance.operands import Operand, W, X, case

aten = torch.ops.aten


def at(*positions: int, dtype: torch.dtype = torch.int64) -> Operand:
    return X(len(positions)).among(*positions).of(dtype)


def _put(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    result: Tensor = aten.index_put.default(x, indices, values, accumulate)
    return result


def cases() -> Iterator[Case]:
    forms: dict[str, tuple[Any, ...]] = {
        "plain": (X(5, 4), [at(0, 3)], X(2, 4)),
        "kv_cache": (X(1, 4, 16, 8), [None, None, at(5)], X(1, 4, 1, 8)),
        "negative": (X(5, 4), [at(-1)], X(1, 4)),
        "int32": (X(5, 4), [at(0, 3, dtype=torch.int32)], X(2, 4)),
        "constant_index": (X(5, 4), [at(0, 3).as_constant()], X(2, 4)),
        "last_axis": (X(3, 6), [None, at(1, 4)], X(3, 2)),
        "two_axes": (X(5, 4, 3), [at(0, 3), at(1, 2)], X(2, 3)),
        "two_inner_axes": (X(3, 5, 4), [None, at(0, 3), at(1, 2)], X(3, 2)),
        "split_axes": (X(5, 3, 4), [at(0, 3), None, at(1, 2)], X(2, 3)),
        "scalar_value": (X(5, 4), [at(0, 3)], X()),
        "broadcast_value": (X(5, 4), [at(0, 3)], X(4)),
        "accumulate": (X(5, 4), [at(1, 1, 3)], X(3, 4), True),
        "mask": (X(5, 4), [X(5, 4).mask()], X()),
        "small_values": (X(5, 4).normal(0, 4), [at(2)], X(1, 4).normal(0, 0.1)),
    }
    for name, arguments in forms.items():
        yield case(f"index_put/{name}", _put, *arguments)
    reads: dict[str, list[Operand | None]] = {
        "plain": [at(1, 0, 1)],
        "negative": [None, at(-1, 0)],
        "last_axis": [None, None, None, at(4, 2)],
        "adjacent": [None, at(2, 0), at(1, 3)],
        "split": [at(1, 0), None, at(1, 3)],
        "broadcast": [X(2, 1).integers(0, 2), X(3).integers(0, 3)],
        "int32": [at(1, 0, dtype=torch.int32)],
    }
    for name, indices in reads.items():
        yield case(f"index/{name}", aten.index.Tensor, X(*USUAL), indices)
    along: dict[str, Any] = {"dim": [1, 0, -1], "index": INPUT_FIRST, "form": LAYOUTS}
    yield from family(
        "index_select",
        lambda dim, index, form: call(torch.index_select, form(X(*USUAL)), dim, index(at(1, 0, 1))),
        **along,
    )
    yield from family(
        "gather",
        lambda dim, index, form: call(torch.gather, form(X(*USUAL)), dim, index(X(2, 2, 3, 4).integers(0, 2))),
        **along,
    )
    for dim in (0, -1):
        distinct = X(2, 2).exactly([0, 2, 3, 1]).of(torch.int64)
        repeated = X(3, 4).integers(0, 4)
        yield case(f"scatter/dim_{label(dim)}", torch.scatter, X(4, 5), dim, distinct, X(3, 4))
        yield case(f"scatter/value-dim_{label(dim)}", torch.scatter, X(4, 5), dim, repeated, 1.5)
        yield case(f"scatter_add/dim_{label(dim)}", torch.scatter_add, X(4, 5), dim, repeated, X(3, 4))
        yield case(f"select_scatter/dim_{label(dim)}", torch.select_scatter, X(4, 4), X(4), dim, -2)
        two, three = (X(count, 6) if dim == 0 else X(6, count) for count in (2, 3))
        yield case(f"slice_scatter/dim_{label(dim)}", torch.slice_scatter, X(6, 6), two, dim, 1, 3)
        yield case(f"slice_scatter/step-dim_{label(dim)}", torch.slice_scatter, X(6, 6), three, dim, -5, None, 2)
        source = X(2, 4) if dim == 0 else X(4, 2)
        yield case(f"index_copy/dim_{label(dim)}", torch.index_copy, X(4, 4), dim, at(3, 0), source)
        yield case(f"index_add/dim_{label(dim)}", torch.index_add, X(4, 4), dim, at(3, 3), source, alpha=2)
    yield from family(
        "scatter_reduce",
        lambda **options: call(torch.scatter_reduce, X(4, 5), 0, X(3, 5).integers(0, 4), X(3, 5), **options),
        reduce=["sum", "prod", "mean", "amax", "amin"],
        include_self=[True, False],
    )
    yield from family(
        "embedding",
        lambda shape, dtype, table, padding: call(
            F.embedding, X(*shape).integers(0, 11, dtype), table(X(11, 6)), padding
        ),
        shape=[(2, 5), (), (7,)],
        dtype=[torch.int64, torch.int32],
        table=ROLES,
        padding=[None, 3],
    )
    offsets = X(3).exactly([0, 2, 5]).of(torch.int64)
    for mode in ("sum", "mean", "max"):
        yield case(f"embedding_bag/mode_{mode}", F.embedding_bag, X(8).integers(0, 11), W(11, 6), offsets, mode=mode)
    yield case("masked_scatter/plain", torch.masked_scatter, X(4, 5), X(4, 5).mask(), X(20))
    yield case("masked_select/plain", torch.masked_select, X(4, 5), X(4, 5).mask(), tags=["alone"])
    yield case("nonzero/plain", torch.nonzero, X(4, 5).among(0, 1, 0, -2), tags=["alone", "unquantized"])
    yield case("item/scales", lambda x, n: x * n.item(), X(4, 5), X().integers(1, 9), tags=["alone"])
    yield case("one_hot/plain", F.one_hot, X(7).integers(0, 5), 5)
