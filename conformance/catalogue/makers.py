"""The usual call of each operator around given operands, so that one variation can be made of a whole family."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from edge_cts.conformance.catalogue.inputs import running
from edge_cts.conformance.catalogue.variation import OMITTED, Call, Makers, call
from edge_cts.conformance.operands import Operand, W, X


def of_torch(names: str) -> Makers:
    return {name: partial(call, getattr(torch, name)) for name in names.split()}


def _weight(x: Operand, *shape: int) -> Operand:
    return W(*shape).of(x.dtype)


def _affine(x: Operand, axis: int) -> tuple[Operand, Operand]:
    return (_weight(x, x.sizes()[axis]),) * 2


def _batch_norm(x: Operand, eps: Any = OMITTED, std: float = 1) -> Call | None:
    statistic = running(_weight(x, x.sizes()[1]))
    mean, variance = statistic.normal(0, std), statistic.uniform(std**2 / 2, 2 * std**2)
    return call(F.batch_norm, x, mean, variance, *_affine(x, 1), eps=eps)


def attention(
    heads: int = 2,
    queries: int = 3,
    keys: int = 5,
    width: int = 8,
    shared: int = 1,
    batch: int = 1,
    dtype: torch.dtype = torch.float32,
    **options: Any,
) -> Call | None:
    """`shared` heads of the queries use one head of the keys."""
    query, key = X(batch, heads, queries, width).of(dtype), X(batch, heads // shared, keys, width).of(dtype)
    return call(F.scaled_dot_product_attention, query, key, key, enable_gqa=shared > 1 or OMITTED, **options)


# Given an operand and its axis.
ALONG: Makers = {
    **of_torch("sum mean amax amin max min argmax argmin var std logsumexp cumsum sort softmax log_softmax"),
    "vector_norm": lambda x, dim: call(torch.linalg.vector_norm, x, 2, dim),
    "topk": lambda x, dim: call(torch.topk, x, min(x.sizes()[dim] - 1, 259), dim),
}
# Given an operand, and perhaps eps.
ROW_NORMS: Makers = {
    "layer_norm": lambda x, eps=OMITTED: call(F.layer_norm, x, x.shape[-1:], *_affine(x, -1), eps=eps),
    "rms_norm": lambda x, eps=1e-6: call(F.rms_norm, x, x.shape[-1:], _affine(x, -1)[0], eps),
    "normalize": lambda x, eps=OMITTED: call(F.normalize, x, dim=-1, eps=eps),
}
CHANNEL_NORMS: Makers = {
    "group_norm": lambda x, eps=OMITTED: call(F.group_norm, x, x.sizes()[1] // 2, *_affine(x, 1), eps=eps),
    "instance_norm": lambda x, eps=OMITTED: call(F.instance_norm, x, None, None, *_affine(x, 1), eps=eps),
    "batch_norm": _batch_norm,
}
# Given the left matrix and the number of columns of the result.
PRODUCTS: Makers = {
    "linear": lambda x, n: call(F.linear, x, _weight(x, n, x.sizes()[1]), _weight(x, n)),
    "addmm": lambda x, n: call(torch.addmm, _weight(x, n), x, X(x.shape[1], n).of(x.dtype).as_constant()),
    "mm": lambda x, n: call(torch.mm, x, X(x.shape[1], n).of(x.dtype)),
    "bmm": lambda x, n: call(torch.bmm, X(2, *x.shape).of(x.dtype), X(2, x.shape[1], n).of(x.dtype)),
    "matmul": lambda x, n: call(torch.matmul, X(1, 2, *x.shape).of(x.dtype), X(1, 2, x.shape[1], n).of(x.dtype)),
}
# Given an image, the kernel, and perhaps the stride and padding.
POOLS: Makers = {
    name: partial(call, getattr(F, name)) for name in ("max_pool2d", "avg_pool2d", "max_pool2d_with_indices")
}
