"""ExecuTorch's QNN delegate, executed on Qualcomm's HTP emulator."""

import re
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import torch
from torch.export import ExportedProgram

from edge_cts.backends.base import Allowance, ExportSetting, Inexpressible, Platform, TargetNeeds
from edge_cts.backends.executorch_backend import ExecuTorchBackend
from edge_cts.backends.inspection.inspector import Inspector
from edge_cts.backends.provenance import delegates_in
from edge_cts.backends.pte_delegates import Delegate, DelegateReader
from edge_cts.backends.pte_files import FORWARD
from edge_cts.backends.qnn_builders import QnnBuilders
from edge_cts.backends.qnn_delegates import QnnDelegates
from edge_cts.backends.qnn_devices import needs_on
from edge_cts.backends.qnn_partitioning import QnnPartitioning
from edge_cts.backends.qnn_passes import QnnPasses
from edge_cts.backends.qnn_remedies import QnnRemedies
from edge_cts.backends.qnn_sdk import load_sdk
from edge_cts.backends.recipe import Call

_QUANT_DTYPES = {"int8": "use_8a8w", "16a8w": "use_16a8w", "16a4w": "use_16a4w"}


class HtpBackend(ExecuTorchBackend):
    """All but the lowering itself. Qualcomm's modules are imported late: each import must follow `load_sdk`."""

    precisions = ("fp16", *_QUANT_DTYPES)
    default_options = MappingProxyType({"soc": "SM8650"})
    allowances = frozenset({Allowance.FLUSH_SUBNORMALS, Allowance.FP16_FLOATS})
    packages = (*ExecuTorchBackend.packages, "onnxruntime-qnn")
    slow_to_lower = True
    cacheable = True
    emulated = True
    emulation_note = "QNN's real compiler, run on Qualcomm's x86 HTP emulator and not on a device."
    fp16_dtype = torch.float32  # the HTP takes a float32 model and runs it in fp16

    def prepare(self) -> None:
        load_sdk()
        import executorch.backends.qualcomm.utils.utils  # noqa: F401

        self._soc()
        # With QNN loaded, oneDNN's convolution dumps core on some AMD machines.
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]

    def quantizer(self, precision: str) -> Any:
        from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype

        quantizer = QnnQuantizer(soc_model=self._soc())
        quantizer.set_default_quant_config(getattr(QuantDtype, _QUANT_DTYPES[precision]), is_conv_per_channel=True)
        return quantizer

    def compile_specs(self, precision: str) -> Any:
        from executorch.backends.qualcomm.utils import utils

        options = utils.generate_htp_compiler_spec(use_fp16=precision == "fp16")
        return utils.generate_qnn_executorch_compiler_spec(soc_model=self._soc(), backend_options=options)

    def check_partitioner(self, spec: Any, precision: str) -> None:
        super().check_partitioner(spec, precision)
        specs = {each.key: each.value for each in spec.compile_specs}
        compiled = QnnDelegates().contents(Delegate(spec.backend_id, b"", specs))
        if (soc := compiled.options["soc"]) != self.options["soc"]:
            raise Inexpressible(f"the recipe compiles for {soc}; give --backend-option soc={soc}")
        if bool(compiled.quantized_as) != self.precision_row(precision).quantized:
            raise Inexpressible(
                f"the recipe compiles with use_fp16={not compiled.quantized_as}, which is not {precision}"
            )
        if self.recipe.export_recipe and ExportSetting.BUFFERS_OUTSIDE in self.export_settings:
            raise Inexpressible(f"give {ExportSetting.BUFFERS_OUTSIDE} to the ExportRecipe, and not as a setting")

    def lowering_counts(self, log: str) -> dict[str, float]:
        """What one call reads from and writes to DDR, by the compiler's own plan, summed over the delegates."""
        summaries = re.findall(r"^write_total_bytes=(\d+)\nread_total_bytes=(\d+)$", log, re.MULTILINE)
        return {"ddr_bytes": sum(int(written) + int(read) for written, read in summaries)} if summaries else {}

    def delegate_reader(self) -> DelegateReader:
        return QnnDelegates()

    def target_needs(self, platform: Platform) -> TargetNeeds | None:
        from executorch.backends.qualcomm.utils.utils import get_soc_to_htp_arch_map

        return needs_on(platform, self.options["soc"], get_soc_to_htp_arch_map(), load_sdk())

    def _soc(self) -> Any:
        from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset

        known = [chip.name for chip in QcomChipset if not chip.name.startswith("UNKNOWN")]
        if self.options["soc"] not in known:
            raise ValueError(f"unknown soc {self.options['soc']!r}; choose from {', '.join(known)}")
        return QcomChipset[self.options["soc"]]


class QnnBackend(HtpBackend):
    # Its own flow turns the verifier off. A buffer that the delegate owns cannot be given an initial value.
    catalogue_settings = frozenset({ExportSetting.INITIALIZED_BUFFERS, ExportSetting.BUFFERS_OUTSIDE})
    delegate_ids = ("QnnBackend",)

    def to_edge(self, program: ExportedProgram, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Any:
        return self.methods_to_edge({FORWARD: program}, {FORWARD: inputs}, {FORWARD: dynamic_shapes}, precision)

    def methods_to_edge(
        self, programs: dict[str, ExportedProgram], inputs: dict[str, Call], shapes: dict[str, Any], precision: str
    ) -> Any:
        from executorch.backends.qualcomm.utils import utils

        modules = {name: program.module(check_guards=False) for name, program in programs.items()}
        outside = ExportSetting.BUFFERS_OUTSIDE in self.export_settings
        return utils.to_edge_transform_and_lower_to_qnn(
            modules, inputs, self.compile_specs(precision), dynamic_shapes=shapes, skip_mutable_buffer=outside
        )

    def undefined_state(self, edge: ExportedProgram) -> Sequence[str]:
        """The delegate allocates the buffers that it updates, and does not clear them."""
        delegates = (each.original_module for each in delegates_in(edge.graph_module))
        return [name for each in delegates for name in each.graph_signature.buffers_to_mutate.values()]

    def inspector(self) -> Inspector:
        return Inspector(QnnPasses(), QnnBuilders(), QnnPartitioning(), QnnRemedies())
