"""Operators that give booleans, or choose by them."""

import torch

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.op_set import FLOATS, OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.qnn.rules.operands import (
    as_result,
    converted,
    elementwise,
    name_of_type,
    result_type,
    select,
    traced,
)

_COMPARISONS = {"eq": "Equal", "ne": "NotEqual", "lt": "Less", "le": "LessEqual", "gt": "Greater", "ge": "GreaterEqual"}


def compare(ops: OpSet, site: Site) -> Tensor:
    """In the type that ATen promotes both operands to, so that integers meet 0.5 as floats. Booleans are 0 and 1."""
    dtype = name_of_type(torch.result_type(traced(site, "self"), traced(site, "other")))
    operands = [converted(ops, site[name], "int32" if dtype == "bool" else dtype) for name in ("self", "other")]
    return elementwise(ops, f"ElementWise{_COMPARISONS[site.op]}", operands, "bool")


def logical(ops: OpSet, site: Site) -> Tensor:
    """QNN's ops take booleans. They do not work on the bits of an integer, so that is refused."""
    if result_type(site) != "bool":
        raise Refused("it works on the bits of integers")
    operands = [converted(ops, x, "bool") for x in site.arguments.values()]
    return elementwise(ops, f"ElementWise{site.op.strip('_').rpartition('_')[2].title()}", operands, "bool")


def classify(ops: OpSet, site: Site) -> Tensor:
    """Whether a float is NaN, or is infinite with either sign."""
    if ops.type_name(site.x) not in FLOATS:
        raise Refused("its input is not of floats")
    if site.op == "isnan":
        return elementwise(ops, "IsNan", [site.x], "bool")
    return elementwise(ops, "IsInf", [site.x], "bool", detect_negative=True, detect_positive=True)


def where(ops: OpSet, site: Site) -> Tensor:
    """All three operands broadcast. What is not chosen takes no part, so its NaNs do not spread."""
    names = ("mask", "value", "self") if site.op == "masked_fill" else ("condition", "self", "other")
    chosen, other = (converted(ops, site[name], result_type(site)) for name in names[1:])
    return as_result(ops, site, select(ops, converted(ops, site[names[0]], "bool"), chosen, other))


RULES: dict[Lowering, str] = {
    compare: " ".join(_COMPARISONS),
    logical: "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not"
    " _and__ _or__ _xor__",
    classify: "isnan isinf",
    where: "where masked_fill",
}
