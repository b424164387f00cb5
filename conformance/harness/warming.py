"""What a server does once, so that its children need not. Nothing is run, since that would start threads."""

import torch

from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.harness import pipeline, preparation
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.operands import Dynamic, W, X, case

LOWERINGS_OF_A_SHORT_RUN = 4


def warm_up(spec: BackendSpec, precision: str) -> None:
    """A first lowering costs seconds of imports and tables."""
    apply_speedups()
    layer = case("warm-up", lambda x, w: torch.conv2d(x, w).relu(), X(1, 2, 4, 4), W(2, 2, 3, 3))
    pipeline.lower([layer], adapter(spec), precision, seed=0)


def warm_up_further() -> None:
    """So do torch's first dynamic size and first table of decompositions. Only a longer run gains by it."""
    rows = X(Dynamic("rows", (3, 2, 5)), 4)
    layer = case("warm-up", lambda x, w: torch.nn.functional.linear(torch.cat([x, x])[1:], w), rows, W(2, 4))
    preparation.export(layer.model(seed=0)).run_decompositions()
