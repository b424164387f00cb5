"""Reading and writing by tensors of indices. QNN's ops take int32, and not all of them count from the end."""

from math import prod

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Shape, Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.programs.queries import name_of
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.index_put import Operand, add_index_put, wrapped
from edge_cts.reference.qnn.rules.operands import (
    as_index,
    as_result,
    converted,
    require_32_bits,
    result_type,
    taken,
    traced,
)
from edge_cts.reference.qnn.tensors import static


def index_select(ops: OpSet, site: Site) -> Tensor:
    """Whole slices: for an embedding, the rows of its table. ATen takes no negative index here."""
    axis, index = (0, site["indices"]) if site.op == "embedding" else (site.axis(), site["index"])
    return as_result(ops, site, taken(ops, converted(ops, site.x, result_type(site)), axis, as_index(ops, index)))


def gather(ops: OpSet, site: Site) -> Tensor:
    """Each index stands for its own position, but along the axis. Where the indices end early, so does the input."""
    index, axis = as_index(ops, site["index"]), site.axis()
    x = converted(ops, site.x, result_type(site))
    x = _corner(ops, x, (*index.shape[:axis], x.shape[axis], *index.shape[axis + 1 :]))
    return as_result(ops, site, ops.add("GatherElements", [x, index], x.dtype, index.shape, axis=axis))


def index(ops: OpSet, site: Site) -> Tensor:
    """`x[indices]`. The indexed axes become one, and the indices, which broadcast, become offsets into it.

    That axis stands where they stood if they are adjacent, and first if a whole axis parts them.
    """
    if name_of(site.node) == "index_copy":  # It has the same short name.
        indices = [*[None] * site.axis(), _operand(site, "index", as_index(ops, site["index"]))]
        return add_index_put(ops, site.x, indices, _operand(site, "source", site["source"]), accumulate=False)
    x, given = converted(ops, site.x, result_type(site)), enumerate(site["indices"])
    indexed = {axis: wrapped(ops, as_index(ops, each), x.shape[axis]) for axis, each in given if each}
    whole = [axis for axis in range(len(x.shape)) if axis not in indexed]
    place = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    (_, offsets), *others = indexed.items()
    for axis, each in others:
        offsets = _offsets(ops, offsets, x.shape[axis], each)
    moved = ops.transpose(x, [*whole[:place], *indexed, *whole[place:]])
    end = place + len(indexed)
    rows = ops.reshape(moved, (*moved.shape[:place], prod(moved.shape[place:end]), *moved.shape[end:]))
    return as_result(ops, site, taken(ops, rows, place, offsets))


def index_put(ops: OpSet, site: Site) -> Tensor:
    """ScatterNd, as `edge_cts.reference.qnn.index_put` specifies."""
    x, values = (converted(ops, each, result_type(site)) for each in (site.x, site["values"]))
    if site["accumulate"]:
        require_32_bits(site)
    return as_result(ops, site, put(ops, site, x, values))


def scatter(ops: OpSet, site: Site) -> Tensor:
    """An `index_put` whose other axes are indexed by each element's own position. Of the reductions it has the sum.

    Without `include_self`, what is written to is cleared first. Where the indices end early, so does the source.
    """
    reduction = "sum" if site.op == "scatter_add" else site["reduce"]
    if reduction not in (None, "sum", "add"):
        raise Refused(f"QNN does not scatter with {reduction}")
    if reduction:
        require_32_bits(site)
    given, dtype = as_index(ops, site["index"]), result_type(site)
    own = [static(ops, each) for each in np.indices(given.shape, np.int32, sparse=True)]
    indices = [Operand(each, each.shape) for each in (*own[: site.axis()], given, *own[site.axis() + 1 :])]
    x, values = converted(ops, site.x, dtype), converted(ops, site["src"] or site["value"], dtype)
    if site["include_self"] is False:
        x = add_index_put(ops, x, indices, Operand(ops.constant(0, x), ()), accumulate=False)
    values = _corner(ops, values, given.shape) if site["src"] else values
    return as_result(ops, site, add_index_put(ops, x, indices, Operand(values, values.shape), bool(reduction)))


def put(ops: OpSet, site: Site, x: Tensor, values: Tensor) -> Tensor:
    """For a call of `index_put`, with these in the place of its input and values."""
    pairs = zip(site["indices"], traced(site, "indices"), strict=True)
    indices = [each and Operand(each, tuple(like.shape)) for each, like in pairs]
    _check_operands(x, indices, values)
    try:
        return add_index_put(ops, x, indices, _operand(site, "values", values), site["accumulate"])
    except ValueError as error:  # Export does not check these shapes.
        raise Refused(f"its indices and values do not fit: {error}") from error


def _operand(site: Site, name: str, tensor: Tensor) -> Operand:
    return Operand(tensor, tuple(traced(site, name).shape))


def _check_operands(x: Tensor, indices: list[Operand | None], values: Tensor) -> None:
    if 0 in x.shape:
        raise Refused("it writes to an empty tensor, and QNN has none")
    if x.dtype is not values.dtype:
        raise Refused(f"it writes {values.dtype.name} values into {x.dtype.name}")
    if len(indices) > len(x.shape):
        raise Refused(f"it has {len(indices)} indices for {len(x.shape)} axes")
    if not any(indices):
        raise Refused("it has no index tensor")
    for axis, each in enumerate(indices):
        if each and each.tensor.dtype in (DataType.BOOL_8, DataType.UINT_8):
            raise Refused(f"index {axis} is a boolean mask, so the number of writes is not known until it runs")
        if each and each.tensor.dtype not in (DataType.INT_32, DataType.INT_64):
            raise Refused(f"index {axis} is {each.tensor.dtype.name}")


def _corner(ops: OpSet, x: Tensor, shape: Shape) -> Tensor:
    for axis, size in enumerate(shape):
        x = ops.slice(x, axis, range(size))
    return x


def _offsets(ops: OpSet, outer: Tensor, size: int, inner: Tensor) -> Tensor:
    """outer * size + inner."""
    if outer.data is None:
        return ops.apply("add", ops.scale(outer, size), inner)
    if inner.data is None:
        return ops.apply("add", inner, outer.data * size)
    return ops.constant(outer.data * size + inner.data, outer)


RULES: dict[Lowering, str] = {
    index_select: "index_select embedding",
    gather: "gather",
    index: "index unsafe_index",
    index_put: "index_put",
    scatter: "scatter scatter_add scatter_reduce",
}
