"""ExecuTorch's OpenVINO delegate, on OpenVINO's own kernels for the CPU."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any
from unittest.mock import patch

from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.fx import GraphModule

from edge_cts.backends.base import Limit, Platform, TargetNeeds
from edge_cts.backends.executorch_backend import ExecuTorchBackend
from edge_cts.backends.openvino_runtime import INFERENCE_PRECISIONS, limit_threads, load_openvino, needs_on
from edge_cts.backends.registry import use_installed


class OpenvinoBackend(ExecuTorchBackend):
    """Intel's modules are imported late: each import must follow `load_openvino`."""

    precisions = ("fp32", "int8")
    default_options = MappingProxyType({"inference_precision": "f32"})
    # Beyond these it raises nothing: outputs keep their largest shape, and every tensor is read as contiguous.
    limits = frozenset({Limit.STATIC_SHAPES, Limit.CONTIGUOUS})
    packages = (*ExecuTorchBackend.packages, "openvino", "nncf")
    delegate_ids = ("OpenvinoBackend",)
    slow_to_lower = True
    cacheable = True

    def prepare(self) -> None:
        if (asked := self.options["inference_precision"]) not in INFERENCE_PRECISIONS:
            raise ValueError(f"unknown inference_precision {asked!r}; choose from {', '.join(INFERENCE_PRECISIONS)}")
        use_installed("openvino")
        self._libraries = load_openvino(asked)
        import executorch.backends.openvino  # noqa: F401

    def partitioners(self, precision: str) -> Sequence[Any]:
        from executorch.backends.openvino import OpenvinoPartitioner

        return [OpenvinoPartitioner([CompileSpec("device", b"CPU")])]

    def quantizer(self, precision: str) -> Any:
        from executorch.backends.openvino import OpenVINOQuantizer

        return OpenVINOQuantizer()

    def convert_quantization(self, prepared: GraphModule, precision: str) -> GraphModule:
        """OpenVINO knows a dequantize only by the quantize before it, so weights keep theirs."""
        from torchao.quantization.pt2e import qat_utils, quantize_pt2e

        # If a batch norm is left, torchao spends half a minute looking for what only training would have put in.
        with patch.object(qat_utils, "_fold_conv_bn_qat_helper", lambda graph, *_, **__: graph, create=True):
            quantized: GraphModule = quantize_pt2e.convert_pt2e(prepared, fold_quantize=False)
        return quantized

    def set_threads(self, count: int) -> None:
        super().set_threads(count)
        limit_threads(self._libraries, count)

    def target_needs(self, platform: Platform) -> TargetNeeds | None:
        return needs_on(platform, self._libraries)
