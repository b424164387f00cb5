"""Elementwise operators. An argument that the library's op lacks becomes further ops, and is never dropped."""

from math import inf, pi, sqrt

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Array, Tensor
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
    return ops.clamp(site.x, min(low, high), high)


def gelu(ops: OpSet, site: Site) -> Tensor:
    """The libraries' op is the exact one. The approximation is x (1 + tanh(u)) / 2, which is x sigmoid(2u)."""
    x = site.x
    if site["approximate"] != "tanh":
        return ops.apply("gelu", x)
    twice = 2 * sqrt(2 / pi)
    polynomial = ops.apply("add", ops.scale(ops.apply("mul", x, x), twice * 0.044715), twice)
    return ops.apply("mul", x, ops.apply("sigmoid", ops.apply("mul", x, polynomial)))


def elu(ops: OpSet, site: Site) -> Tensor:
    """scale x above 0, and scale alpha (exp(input_scale x) - 1) below. The libraries' op has only alpha."""
    if site.op == "selu":
        return ops.scale(ops.elu(site.x, _SELU_ALPHA), _SELU_SCALE)
    inner = site["input_scale"]
    if not inner > 0:
        raise Refused("its input_scale is not positive")
    return ops.scale(ops.elu(ops.scale(site.x, inner), float(site["alpha"] * inner)), site["scale"] / inner)


def prelu(ops: OpSet, site: Site) -> Tensor:
    """Slopes go along axis 1 at any rank, where the libraries would broadcast them along the last."""
    if site.op == "leaky_relu":
        return ops.apply("prelu", site.x, site["negative_slope"])
    return ops.apply("prelu", site.x, _by_channel(site.constant("weight"), site.x))


def square(ops: OpSet, site: Site) -> Tensor:
    """Of all powers, only the second."""
    if site.op == "pow" and site["exponent"] != 2:
        raise Refused("its exponent is not 2")
    return ops.apply("mul", site.x, site.x)


def silu(ops: OpSet, site: Site) -> Tensor:
    """x sigmoid(x)."""
    return ops.apply("mul", site.x, ops.apply("sigmoid", site.x))


def hardsigmoid(ops: OpSet, site: Site) -> Tensor:
    """x / 6 + 1 / 2, between 0 and 1."""
    return ops.clamp(ops.apply("add", ops.scale(site.x, 1 / 6), 0.5), 0.0, 1.0)


def batch_norm(ops: OpSet, site: Site) -> Tensor:
    """With running statistics: (x - mean) weight / sqrt(var + eps) + bias along axis 1, with the model's own eps.

    The mean is subtracted first, and also where there is no weight or bias.
    """
    if site["training"]:
        raise Refused("it uses the statistics of the batch")
    factor = 1 / np.sqrt(site.constant("running_var").astype(np.float64) + site["eps"])
    factor = factor * site.constant("weight") if site["weight"] else factor
    centred = ops.apply("sub", site.x, _by_channel(site.constant("running_mean"), site.x))
    scaled = ops.scale(centred, _by_channel(factor, site.x))
    return ops.apply("add", scaled, _by_channel(site.constant("bias"), site.x)) if site["bias"] else scaled


def _by_channel(values: Array, x: Tensor) -> Array:
    return values.reshape(-1, *[1] * (len(x.shape) - 2))


RULES: dict[Lowering, str] = {
    unary: "abs ceil cos exp floor hardswish log neg rsqrt sigmoid sin sqrt tanh",
    binary: "add sub mul div maximum minimum",
    clamp: "clamp clamp_min clamp_max hardtanh relu relu6",
    gelu: "gelu",
    elu: "elu selu",
    prelu: "prelu leaky_relu",
    square: "pow square",
    silu: "silu",
    hardsigmoid: "hardsigmoid",
    batch_norm: "batch_norm native_batch_norm_legit_no_training",
}
