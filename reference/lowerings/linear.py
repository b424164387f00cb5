"""Products of matrices."""

from math import prod

import numpy as np

from edge_cts.reference.emitted.graph import Tensor
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.lowerings.sizes import broadcast


def linear(ops: OpSet, site: Site) -> Tensor:
    """x W' + b. A vector of weights is a matrix of one row."""
    terms = site.x.shape[-1]
    weights = ops.reshape(site["weight"], (prod(site["weight"].shape) // terms, terms))
    return _affine(ops, site, site.x, weights, site["bias"])


def addmm(ops: OpSet, site: Site) -> Tensor:
    """beta b + alpha x W. With a beta of 0, b is not read, so that not even its NaNs count."""
    bias = ops.scale(site.x, site["beta"]) if site["beta"] else None
    return _affine(ops, site, site["mat1"], ops.transpose(site["mat2"], (1, 0)), bias, site["alpha"])


def matmul(ops: OpSet, site: Site) -> Tensor:
    """One matrix on the right is a linear layer. Otherwise the leading axes broadcast, and become one batch."""
    a, b = site.x, site["mat2"] or site["other"]
    if len(b.shape) <= 2:
        matrix = ops.reshape(b, (b.shape[0], prod(b.shape[1:])))
        return _affine(ops, site, a, ops.transpose(matrix, (1, 0)), None)
    a = ops.reshape(a, (1, *a.shape)[-max(len(a.shape), 2) :])
    batch = broadcast([a.shape[:-2], b.shape[:-2]])

    def batched(x: Tensor) -> Tensor:
        whole = x if prod(x.shape[:-2]) == prod(batch) else ops.apply("mul", x, np.ones((*batch, 1, 1)))
        return ops.reshape(whole, (prod(batch), *x.shape[-2:]))

    return ops.matmul(batched(a), batched(b))


def _affine(ops: OpSet, site: Site, x: Tensor, weights: Tensor, bias: Tensor | None, factor: float = 1) -> Tensor:
    """A layer takes constant weights, and a bias of one constant for each column. Any other bias is added after."""
    if weights.data is None:
        columns, rows = ops.transpose(weights, (1, 0)), ops.reshape(x, (1, prod(x.shape[:-1]), x.shape[-1]))
        product = ops.matmul(rows, ops.reshape(columns, (1, *columns.shape)))
    elif bias and bias.data is not None and bias.shape == weights.shape[:1] and factor == 1:
        return ops.fully_connected(x, weights, bias)
    else:
        product = ops.fully_connected(x, weights, None)
    product = ops.scale(ops.reshape(product, site.shapes[0]), factor)
    return ops.apply("add", product, bias) if bias else product


RULES: dict[Lowering, str] = {linear: "linear", addmm: "addmm", matmul: "mm bmm matmul"}
