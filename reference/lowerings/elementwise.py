"""Elementwise operators. An argument that the library's op lacks becomes further ops, and is never dropped."""

from math import inf, isnan, pi, sqrt

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def unary(ops: OpSet, site: Site) -> Tensor:
    """The library's op of the same meaning."""
    return ops.apply(site.op, site.x)


def binary(ops: OpSet, site: Site) -> Tensor:
    """Operands broadcast, and a number is a constant. `alpha` scales the second; `rounding_mode` is refused."""
    if site["rounding_mode"]:
        raise Refused("rounding a quotient that is itself rounded can give the next integer")
    other, alpha = site["other"], 1 if site["alpha"] is None else site["alpha"]
    return ops.apply(site.op, site.x, ops.scale(other, alpha) if isinstance(other, Tensor) else other * alpha)


def clamp(ops: OpSet, site: Site) -> Tensor:
    """min(max(x, low), high): if the limits cross, the upper one wins. A tensor as a limit takes its own op."""
    fixed = {"relu": (0, None), "relu6": (0, 6), "hardtanh": (site["min_val"], site["max_val"])}
    low, high = fixed.get(site.op, (site["min"], site["max"]))
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        raised = ops.apply("maximum", site.x, low) if low else site.x
        return ops.apply("minimum", raised, high) if high else raised
    low, high = -inf if low is None else float(low), inf if high is None else float(high)
    if isnan(low) or isnan(high):
        raise Refused("a limit is NaN")
    return ops.confine(site.x, min(low, high), high)


def gelu(ops: OpSet, site: Site) -> Tensor:
    """The libraries' op is the exact one. The approximation is x (1 + tanh(u)) / 2, which is x sigmoid(2u)."""
    x = ops.widened(site.x)
    if site["approximate"] != "tanh":
        return ops.apply("gelu", x)
    twice = 2 * sqrt(2 / pi)
    polynomial = ops.apply("add", ops.scale(ops.apply("mul", x, x), twice * 0.044715), twice)
    return ops.apply("mul", x, ops.apply("sigmoid", ops.apply("mul", x, polynomial)))


def elu(ops: OpSet, site: Site) -> Tensor:
    """scale x above 0, and scale alpha (exp(input_scale x) - 1) below. The libraries' op has only alpha."""
    given = (site[name] for name in ("alpha", "scale", "input_scale"))
    alpha, scale, inner = (_SELU_ALPHA, _SELU_SCALE, 1) if site.op == "selu" else given
    if not inner > 0:
        raise Refused("its input_scale is not positive")
    x = ops.scale(site.x if scale == inner == 1 else ops.widened(site.x), inner)
    return ops.scale(ops.in_any_order(lambda stored: ops.elu(stored, float(alpha * inner)), x), scale / inner)


def prelu(ops: OpSet, site: Site) -> Tensor:
    """Slopes go along axis 1 at any rank, where the libraries would broadcast them along the last."""
    if site.op == "leaky_relu":
        return ops.apply("prelu", site.x, site["negative_slope"])
    return ops.apply("prelu", site.x, by_channel(ops, site["weight"], site.x))


def power(ops: OpSet, site: Site) -> Tensor:
    """The second and the third, as products."""
    x, exponent = site.x, site["exponent"] if site.op == "pow" else 2
    if exponent not in (2, 3):
        raise Refused("its exponent is not 2 or 3")
    squared = ops.apply("mul", x, x)
    return squared if exponent == 2 else ops.apply("mul", squared, x)


def silu(ops: OpSet, site: Site) -> Tensor:
    """x sigmoid(x)."""
    return ops.apply("mul", site.x, ops.apply("sigmoid", site.x))


def hardsigmoid(ops: OpSet, site: Site) -> Tensor:
    """x / 6 + 1 / 2, between 0 and 1."""
    return ops.confine(ops.apply("add", ops.scale(ops.widened(site.x), 1 / 6), 0.5), 0.0, 1.0)


def cast(ops: OpSet, site: Site) -> Tensor:
    """Between the library's types. The order in memory is a matter only at the graph's inputs and outputs."""
    return ops.cast(site.x, str(site.node.meta["val"].dtype).removeprefix("torch."))


def by_channel(ops: OpSet, values: Tensor, x: Tensor) -> Tensor:
    """A vector, so that it broadcasts along axis 1 of `x`."""
    return ops.reshape(values, (*values.shape, *[1] * (len(x.shape) - 2)))


RULES: dict[Lowering, str] = {
    unary: "abs ceil cos exp floor hardswish log neg rsqrt sigmoid sin sqrt tanh",
    binary: "add sub mul div maximum minimum",
    clamp: "clamp clamp_min clamp_max hardtanh relu relu6",
    gelu: "gelu",
    elu: "elu selu",
    prelu: "prelu leaky_relu",
    power: "pow square",
    silu: "silu",
    hardsigmoid: "hardsigmoid",
    cast: "to",
}
