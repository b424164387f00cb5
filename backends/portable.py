"""ExecuTorch with no delegate: the kernels that run whatever a delegate leaves."""

from collections.abc import Sequence
from typing import Any

from edge_cts.backends.base import Allowance
from edge_cts.backends.executorch_backend import ExecuTorchBackend
from edge_cts.backends.retrace_speedups import spare_passes_their_retracing
from edge_cts.backends.torch_speedups import BACKEND_PATCHES

BACKEND_PATCHES.append(spare_passes_their_retracing)


class PortableBackend(ExecuTorchBackend):
    precisions = ("fp32", "fp16", "bf16")
    allowances = frozenset({Allowance.FP16_ACCUMULATION})  # its matrix kernels sum in the tensors' own type
    fallback = None
    delegates = False
    no_kernel_message = r"Missing operator|Missing out variants|Unhandled dtype \w+ for"
    packs = True
    cacheable = True

    def partitioners(self, precision: str) -> Sequence[Any]:
        return []
