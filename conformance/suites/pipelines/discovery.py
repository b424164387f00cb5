"""Finds the passes of the installed ExecuTorch by watching it lower a model."""

import torch.nn.functional as F

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.observing import Observation, observe_passes
from edge_cts.conformance.operands import X, case

__all__ = ["installed_passes"]


def installed_passes(backend: Backend, name: str) -> list[tuple[str, str]]:
    """The pipeline and name of each pass, in order. Those that all backends share are `edge`, the rest `name`."""
    found: dict[tuple[str, str], None] = {}

    def note(seen: Observation) -> None:
        shared = seen.module.startswith(("executorch.exir.", "torch.", "torchao.")) and not seen.in_delegate
        found["edge" if shared else name, seen.name] = None

    # A quantized lowering runs the quantizer's passes too.
    precision = next((name for name in backend.precisions if backend.precision(name).quantized), backend.precisions[0])
    model = case("probe", F.hardtanh, X(3, 4)).model(0)
    observe_passes(backend, model.module, model.inputs, None, precision, note)
    return list(found)
