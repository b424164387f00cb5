"""Ops that work along whole axes: reductions, rankings, softmax and normalization."""

from collections.abc import Sequence

import numpy as np

from edge_cts.reference.emitted import functions
from edge_cts.reference.emitted.errors import NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Op
from edge_cts.reference.emitted.interpreter import Definition
from edge_cts.reference.qnn.op_rules.demands import checked_axes, checked_axis


def _reduction(function: functions.Function) -> Definition:
    def compute(op: Op, x: Array) -> list[Array]:
        return [function(x, checked_axes(op, x.ndim), keepdims=bool(op.params.get("keep_dims")))]

    return Definition(compute, 1, required=("axes",), optional=("keep_dims",))


def _choice(function: functions.Function) -> Definition:
    def compute(op: Op, x: Array) -> list[Array]:
        return [function(x, checked_axis(op, x.ndim), keepdims=bool(op.params.get("keep_dims")))]

    return Definition(compute, 1, required=("axis",), optional=("keep_dims",))


def _top_k(op: Op, x: Array) -> list[Array]:
    keys = x.astype(np.float64) * (-1 if op.params.get("largest", True) else 1)
    indices = keys.argsort(-1, kind="stable")[..., : op.params["k"]]
    return [np.take_along_axis(x, indices, -1), indices]


def _cumulative_sum(op: Op, x: Array) -> list[Array]:
    axis = checked_axis(op, x.ndim)
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if op.params["reverse"] else x.cumsum(axis)
    return [sums - x if op.params["exclusive"] else sums]


def _along_axis(function: functions.Function) -> Definition:
    def compute(op: Op, x: Array) -> list[Array]:
        return [function(x * op.params.get("beta", 1), checked_axis(op, x.ndim, x.ndim - 1))]

    return Definition(compute, 1, optional=("axis", "beta"))


def _affine(x: Array, operands: Sequence[Array]) -> list[Array]:
    """The operands are a factor and then a term. Either may be missing."""
    functions.require_broadcast(x, *operands)
    for combine, operand in zip((np.multiply, np.add), operands, strict=False):
        x = combine(x, operand)
    return [x]


def _normalized(op: Op, x: Array, axes: tuple[int, ...], centred: bool = True) -> Array:
    x = x - x.mean(axes, keepdims=True) if centred else x
    variance = np.square(x).mean(axes, keepdims=True)
    if "epsilon" not in op.params and variance.min() < 1e-2:
        raise NotInterpretable("its default epsilon is not established, and here that matters")
    return np.asarray(x / np.sqrt(variance + op.params.get("epsilon", 0)))


def _layer_norm(op: Op, x: Array, *operands: Array) -> list[Array]:
    return _affine(_normalized(op, x, checked_axes(op, x.ndim), centred=op.type != "RmsNorm"), operands)


def _group_norm(op: Op, x: Array, *operands: Array) -> list[Array]:
    groups = x.shape[-1] if op.type == "InstanceNorm" else op.params.get("group", 1)
    require(groups and x.shape[-1] % groups == 0, f"{x.shape[-1]} channels make no {groups} groups")
    grouped = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
    return _affine(_normalized(op, grouped, (1, 3)).reshape(x.shape), operands)


OPS = {
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(np.mean),
    "ReduceMin": _reduction(np.min),
    "ReduceSum": _reduction(np.sum),
    "Argmax": _choice(np.argmax),
    "Argmin": _choice(np.argmin),
    "TopK": Definition(_top_k, 1, 2, required=("k",), optional=("largest",)),
    "CumulativeSum": Definition(_cumulative_sum, 1, required=("axis", "exclusive", "reverse")),
    "LogSoftmax": _along_axis(functions.log_softmax),
    "Softmax": _along_axis(functions.softmax),
    "Batchnorm": Definition(lambda op, x, *operands: _affine(x, operands), (2, 3)),
    "GroupNorm": Definition(_group_norm, (1, 2, 3), optional=("epsilon", "group")),
    "InstanceNorm": Definition(_group_norm, (2, 3), optional=("epsilon",)),
    "LayerNorm": Definition(_layer_norm, (1, 2, 3), required=("axes",), optional=("epsilon",)),
    "RmsNorm": Definition(_layer_norm, (1, 2, 3), required=("axes",), optional=("epsilon",)),
}
