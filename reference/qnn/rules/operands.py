"""ATen promotes operands to one type, and takes numbers for tensors. QNN does neither."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Array, Shape, Tensor
from edge_cts.reference.lowerings.op_set import FLOATS, OpSet
from edge_cts.reference.lowerings.site import Site
from edge_cts.reference.lowerings.sizes import broadcast
from edge_cts.reference.programs.queries import arguments_of, declared_dtype

Number = bool | int | float
_TOO_WIDE = "the HTP would compute its int64 values in 32 bits"


def name_of_type(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def result_type(site: Site) -> str:
    return name_of_type(declared_dtype(site.node))


def float_result(site: Site) -> str:
    if (dtype := result_type(site)) not in FLOATS:
        raise Refused(f"it gives {dtype}, and not floats")
    return dtype


def traced(site: Site, name: str) -> Any:
    """An argument as torch has it, which tells a scalar from a vector of one element."""
    return torch.fx.map_arg(arguments_of(site.node)[name], lambda node: node.meta["val"])


def converted(ops: OpSet, x: Tensor | Number, dtype: str) -> Tensor:
    """As ATen converts: whatever is not zero is true. For int64 it gives int32, if that holds the values."""
    if not isinstance(x, Tensor):
        return _number(ops, x, "int32" if dtype == "int64" else dtype)
    if x.data is not None and dtype != "int64":
        return ops.constant(x.data, ops.tensor(x.name, dtype, x.shape))
    if ops.type_name(x) == "int64":
        x = _narrowed(ops, x)
    if dtype == "bool" and ops.type_name(x) != "bool":
        return elementwise(ops, "ElementWiseNotEqual", [x, ops.constant(0, x)], "bool")
    return ops.cast(x, "int32" if dtype == "int64" else dtype)


def as_result(ops: OpSet, site: Site, x: Tensor) -> Tensor:
    """For a result that was computed from `converted` operands."""
    return widened_to(ops, x, result_type(site), site.shapes[0])


def widened_to(ops: OpSet, x: Tensor, dtype: str, shape: Shape) -> Tensor:
    """The HTP does nothing with int64 but cast it, so the cast comes after all that moves the elements."""
    x = ops.reshape(x, shape)
    if dtype != "int64" or ops.type_name(x) == dtype:
        return ops.cast(x, dtype)
    return ops.add("Cast", [x], ops.types[dtype], x.shape)


def is_read(site: Site, result: int) -> bool:
    return len(site.shapes) > 1 and any(user.args[1] == result and user.users for user in site.node.users)


def require_32_bits(site: Site) -> None:
    """For a result that may be larger than its operands."""
    if result_type(site) == "int64":
        raise Refused(_TOO_WIDE)


def as_index(ops: OpSet, index: Tensor) -> Tensor:
    if ops.type_name(index) not in ("int32", "int64"):
        raise Refused(f"it has an index of {ops.type_name(index)}")
    if index.data is not None:
        return ops.constant(index.data, ops.tensor(index.name, "int32", index.shape))
    return _before_widening(ops, index) or ops.cast(index, "int32")


def elementwise(ops: OpSet, op_type: str, operands: Sequence[Tensor], dtype: str, **params: Any) -> Tensor:
    def emitted(*stored: Tensor) -> Tensor:
        return ops.add(op_type, stored, ops.types[dtype], broadcast(x.shape for x in stored), **params)

    return ops.in_any_order(emitted, *operands)


def select(ops: OpSet, condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return elementwise(ops, "ElementWiseSelect", [condition, chosen, other], ops.type_name(chosen))


def at_low_rank(ops: OpSet, x: Tensor, axis: int) -> tuple[Tensor, int]:
    """Most of the HTP's ops stop at rank 4. For one along an axis, those before it act as one, as do those after."""
    if len(x.shape) <= 4:
        return x, axis
    return ops.reshape(x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))), 1


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def taken(ops: OpSet, x: Tensor, axis: int, index: Tensor | Array) -> Tensor:
    """The slices along an axis that the elements of `index` name, in a row. None is negative."""
    if not isinstance(index, Tensor):
        if np.array_equal(index, np.arange(x.shape[axis])):
            return x
        index = ops.constant(index, ops.tensor("", "int32", index.shape))
    index = ops.reshape(index, (prod(index.shape),))
    (x,), order = ops.as_stored(x)
    shape = with_size(x.shape, order[axis], *index.shape)
    return ops.transpose(ops.add("Gather", [x, index], x.dtype, shape, axis=order[axis]), order)


def _number(ops: OpSet, value: Number, dtype: str) -> Tensor:
    if not isinstance(value, Number):
        raise Refused(f"it has the operand {value}")
    if dtype == "int32" and not -(2**31) <= value < 2**31:
        raise Refused(_TOO_WIDE)
    with np.errstate(over="ignore"):
        return ops.constant(value, ops.tensor("", dtype, ()))


def _narrowed(ops: OpSet, x: Tensor) -> Tensor:
    if narrow := _before_widening(ops, x):
        return narrow
    raise Refused(_TOO_WIDE)


def _before_widening(ops: OpSet, x: Tensor) -> Tensor | None:
    """The int32 tensor that this one was cast from, rearranged as it has been since."""
    op = ops.producers.get(x)
    if op and op.type == "Cast" and ops.type_name(op.inputs[0]) == "int32":
        return op.inputs[0]
    if op and op.type in ("Reshape", "Transpose") and (inner := _before_widening(ops, op.inputs[0])):
        return ops.reshape(inner, x.shape) if op.type == "Reshape" else ops.transpose(inner, op.params["perm"])
    return None
