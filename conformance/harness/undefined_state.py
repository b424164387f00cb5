"""Memory that nobody has cleared is often zeros, so running a program cannot show that it is safe to leave it so."""

from collections.abc import Sequence

import numpy as np
import torch

from edge_cts.conformance.case import Model, copy_of
from edge_cts.conformance.harness.preparation import call_module
from edge_cts.reference.judging.faults import Fault, FaultKind
from edge_cts.reference.programs.running import cloned

_LEFTOVER = torch.finfo(torch.float16).max  # it gets through a weak mask, and not through a sound one


def undefined_reads(model: Model, names: Sequence[str]) -> Fault | None:
    """The fault, if the outputs depend on how one of these buffers starts. Eager PyTorch tells."""
    held = [name for name, _ in model.module.named_buffers() if name in names]
    if not held:
        return None
    clean = _outputs(model, ())
    try:
        pairs = zip(_outputs(model, held), clean, strict=True)
        unmoved = all(a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=0, equal_nan=True) for a, b in pairs)
    except (IndexError, RuntimeError):  # a position that leads outside its cache
        unmoved = False
    message = f"the outputs depend on the initial value of {', '.join(held)}, which is undefined"
    return None if unmoved else Fault(FaultKind.VALUES, message)


def _outputs(model: Model, spoilt: Sequence[str]) -> list[np.ndarray]:
    module = copy_of(model.module)
    for buffer in map(module.get_buffer, spoilt):
        if buffer.is_floating_point():
            buffer.fill_(_LEFTOVER)
        else:
            buffer.copy_(~buffer if buffer.dtype == torch.bool else buffer + 1)
    torch.manual_seed(0)
    return [value.array for inputs in cloned(model.inputs) for value in call_module(module, inputs)]
