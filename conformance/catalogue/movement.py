"""Operators that rearrange, convert or make values."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import (
    BATCH_FORMS,
    FORMS,
    INTEGER_DTYPES,
    LAYOUTS,
    RANKS,
    USUAL,
    Change,
    cast,
    fits,
    nonfinite,
    same,
)
from edge_cts.conformance.catalogue.variation import OMITTED, Call, call, family, label
from edge_cts.conformance.operands import W, X, case

aten = torch.ops.aten
_ORDERS = [
    (0, 2, 3, 1),
    (0, 3, 1, 2),
    (0, 1, 2, 3),
    (3, 2, 1, 0),
    (1, 0, 2, 3),
    (0, -1, -2, 1),
    (),
    (0,),
    (1, 0),
    (2, 0, 1),
]
_DTYPES = [torch.float32, torch.int64, torch.int8, torch.bool]


def _permute(order: tuple[int, ...], sizes: Any, form: Change, dtype: torch.dtype) -> Call | None:
    return call(torch.permute, form(cast(X(*sizes[: len(order)]), dtype)), order)


def _slice(dim: int, start: Any, end: Any, step: int, form: Change) -> Call | None:
    empty = not range(7)[start:end]
    if (form is FORMS["dynamic1"] and dim == 0) or (empty and form is not same):
        return None
    shape = [7 if dim == 2 or at == dim % 4 else 3 for at in range(4)]
    return call(aten.slice.Tensor, form(X(*shape)), dim, start, end, step)


def _cat(count: int, dim: int, shape: Any, other: str, form: Change) -> Call | None:
    if not shape or not fits(dim, shape) or (form is FORMS["dynamic1"] and other in ("constant", "empty")):
        return None
    sizes = [0 if other == "empty" and at == 1 else shape[dim] + at % 3 for at in range(count)]
    parts = [X(*(size if axis == dim % len(shape) else n for axis, n in enumerate(shape))) for size in sizes]
    parts = [part if other == "contiguous" and at else form(part) for at, part in enumerate(parts)]
    if any(part is NotImplemented for part in parts) or (count == 1 and other != "input"):
        return None
    if form is FORMS["dynamic1"] and (dim % len(shape) == 0 or other == "contiguous"):
        return None
    if other == "repeated":
        return call(lambda first, *rest: torch.cat([first, *rest, first], dim), *parts[:-1])
    if other == "contiguous" and form is same:
        return None
    return call(
        torch.cat, [parts[0], *(part.as_constant() if other == "constant" else part for part in parts[1:])], dim
    )


def _pad(shape: Any, amounts: Any, value: Any, form: Change) -> Call | None:
    if len(amounts) > 2 * len(shape):
        return None
    return call(F.pad, form(X(*shape)), amounts, value=value, tags=["nonfinite"] * (value == -math.inf))


def _reshaping() -> Iterator[Case]:
    yield from family(
        "permute",
        _permute,
        order=[*_ORDERS, (0, 4, 1, 3, 2), (5, 0, 1, 3, 2, 4), (6, 0, 5, 1, 3, 2, 4)],
        sizes={"distinct": (2, 3, 4, 5, 2, 3, 2), "equal": (3,) * 7, "ones": (2, 1, 4, 1, 2, 1, 2)},
        form=FORMS,
        dtype=_DTYPES[:2],
    )
    for dims in ((0, 1), (-1, -2), (1, 3), (2, 2)):
        yield case(f"transpose/dims_{label(dims)}", torch.transpose, X(*USUAL), *dims)
    yield from family(
        "reshape",
        lambda to, form: (
            None
            if form in (FORMS["dynamic1"], FORMS["dynamic2"])
            and to != (-1,)
            and (form is FORMS["dynamic2"] or to[0] != -1)
            else call(torch.reshape, form(X(*USUAL)), to)
        ),
        to=[
            (6, 20),
            (-1,),
            (-1, 5),
            (-1, 4, 3, 5),
            (2, 3, 4, 5),
            (2, 5, 4, 3),
            (2, 3, 2, 2, 5, 1),
            (2, 3, 2, 2, 5, 1, 1),
            (1, 120, 1, 1),
        ],
        form=FORMS,
    )
    yield case("reshape/to_rank0", torch.reshape, X(1, 1), ())
    yield case("reshape/from_rank0", torch.reshape, X(), (1, 1))
    yield case("reshape/empty", torch.reshape, X(2, 0, 3), (0, 6))
    yield case("view/plain", lambda x: x.view(4, -1), X(*USUAL))
    for name, form in FORMS.items():
        yield case(f"flatten/{name}", torch.flatten, form(X(*USUAL)), 1)
        yield case(f"clone/{name}", torch.clone, form(X(*USUAL)))
        yield case(f"clone/{name}-to_contiguous", torch.clone, form(X(*USUAL)), memory_format=torch.contiguous_format)
        yield case(f"clone/{name}-to_channels_last", torch.clone, form(X(*USUAL)), memory_format=torch.channels_last)
        yield case(
            f"to/{name}-to_channels_last", lambda x: x.to(memory_format=torch.channels_last, copy=True), form(X(*USUAL))
        )
    yield from family(
        "unsqueeze",
        lambda shape, dim, form: call(torch.unsqueeze, form(X(*shape)), dim) if fits(dim, (*shape, 1)) else None,
        shape=[(2, 3, 5), USUAL, (), (3, 5), RANKS[6]],
        dim=[-1, 0, 1, 3],
        form=FORMS,
    )
    for name, dim in (("plain", (1,)), ("all", ()), ("dims", ((1, 3),)), ("not_one", (0,)), ("negative", (-1,))):
        yield case(f"squeeze/{name}", torch.squeeze, X(2, 1, 4, 1), *dim)
    for sizes in ((2, 3, 4), (-1, 3, -1), (2, 1, 4), (5, 2, 3, 4), (1, 2, 1, 4)):
        yield case(f"expand/to_{label(sizes)}", aten.expand.default, X(2, 1, 4), sizes)
    for repeats in ((2, 3), (1, 1), (2, 1, 2), (0, 1)):
        yield case(f"repeat/times_{label(repeats)}", aten.repeat.default, X(3, 4), repeats)


def _cutting_and_joining() -> Iterator[Case]:
    yield from family(
        "slice",
        _slice,
        dim=[1, 0, -1, 2],
        start=[1, None, -3, -100, 9],
        end=[5, None, -1, 100, 1],
        step=[1, 2],
        form=BATCH_FORMS,
    )
    for shape in (RANKS[1], RANKS[2], *RANKS[5:]):
        yield case(f"slice/shape_{label(shape)}", aten.slice.Tensor, X(*shape), 0, 1, 2)
    yield from family(
        "select",
        lambda dim, index, form: call(torch.select, form(X(*USUAL)), dim, index),
        dim=[1, 0, -1],
        index=[1, -1],
        form=LAYOUTS,
    )
    yield from family(
        "cat",
        _cat,
        count=[2, 1, 3, 4, 5, 6, 11],
        dim=[1, 0, -1, 2],
        shape=[USUAL, (5,), (3, 5), (3, 3, 3, 3), RANKS[6], RANKS[7]],
        other=["input", "constant", "empty", "repeated", "contiguous"],
        form=BATCH_FORMS,
    )
    yield case("cat/legacy_empty", torch.cat, [X(2, 3), X(0), X(2, 4)], 1)
    yield case("cat/mixed_dtypes", torch.cat, [X(2, 3), cast(X(2, 3), torch.int32)])
    yield case("cat/mixed_ranges", torch.cat, [X(4, 9).uniform(0, 1), X(4, 9).uniform(-9, 9)])
    for dim in (0, 1, -1):
        yield case(f"stack/dim_{label(dim)}", torch.stack, [X(3, 4), X(3, 4), W(3, 4)], dim)
        yield case(f"split/dim_{label(dim)}", torch.split, X(5, 5, 5), 2, dim)
        yield case(f"split_with_sizes/dim_{label(dim)}", torch.split, X(5, 5, 5), [1, 4], dim)
        yield case(f"unbind/dim_{label(dim)}", torch.unbind, X(2, 3, 4), dim)
        yield case(f"flip/dim_{label(dim)}", torch.flip, X(2, 3, 4), [dim])
        yield case(f"roll/dim_{label(dim)}", torch.roll, X(2, 3, 4), -5, dim)
    yield case("chunk/uneven", torch.chunk, X(2, 7), 3, 1)
    yield case("flip/two_dims", torch.flip, X(*USUAL), [1, 3])
    yield case("roll/flat", torch.roll, X(3, 4), 5)
    yield from family(
        "pad",
        _pad,
        shape=[USUAL, (5,), (2, 3, 5), (3, 3, 3, 3), RANKS[7]],
        amounts=[(1, 2), (1, 2, 0, 3), (0, 0, 0, 0, 2, 1), (1, 0, 0, 1, 1, 0, 0, 1), (0, 0), (-1, 2)],
        value=[OMITTED, 1.5, -2, -math.inf, 0.123456789],
        form=FORMS,
    )
    for mode in ("reflect", "replicate", "circular"):
        for rank in (1, 2, 3):
            amounts = (2, 1, 0, 2, 1, 1)[: 2 * rank]
            yield case(f"pad_{mode}/axes_{rank}", F.pad, X(2, 3, *(4, 5, 6)[:rank]), amounts, mode)
        yield case(f"pad_{mode}/channels_last", F.pad, X(*USUAL).channels_last(), (2, 1, 0, 2), mode)
    for name, form in LAYOUTS.items():
        yield case(f"pixel_shuffle/{name}", F.pixel_shuffle, form(X(2, 8, 3, 5)), 2)
        yield case(f"pixel_unshuffle/{name}", F.pixel_unshuffle, form(X(2, 3, 4, 6)), 2)
        yield case(f"channel_shuffle/{name}", F.channel_shuffle, form(X(2, 6, 3, 5)), 2)
    for offset in (0, 1, -2):
        for name in ("tril", "triu", "diagonal"):
            yield case(f"{name}/offset_{label(offset)}", getattr(torch, name), X(4, 4, 5), offset)
    yield case("as_strided/plain", torch.as_strided, X(24), (3, 4), (5, 2), 1)
    yield case("alias/plain", aten.alias.default, X(3, 4))
    yield case("copy/broadcast", aten.copy.default, X(3, 4), X(4))
    yield case("permute/values_nan", torch.permute, nonfinite(X(4, 5)), (1, 0))


def _making() -> Iterator[Case]:
    for dtype in (*INTEGER_DTYPES, torch.float16, torch.bfloat16, torch.float64):
        yield case(
            f"to/float_to_{label(dtype)}",
            torch.Tensor.to,
            X(67).uniform(-9 * dtype.is_signed, 9),
            dtype,
            tags=["float32"],
        )
        yield case(f"to/{label(dtype)}_to_float", torch.Tensor.to, cast(X(67), dtype), torch.float32, tags=["float32"])
    yield case("to/large_int64", torch.Tensor.to, X(9).integers(2**40, 2**41), torch.float32, tags=["float32"])
    factories: dict[str, Any] = {
        "arange/plain": lambda: torch.arange(5),
        "arange/step": lambda: torch.arange(3, -7, -2),
        "arange/fractions": lambda: torch.arange(0.5, 1.7, 0.25),
        "full/plain": lambda: torch.full((3, 5), 2.5),
        "scalar_tensor/plain": lambda: torch.scalar_tensor(2.5),
        "linspace/plain": lambda: torch.linspace(-1, 1, 5),
        "eye/plain": lambda: torch.eye(3, 5),
        "empty/plain": lambda: torch.empty(3, 5).fill_(1.5),
        "empty_strided/plain": lambda: torch.empty_strided((3, 5), (5, 1)).fill_(1.5),
    }
    for name, factory in factories.items():
        yield case(name, lambda x, make=factory: x + make().to(x.dtype), X(3, 5), subject=name.partition("/")[0])
    yield case("full_like/plain", torch.full_like, X(*USUAL), -1.5)
    yield case("full_like/channels_last", torch.full_like, X(*USUAL).channels_last(), 2)
    yield case("fill/plain", aten.fill.Scalar, X(3, 5), 0.75)
    random: dict[str, Any] = {"tags": ["random", "float32"]}
    yield case("rand/plain", lambda x: torch.rand(x.shape), X(8, 9), **random)
    yield case("randn/plain", lambda x: torch.randn(x.shape), X(8, 9), **random)
    yield case("randperm/plain", lambda x: torch.randperm(x.shape[0]), X(40), **random)
    yield case("rand/added", lambda x: x + torch.rand_like(x), X(8, 9), **random)
    yield case("dropout/training", lambda x: torch.native_dropout(x, 0.5, True)[0], X(16, 9), **random)


def cases() -> Iterator[Case]:
    yield from _reshaping()
    yield from _cutting_and_joining()
    yield from _making()
