"""Normalizations by the statistics of the input. Each is one op, since squares would overflow the HTP's float16.

QNN's default for eps is not ATen's, so it is always given. The ops take a constant weight and bias; others follow them.
"""

from math import prod
from typing import Any

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings import normalization as shared
from edge_cts.reference.lowerings.images import from_image
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site


def layer_norm(ops: OpSet, site: Site) -> Tensor:
    """Over the last axes, which become one. An RMS norm subtracts no mean, and its eps defaults to float32's."""
    x, width = site.x, prod(site["normalized_shape"])
    leading = x.shape[: len(x.shape) - len(site["normalized_shape"])]
    rows = ops.reshape(x, (*leading, width) if 0 < len(leading) < 4 else (prod(leading), width))
    eps = float(np.finfo(np.float32).eps) if site["eps"] is None else site["eps"]
    return _normalized(ops, site, "RmsNorm" if "rms" in site.op else "LayerNorm", rows, eps, axes=[len(rows.shape) - 1])


def group_norm(ops: OpSet, site: Site) -> Tensor:
    """Each sample over each group of channels, with all its pixels."""
    image, groups = _image(ops, site.x), site["num_groups"] or site["group"]
    return from_image(ops, _normalized(ops, site, "GroupNorm", image, site["eps"], group=groups))


def instance_norm(ops: OpSet, site: Site) -> Tensor:
    """Each sample over each channel. With running statistics in their place, it is a batch norm."""
    if not site["use_input_stats"]:
        return shared.batch_norm(ops, site)
    _require_no_update(site)
    return from_image(ops, _normalized(ops, site, "InstanceNorm", _image(ops, site.x), site["eps"]))


def batch_norm(ops: OpSet, site: Site) -> Tensor:
    """With the statistics of the batch, it is an instance norm of all samples as one image. Else the shared rule."""
    if not site["training"]:
        return shared.batch_norm(ops, site)
    if "functional" not in site.op:
        _require_no_update(site)
    image = _image(ops, site.x)
    whole = ops.reshape(image, (1, prod(image.shape[:2]), *image.shape[2:]))
    return from_image(ops, ops.reshape(_normalized(ops, site, "InstanceNorm", whole, site["eps"]), image.shape))


def _require_no_update(site: Site) -> None:
    if site["running_mean"] or site["running_var"]:
        raise Refused("it updates its running statistics")


def _image(ops: OpSet, x: Tensor) -> Tensor:
    """Of any number of spatial axes."""
    batch, channels, *extent = x.shape
    return ops.transpose(ops.reshape(x, (batch, channels, prod(extent[:-1]), prod(extent[-1:]))), (0, 2, 3, 1))


def _normalized(ops: OpSet, site: Site, op_type: str, x: Tensor, eps: float, **params: Any) -> Tensor:
    """The weight and the bias go along the last axis."""
    width = x.shape[-1]
    weight, bias = (site[name] and ops.reshape(site[name], (width,)) for name in ("weight", "bias"))
    inside = all(each.data is not None for each in (weight, bias) if each)
    factor = ops.constant(site.constant("weight").ravel() if inside and weight else np.ones(width), x)
    term = ops.constant(site.constant("bias").ravel() if inside and bias else np.zeros(width), x)
    result = ops.emit(op_type, [x, factor, term], x.shape, epsilon=float(eps), **params)
    if not inside:
        result = ops.apply("mul", result, weight) if weight else result
        result = ops.apply("add", result, bias) if bias else result
    return result


RULES: dict[Lowering, str] = {
    layer_norm: "layer_norm native_layer_norm rms_norm",
    group_norm: "group_norm native_group_norm",
    instance_norm: "instance_norm",
    batch_norm: "batch_norm native_batch_norm_legit native_batch_norm_legit_functional",
}
