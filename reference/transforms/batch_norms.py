"""A batch norm at inference is scale * x + shift, with one scale and shift for each index of axis 1."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from edge_cts.reference.transforms.nodes import arguments, first_result_only
from edge_cts.reference.transforms.rewriting import Rewriter

BATCH_NORMS = "batch_norm native_batch_norm _native_batch_norm_legit_no_training"


def affine_batch_norms(rewriter: Rewriter) -> Iterator[tuple[Node, torch.Tensor, torch.Tensor]]:
    """Each batch norm whose statistics and weights are constant, with its scale and shift in float64."""
    for norm in rewriter.visit(BATCH_NORMS):
        given = arguments(norm)
        if given.get("training") or not first_result_only(norm):
            continue
        names = [name for name in ("running_mean", "running_var", "weight", "bias") if given[name] is not None]
        if any(rewriter.value(given[name]) is None for name in names):
            continue
        values = {name: rewriter.value(given[name]).double() for name in names}
        scale = values.get("weight", 1.0) / torch.sqrt(values["running_var"] + given["eps"])
        yield norm, scale, values.get("bias", 0.0) - values["running_mean"] * scale
