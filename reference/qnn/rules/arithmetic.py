"""Elementwise arithmetic, on operands of any type."""

from dataclasses import replace

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings import elementwise as shared
from edge_cts.reference.lowerings.op_set import FLOATS, OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.qnn.op_rules.elementwise import FLOOR_DIVIDE
from edge_cts.reference.qnn.rules.operands import (
    as_result,
    converted,
    elementwise,
    float_result,
    require_32_bits,
    result_type,
    select,
)


def binary(ops: OpSet, site: Site) -> Tensor:
    """The shared rule, once integers and booleans have the type of the result."""
    dtype = result_type(site)
    require_32_bits(site)
    if dtype == "bool":
        raise Refused("it is arithmetic on booleans")
    promoted = {
        name: converted(ops, x, dtype)
        for name, x in site.arguments.items()
        if name in ("self", "other") and not (dtype in FLOATS and _is_real(ops, x, name))
    }
    return shared.binary(ops, replace(site, arguments={**site.arguments, **promoted}))


def unary(ops: OpSet, site: Site) -> Tensor:
    """QNN's op of the same meaning."""
    dtype = float_result(site)
    return elementwise(ops, f"ElementWise{site.op.title()}", [converted(ops, site.x, dtype)], dtype)


def reciprocal(ops: OpSet, site: Site) -> Tensor:
    """1 / x."""
    x = converted(ops, site.x, float_result(site))
    return ops.apply("div", ops.constant(1, x), x)


def power(ops: OpSet, site: Site) -> Tensor:
    """Either operand may be a number. The second and the third power are products, which keep a negative base."""
    exponent = site["exponent"]
    if isinstance(site.x, Tensor) and exponent in (2, 3) and ops.type_name(site.x) == result_type(site):
        require_32_bits(site)
        return shared.power(ops, site)
    dtype = float_result(site)
    base = converted(ops, site.x, dtype)
    if exponent in (0.5, -0.5):
        return ops.apply("sqrt" if exponent > 0 else "rsqrt", base)
    return elementwise(ops, "ElementWisePower", [base, converted(ops, exponent, dtype)], dtype)


def floor_divide(ops: OpSet, site: Site) -> Tensor:
    """One op, so that the quotient is not rounded first. Integers would be divided as floats, and are refused."""
    dtype = float_result(site)
    operands = [converted(ops, site[name], dtype) for name in ("self", "other")]
    return elementwise(ops, "ElementWiseBinary", operands, dtype, operation=FLOOR_DIVIDE)


def round_to_even(ops: OpSet, site: Site) -> Tensor:
    """QNN's own op leaves ties open. So the floor goes up by 1 beyond a half, and at a half if it is odd."""
    x, dtype = site.x, float_result(site)
    if site["decimals"]:
        raise Refused("it keeps decimals")
    floor = ops.apply("floor", x)
    fraction, half = ops.apply("sub", x, floor), ops.constant(0.5, x)
    halved = ops.scale(floor, 0.5)
    odd = elementwise(ops, "ElementWiseGreater", [halved, ops.apply("floor", halved)], "bool")
    above = elementwise(ops, "ElementWiseGreater", [fraction, half], "bool")
    tie = elementwise(ops, "ElementWiseEqual", [fraction, half], "bool")
    up = elementwise(ops, "ElementWiseOr", [above, elementwise(ops, "ElementWiseAnd", [tie, odd], "bool")], "bool")
    return select(ops, up, ops.apply("add", floor, converted(ops, 1, dtype)), floor)


def cast(ops: OpSet, site: Site) -> Tensor:
    """Each cast is kept, since one to integers truncates. int64 is reached only from int32, and left only to it."""
    dtype = result_type(site)
    if (ops.type_name(site.x), dtype) in (("int64", "int64"), ("int64", "int32")):
        return ops.cast(site.x, dtype)
    return as_result(ops, site, converted(ops, site.x, dtype))


def _is_real(ops: OpSet, x: object, name: str) -> bool:
    """The shared rule takes floats of any width, and a number in second place."""
    return ops.type_name(x) in FLOATS if isinstance(x, Tensor) else name == "other"


RULES: dict[Lowering, str] = {
    binary: "add sub mul div maximum minimum",
    unary: "asin atan sign",
    reciprocal: "reciprocal",
    power: "pow",
    floor_divide: "floor_divide",
    round_to_even: "round",
    cast: "to to_dim_order type_as",
}
