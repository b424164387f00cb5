"""Batch-norm folding: the layer before a batch norm takes over its work.

The rule
    scale * (W x + b) + shift = (scale W) x + (scale b + shift). Each weight is multiplied by the scale of the output
    channel that it feeds. The folded weights are new constants, so a layer that is called twice gets two sets.

When it applies
    To a batch norm at inference that alone reads a convolution or linear layer, if the weights and statistics of both
    are constant and not quantized, and if the layer's channels are on axis 1: not after a convolution without a batch,
    nor after a linear layer of another rank than 2.

What it preserves
    Every result, up to rounding. The folded weights are worked out in float64, and rounded once.
"""

import torch
from torch.fx import Node

from edge_cts.reference.transforms.batch_norms import affine_batch_norms
from edge_cts.reference.transforms.nodes import CONVOLUTIONS, arguments, calls, name_of, operand, rank, results
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def fold_batch_norms(rewriter: Rewriter) -> None:
    for norm, scale, shift in affine_batch_norms(rewriter):
        layer = operand(norm)
        if not calls(layer, f"linear {CONVOLUTIONS}") or len(layer.users) > 1:
            continue
        given = arguments(layer)
        weight = rewriter.value(given["weight"])
        bias = torch.zeros(()) if given["bias"] is None else rewriter.value(given["bias"])
        if weight is None or bias is None or weight.dim() != rank(layer):
            continue
        folded = rewriter.call_like(
            layer,
            weight=rewriter.constant(_scaled(layer, weight, scale).to(weight.dtype), f"{layer.name}_weight"),
            bias=rewriter.constant((scale * bias + shift).to(weight.dtype), f"{layer.name}_bias"),
        )
        for result in results(norm):
            rewriter.replace(result, folded)


def _scaled(layer: Node, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    given = arguments(layer)
    if given.get("transposed") or "transpose" in name_of(layer):
        # Stored as [group and input in it, output in that group, *kernel].
        groups = given["groups"]
        by_group = torch.unflatten(weight, 0, (groups, -1))
        return (by_group * scale.reshape(groups, 1, -1, *[1] * (weight.dim() - 2))).flatten(0, 1)
    return weight * scale.reshape(-1, *[1] * (weight.dim() - 1))
