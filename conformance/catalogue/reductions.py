"""Reductions, scans and rankings."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import BATCH_FORMS, FORMS, LAYOUTS, RANKS, USUAL, Change, cast, fits, values
from edge_cts.conformance.catalogue.variation import OMITTED, Call, call, family, label
from edge_cts.conformance.operands import X, case

aten = torch.ops.aten
_ONE_DIM = [-1, 0, 1, 2, -3]
_MANY_DIMS = [(2, 3), -1, [1], (-1, -2), (3, 2), (0, 2), (1, 2, 3), None]
_SHAPES = [USUAL, (3, 3, 3, 3), (2, 3, 1, 1), (2, 17, 9, 11), (2, 3, 5), (259,), (), RANKS[5]]


def along(function: Any, shape: Any, dim: Any, form: Change, values: Change, **options: Any) -> Call | None:
    return call(function, form(values(X(*shape))), dim, **options) if fits(dim, shape) else None


def _max_values(x: torch.Tensor, dim: int, keepdim: bool = False) -> torch.Tensor:
    return x.max(dim, keepdim).values


def cases() -> Iterator[Case]:
    extremes = values("negative", "ties", "infinite", "nan")
    for name, function, dims, kinds, pairs in (
        ("mean", torch.mean, _MANY_DIMS, values("offset"), True),
        ("sum", torch.sum, _MANY_DIMS, values("offset", "infinite"), False),
        ("amax", torch.amax, _MANY_DIMS[:-1], extremes, False),
        ("amin", torch.amin, _MANY_DIMS[:-1], extremes, False),
        ("max_values", _max_values, _ONE_DIM, values("negative"), True),
        ("max", torch.max, _ONE_DIM, extremes, False),
        ("min", torch.min, _ONE_DIM, extremes, False),
        ("argmax", torch.argmax, [*_ONE_DIM, None], extremes, False),
        ("argmin", torch.argmin, [*_ONE_DIM, None], extremes, False),
    ):
        make, keepdim = functools.partial(along, function), [True, False] if name == "mean" else [False, True]
        forms = FORMS if pairs else BATCH_FORMS
        yield from family(name, make, pairs, shape=_SHAPES, dim=dims, keepdim=keepdim, form=forms, values=kinds)
    yield from family(
        "var",
        functools.partial(along, torch.var),
        pairs=False,
        shape=[USUAL],
        dim=_MANY_DIMS,
        correction=[OMITTED, 0, 2, 0.5],
        keepdim=[False, True],
        form=LAYOUTS,
        values=values("offset", "zeros"),
    )
    yield case("var/correction_overload", aten.var.correction, X(4, 9), [1], correction=0)
    yield case("var/dim_overload", aten.var.dim, X(4, 9), [1], False)
    yield case("std/plain", torch.std, X(4, 9), 1)
    yield case("logsumexp/plain", torch.logsumexp, X(4, 9), 1)
    for order in (2, 1, torch.inf):
        yield case(f"vector_norm/order_{label(order)}", torch.linalg.vector_norm, X(4, 9), order, -1)
    for name in ("sum", "mean", "max", "min", "prod"):
        yield case(f"{name}/everything", getattr(torch, name), X(3, 4).uniform(0.5, 1.5))
    for name in ("sum", "mean"):
        yield case(f"{name}/terms_4099", getattr(torch, name), X(8, 4099), -1)
        yield case(f"{name}/positive_terms", getattr(torch, name), X(1, 8, 30, 30).uniform(0, 2), (2, 3), True)
        yield case(
            f"{name}/to_float64", getattr(torch, name), X(*USUAL), (2, 3), True, dtype=torch.float64, tags=["float32"]
        )
    yield case("sum/values_signs", torch.sum, X(4, 259).among(1, -1), -1)
    yield case("sum/empty", torch.sum, X(3, 0), 1)
    for dtype in (torch.int64, torch.int8, torch.bool):
        for name in ("sum", "cumsum", "amax", "argmax")[: 3 if dtype == torch.bool else 4]:
            yield case(f"{name}/dtype_{label(dtype)}", getattr(torch, name), cast(X(3, 40), dtype), 1)
    yield case("prod/plain", torch.prod, X(4, 5).uniform(0.5, 1.5), 1)
    yield case("prod/keepdim", torch.prod, X(4, 5), 0, True)
    sparse = X(4, 3, 5).among(1, *[0] * 11).of(torch.bool)
    for name, dim in (("plain", (1,)), ("everything", ()), ("dims", ((0, 2),)), ("keepdim", (-1, True))):
        yield case(f"any/{name}", torch.any, sparse, *dim)
    yield case("all/plain", torch.all, X(4, 3, 5).among(0, 1, 1, 1).of(torch.bool), 1)
    ranked: dict[str, Any] = {"shape": [USUAL, (259,), (3, 1)], "dim": _ONE_DIM, "form": LAYOUTS}
    yield from family("cumsum", functools.partial(along, torch.cumsum), False, **ranked, values=values("offset"))
    yield from family(
        "sort", functools.partial(along, torch.sort), False, **ranked, values=extremes, descending=[False, True]
    )
    yield from family(
        "topk",
        lambda k, dim, largest, values: call(torch.topk, values(X(5, 6, 7)), k, dim, largest),
        k=[3, 1, 5],
        dim=[-1, 0, 1],
        largest=[True, False],
        values=values("ties"),
    )
    yield case("fft/real_to_complex", lambda x: torch.view_as_real(torch.fft.rfft(x)), X(3, 16), tags=["float32"])
    yield case("fft/complex_to_real", lambda x: torch.fft.irfft(torch.view_as_complex(x)), X(3, 9, 2), tags=["float32"])
