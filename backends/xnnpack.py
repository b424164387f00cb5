"""ExecuTorch's XNNPACK delegate."""

from collections.abc import Sequence
from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)

from edge_cts.backends.base import Allowance, Platform, TargetNeeds
from edge_cts.backends.executorch_backend import ExecuTorchBackend
from edge_cts.backends.inspection.inspector import Inspector
from edge_cts.backends.torch_speedups import BACKEND_PATCHES
from edge_cts.backends.xnnpack_builders import XnnpackBuilders
from edge_cts.backends.xnnpack_partitioning import XnnpackPartitioning
from edge_cts.backends.xnnpack_passes import XnnpackPasses
from edge_cts.backends.xnnpack_speedups import remember_quantizer_patterns, spare_partitioner_the_source_lines

BACKEND_PATCHES.extend([remember_quantizer_patterns, spare_partitioner_the_source_lines])


class XnnpackBackend(ExecuTorchBackend):
    precisions = ("fp32", "fp16", "int8", "int8-dynamic")
    allowances = frozenset({Allowance.FP16_ACCUMULATION, Allowance.FLUSH_SUBNORMALS})
    packs = True
    cacheable = True

    def partitioners(self, precision: str) -> Sequence[Any]:
        return [XnnpackPartitioner()]

    def quantizer(self, precision: str) -> Any:
        config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=precision == "int8-dynamic")
        return XNNPACKQuantizer().set_global(config)

    def inspector(self) -> Inspector:
        return Inspector(XnnpackPasses(), XnnpackBuilders(), XnnpackPartitioning())

    def target_needs(self, platform: Platform) -> TargetNeeds | None:
        return TargetNeeds(libraries=["executorch_backend_xnnpack"])
