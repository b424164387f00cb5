"""Normalizations and softmax."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import BATCH_FORMS, FORMS, ROLES, SHAPES, USUAL, Change, running, values
from edge_cts.conformance.catalogue.reductions import along
from edge_cts.conformance.catalogue.variation import OMITTED, Call, call, family
from edge_cts.conformance.operands import Operand, State, W, X, case

_AFFINE = {"both": (True, True), "none": (False, False), "weight": (True, False), "bias": (False, True)}
_VARIANCES = {"ordinary": (0.5, 2.0), "tiny": (2e-4, 1e-3), "huge": (100.0, 900.0)}


def _affine(affine: tuple[bool, bool], role: Change, *shape: int) -> list[Operand | None]:
    return [role(X(*shape)) if present else None for present in affine]


def _batch_norm(
    shape: Any, affine: Any, role: Change, statistics: Change, variance: Any, eps: Any, form: Change
) -> Call | None:
    if form is FORMS["dynamic2"] and len(shape) == 2:
        return None
    mean, var = statistics(X(shape[1])), statistics(X(shape[1]).uniform(*variance))
    return call(F.batch_norm, form(X(*shape)), mean, var, *_affine(affine, role, shape[1]), eps=eps)


def _layer_norm(
    shape: Any, axes: int, affine: Any, role: Change, eps: Any, form: Change, values: Change
) -> Call | None:
    if axes > len(shape) or (form is FORMS["dynamic1"] and axes == len(shape)):
        return None
    return call(F.layer_norm, form(values(X(*shape))), shape[-axes:], *_affine(affine, role, *shape[-axes:]), eps=eps)


def _group_norm(shape: Any, groups: int, affine: Any, eps: Any, form: Change, values: Change) -> Call | None:
    if len(shape) == 2 and groups > 2:
        return None
    return call(F.group_norm, form(values(X(*shape))), groups, *_affine(affine, ROLES["constant"], shape[1]), eps=eps)


def cases() -> Iterator[Case]:
    yield from family(
        "batch_norm",
        _batch_norm,
        shape=[USUAL, (4, 3), (2, 3, 5), (2, 3, 2, 3, 4), (1, 3, 1, 1), (2, 1, 4, 5), (3, 3, 3, 3)],
        affine=_AFFINE,
        role=ROLES,
        statistics=ROLES | {"constant": running},
        variance=_VARIANCES,
        eps=[OMITTED, 0.3],
        form=FORMS,
    )
    shifted = values("zeros", "offset", "large")
    yield from family(
        "layer_norm",
        _layer_norm,
        shape=[(2, 3, 4, 9), (9,), (3, 33), (2, 3, 8), (2, 768)],
        axes=[1, 2, 3],
        affine=_AFFINE,
        role=ROLES,
        eps=[OMITTED, 0.3],
        form=BATCH_FORMS,
        values=shifted,
    )
    yield from family(
        "group_norm",
        _group_norm,
        shape=[(2, 6, 4, 5), (3, 12), (2, 6, 9), (1, 6, 2, 3, 4), (1, 6, 24, 24)],
        groups=[2, 1, 6],
        affine=_AFFINE,
        eps=[OMITTED, 0.3],
        form=BATCH_FORMS,
        values=shifted,
    )
    yield from family(
        "instance_norm",
        lambda shape, affine, form, values: call(
            F.instance_norm, form(values(X(*shape))), None, None, *_affine(affine, ROLES["constant"], shape[1])
        ),
        pairs=False,
        shape=[USUAL, (2, 3, 9)],
        affine=_AFFINE,
        form=BATCH_FORMS,
        values=shifted,
    )
    yield from family(
        "rms_norm",
        lambda shape, weight, eps, values: call(
            F.rms_norm, values(X(*shape)), shape[-1:], weight and W(shape[-1]), eps
        ),
        pairs=False,
        shape=[(2, 3, 16), (9,), (2, 768)],
        weight=[True, None],
        eps=[1e-5, None, 0.3],
        values=shifted,
    )
    yield case("batch_norm/batch_statistics", F.batch_norm, X(*USUAL), None, None, W(3), W(3), training=True)
    yield case(
        "batch_norm/running_statistics", F.batch_norm, X(*USUAL), State(3), State(3).uniform(0.5, 2), training=True
    )
    yield case("layer_norm/statistics", torch.native_layer_norm, X(3, 8), [8], W(8), W(8), 1e-5, tags=["float32"])
    yield case("normalize/plain", F.normalize, X(3, 8))
    for name, function in (("softmax", torch.softmax), ("log_softmax", torch.log_softmax)):
        yield from family(
            name,
            functools.partial(along, function),
            pairs=name == "softmax",
            shape=[*SHAPES, (3, 3, 3, 3)],
            dim=[-1, 0, 1, 3, -2],
            form=FORMS,
            values=values("ties", "offset"),
        )
        masked = X(3, 4).exactly([0.5, -torch.inf, 1, -2, -torch.inf, -torch.inf, 3, 2, 1, 0, -1, 2])
        yield case(f"{name}/masked", function, masked, -1, tags=["nonfinite"])
        yield case(f"{name}/spread", function, X(4, 9).normal(0, 30), -1, tags=["float32"])
        yield case(f"{name}/long", function, X(2, 4099), -1, tags=["unquantized"])
