"""PReLU reshaping: one slope for each channel, on the channel axis.

The rule
    prelu applies its slopes along axis 1, or one slope to all. They are repeated to one for each channel and stored
    with the input's rank, so that `_prelu_kernel`, which broadcasts like any elementwise operator, needs no axis.

When it applies
    To a PReLU of rank 2 or more whose slopes are constant, and whose number of channels is fixed.

What it preserves
    Every result exactly, and the stored slopes, which other operators may read.
"""

import torch

from edge_cts.reference.transforms.nodes import arguments, aten, calls, rank, traced
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def reshape_prelu(rewriter: Rewriter) -> None:
    for prelu in rewriter.visit("prelu _prelu_kernel"):
        x, weight = arguments(prelu).values()
        slopes = rewriter.value(weight)
        if slopes is None or rank(x) < 2 or rank(x) != rank(prelu) or isinstance(traced(x).shape[1], torch.SymInt):
            continue
        if calls(prelu, "prelu") or slopes.numel() == 1 != traced(x).shape[1]:
            slopes = slopes.reshape(-1).expand(traced(x).shape[1]).reshape(1, -1, *[1] * (rank(x) - 2))
            stored = rewriter.constant(slopes, weight.name)
            rewriter.replace(prelu, rewriter.call(aten._prelu_kernel.default, x, stored))
