"""ExecuTorch's Arm backend as far as TOSA, executed on Arm's reference model."""

from collections.abc import Sequence
from typing import Any

from edge_cts.backends.inspection.inspector import Inspector
from edge_cts.backends.registry import use_installed
from edge_cts.backends.simulator import Delegate, NamedData, SimulatedBackend, Simulator
from edge_cts.backends.tosa_passes import TosaPasses

_SPECS = {"fp32": "TOSA-1.0+FP", "int8": "TOSA-1.0+INT"}


class TosaBackend(SimulatedBackend):
    """Arm's modules are imported late: each import must follow `use_installed`."""

    precisions = tuple(_SPECS)
    packages = (*SimulatedBackend.packages, "tosa-tools")
    delegate_ids = ("TOSABackend",)
    emulation_note = "Arm's real lowering to TOSA, run on Arm's reference model and not on an NPU or a GPU."
    slow_to_lower = True
    cacheable = True

    def prepare(self) -> None:
        use_installed("tosa")
        super().prepare()
        import executorch.backends.arm.quantizer
        import executorch.backends.arm.tosa.partitioner  # noqa: F401

        import edge_cts.backends.tosa_model  # noqa: F401

    def partitioners(self, precision: str) -> Sequence[Any]:
        from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

        return [TOSAPartitioner(_compile_spec(precision))]

    def quantizer(self, precision: str) -> Any:
        from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config

        return TOSAQuantizer(_compile_spec(precision)).set_global(get_symmetric_quantization_config())

    def simulator(self, delegate: Delegate, named_data: NamedData) -> Simulator:
        from edge_cts.backends.tosa_model import ReferenceModel

        return ReferenceModel(delegate.blob)

    def inspector(self) -> Inspector:
        return Inspector(passes=TosaPasses())


def _compile_spec(precision: str) -> Any:
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

    return TosaCompileSpec(_SPECS[precision])
