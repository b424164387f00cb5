"""ExecuTorch's XNNPACK delegate."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.gemm_configs import AddmmConfig, LinearConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from torch.fx import GraphModule

from edge_cts.backends.base import Allowance, Platform, TargetNeeds
from edge_cts.backends.executorch_backend import ExecuTorchBackend
from edge_cts.backends.four_bits import quantize_in_groups
from edge_cts.backends.four_bits_speedups import give_affine_operators_their_shapes
from edge_cts.backends.inspection.inspector import Inspector
from edge_cts.backends.partition_speedups import partition_without_rescanning
from edge_cts.backends.pte_delegates import DelegateReader
from edge_cts.backends.retrace_speedups import spare_passes_their_retracing
from edge_cts.backends.torch_speedups import BACKEND_PATCHES
from edge_cts.backends.xnnpack_builders import XnnpackBuilders
from edge_cts.backends.xnnpack_delegates import XnnpackDelegates
from edge_cts.backends.xnnpack_partitioning import XnnpackPartitioning
from edge_cts.backends.xnnpack_passes import XnnpackPasses
from edge_cts.backends.xnnpack_patterns import build_patterns_on_demand
from edge_cts.backends.xnnpack_remedies import XnnpackRemedies
from edge_cts.backends.xnnpack_speedups import (
    remember_quantizer_patterns,
    remember_type_hints,
    spare_partitioner_the_source_lines,
)

BACKEND_PATCHES.extend([remember_quantizer_patterns, spare_partitioner_the_source_lines])
BACKEND_PATCHES.extend([give_affine_operators_their_shapes, build_patterns_on_demand])
BACKEND_PATCHES.extend([spare_passes_their_retracing, partition_without_rescanning, remember_type_hints])

_FOUR_BITS = "8da4w"  # It is torchao's recipe, and takes neither XNNPACK's quantizer nor calibration.


class XnnpackBackend(ExecuTorchBackend):
    precisions = ("fp32", "fp16", "bf16", "int8", "int8-dynamic", "8da4w")
    allowances = frozenset({Allowance.FP16_ACCUMULATION, Allowance.FLUSH_SUBNORMALS})
    delegate_ids: ClassVar[Sequence[str]] = ("XnnpackBackend",)
    packs = True
    cacheable = True

    def partitioners(self, precision: str) -> Sequence[Any]:
        if precision != "bf16":
            return [XnnpackPartitioner()]
        # The flag is meant for linear layers. Given to all, it claims convolutions and others that then do not load.
        configs = [partial(each, enable_bf16=each in (LinearConfig, AddmmConfig)) for each in ALL_PARTITIONER_CONFIGS]
        return [XnnpackPartitioner(configs)]

    def quantizer(self, precision: str) -> Any:
        config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=precision == "int8-dynamic")
        return XNNPACKQuantizer().set_global(config)

    def prepare_quantization(self, module: GraphModule, precision: str) -> GraphModule:
        return module if precision == _FOUR_BITS else super().prepare_quantization(module, precision)

    def calibrate_quantization(self, prepared: GraphModule, inputs: tuple[Any, ...], precision: str) -> None:
        if precision != _FOUR_BITS:
            super().calibrate_quantization(prepared, inputs, precision)

    def convert_quantization(self, prepared: GraphModule, precision: str) -> GraphModule:
        if precision == _FOUR_BITS:
            return quantize_in_groups(prepared)
        return super().convert_quantization(prepared, precision)

    def fuses_quantization(self, precision: str) -> bool:
        return precision == _FOUR_BITS

    def delegate_reader(self) -> DelegateReader:
        return XnnpackDelegates()

    def inspector(self) -> Inspector:
        return Inspector(XnnpackPasses(), XnnpackBuilders(), XnnpackPartitioning(), XnnpackRemedies())

    def target_needs(self, platform: Platform) -> TargetNeeds | None:
        return TargetNeeds(libraries=["executorch_backend_xnnpack"])
