"""Operators along whole axes. A position is computed in int32, and widened to ATen's int64."""

from dataclasses import replace
from math import prod

from edge_cts.reference.emitted.graph import Op, Shape, Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.qnn.rules.operands import (
    as_result,
    at_low_rank,
    converted,
    elementwise,
    float_result,
    is_read,
    require_32_bits,
    result_type,
    widened_to,
    with_size,
)


def total(ops: OpSet, site: Site) -> Tensor:
    """Over any axes, or all if none is named. The elements get the type of the result first."""
    return as_result(ops, site, _reduced(ops, _summand(ops, site), _axes(site), "ReduceSum"))


def cumulative_sum(ops: OpSet, site: Site) -> Tensor:
    """Each sum includes its own element."""
    x, axis = at_low_rank(ops, _summand(ops, site), site.axis())
    return as_result(ops, site, ops.emit("CumulativeSum", [x], x.shape, axis=axis, exclusive=False, reverse=False))


def extreme(ops: OpSet, site: Site) -> list[Tensor]:
    """The largest or smallest values and, for `max` and `min` along one axis, their positions: an op for each."""
    kind, x = site.op[-3:], converted(ops, site.x, result_type(site))
    if site["other"]:
        return [as_result(ops, site, ops.apply(f"{kind}imum", x, converted(ops, site["other"], result_type(site))))]
    values = as_result(ops, site, _reduced(ops, x, _axes(site), f"Reduce{kind.title()}"))
    return [values, _position(ops, x, site.axis(), kind, site.shapes[1])] if is_read(site, 1) else [values]


def position(ops: OpSet, site: Site) -> Tensor:
    """Of the first largest or smallest element along an axis or, without one, among all."""
    x = converted(ops, site.x, ops.type_name(site.x))
    if site["dim"] is None:
        return _position(ops, ops.reshape(x, (1, prod(x.shape))), 1, site.op[-3:], site.shapes[0])
    return _position(ops, x, site.axis(), site.op[-3:], site.shapes[0])


def quantifier(ops: OpSet, site: Site) -> Tensor:
    """`any` is the largest of zeros and ones, and `all` the smallest. Here an empty list of axes names none."""
    ones = ops.cast(converted(ops, site.x, "bool"), "float32")
    axes = [] if site["dim"] == [] else _axes(site)
    found = _reduced(ops, ones, axes, "ReduceMax" if site.op == "any" else "ReduceMin")
    return as_result(ops, site, elementwise(ops, "ElementWiseGreater", [found, ops.constant(0.5, found)], "bool"))


def ranking(ops: OpSet, site: Site) -> list[Tensor]:
    """TopK gives the largest along the last axis. So the axis moves there, and the smallest are the negated largest.

    It leaves the order of equal elements open, so the positions of a stable sort have no lowering.
    """
    float_result(site)
    order, axis = list(range(len(site.x.shape))), site.axis()
    order[axis], order[-1] = order[-1], order[axis]
    largest = site["largest"] if site.op == "topk" else site["descending"]
    x = ops.transpose(site.x if largest else ops.apply("neg", site.x), order)
    shape = (*x.shape[:-1], site["k"] if site.op == "topk" else x.shape[-1])
    found = _top(ops, ops.reshape(x, (prod(x.shape[:-1]), x.shape[-1])), ops.checked(shape)[-1])
    values, positions = (ops.transpose(ops.reshape(each, shape), order) for each in found)
    values = values if largest else ops.apply("neg", values)
    return (
        [values]
        if site["stable"] or not is_read(site, 1)
        else [values, widened_to(ops, positions, "int64", site.shapes[1])]
    )


def log_softmax(ops: OpSet, site: Site) -> Tensor:
    """One op, since the logarithm of a softmax underflows. As for softmax, the axis is moved to the end and back."""
    order, axis = list(range(len(site.x.shape))), site.axis()
    order[axis], order[-1] = order[-1], order[axis]
    x = ops.transpose(converted(ops, site.x, float_result(site)), order)
    rows, last = (ops.reshape(x, (prod(x.shape[:-1]), x.shape[-1])), 1) if len(order) > 4 else (x, len(order) - 1)
    return ops.transpose(ops.reshape(ops.emit("LogSoftmax", [rows], rows.shape, axis=last), x.shape), order)


def _axes(site: Site) -> list[int]:
    rank, named = len(site.x.shape), site["dim"]
    return [axis % rank for axis in ([named] if isinstance(named, int) else named or range(rank))]


def _summand(ops: OpSet, site: Site) -> Tensor:
    """A count of booleans fits into int32, and a sum of integers may not."""
    if ops.type_name(site.x) != "bool":
        require_32_bits(site)
    return converted(ops, site.x, result_type(site))


def _reduced(ops: OpSet, x: Tensor, axes: list[int], op_type: str) -> Tensor:
    (x,), order = ops.as_stored(x)
    stored = sorted(order[axis] for axis in axes)
    shape = tuple(1 if axis in stored else size for axis, size in enumerate(x.shape))
    return ops.transpose(x if shape == x.shape else ops.emit(op_type, [x], shape, axes=stored, keep_dims=True), order)


def _position(ops: OpSet, x: Tensor, axis: int, kind: str, shape: Shape) -> Tensor:
    x, axis = at_low_rank(ops, x, axis)
    found = ops.add(f"Arg{kind}", [x], ops.types["int32"], with_size(x.shape, axis, 1), axis=axis, keep_dims=True)
    return widened_to(ops, found, "int64", shape)


def _top(ops: OpSet, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The one op with two outputs."""
    values = Tensor(f"topk.{len(ops.ops)}", rows.dtype, (rows.shape[0], count))
    outputs = values, replace(values, name=f"{values.name}.positions", dtype=ops.types["int32"])
    ops.ops.append(Op("TopK", values.name, (rows,), outputs, {"k": count}))
    return outputs


RULES: dict[Lowering, str] = {
    total: "sum",
    cumulative_sum: "cumsum",
    extreme: "amax amin max min",
    position: "argmax argmin",
    quantifier: "any all",
    ranking: "topk sort",
    log_softmax: "log_softmax",
}
