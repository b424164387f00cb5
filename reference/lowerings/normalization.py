"""Normalizations, in float32. The mean is subtracted first, so that a large one costs no accuracy."""

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.elementwise import by_channel
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site


def batch_norm(ops: OpSet, site: Site) -> Tensor:
    """With running statistics: (x - mean) weight / sqrt(var + eps) + bias along axis 1, with the model's own eps."""
    if site["training"]:
        raise Refused("it uses the statistics of the batch")
    x = ops.widened(site.x)
    factor = 1 / np.sqrt(site.constant("running_var").astype(np.float64) + site["eps"])
    factor = factor * site.constant("weight") if site["weight"] else factor
    centred = ops.apply("sub", x, by_channel(ops, site["running_mean"], x))
    scaled = ops.apply("mul", centred, by_channel(ops, ops.constant(factor, x), x))
    return ops.apply("add", scaled, by_channel(ops, site["bias"], x)) if site["bias"] else scaled


def layer_norm(ops: OpSet, site: Site) -> Tensor:
    """(x - mean) / sqrt(var + eps) over the last axes, times a weight, plus a bias."""
    x = ops.widened(site.x)
    if not site["eps"] > 0:
        raise Refused("without an eps, the libraries' rsqrt may meet a zero")
    axes = range(len(x.shape) - len(site["normalized_shape"]), len(x.shape))
    centred = ops.apply("sub", x, ops.reduced(x, axes, "mean"))
    variance = ops.reduced(ops.apply("mul", centred, centred), axes, "mean")
    result = ops.apply("mul", centred, ops.apply("rsqrt", ops.apply("add", variance, site["eps"])))
    result = ops.apply("mul", result, site["weight"]) if site["weight"] else result
    return ops.apply("add", result, site["bias"]) if site["bias"] else result


RULES: dict[Lowering, str] = {
    batch_norm: "batch_norm native_batch_norm_legit_no_training",
    layer_norm: "layer_norm native_layer_norm",
}
