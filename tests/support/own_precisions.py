"""Adapters with precisions that the suite's table lacks."""

from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

from edge_cts.backends.base import Precision
from edge_cts.backends.portable import PortableBackend
from edge_cts.backends.xnnpack import XnnpackBackend


class Bfloat16(PortableBackend):
    own_precisions = (Precision("brain16", "bfloat16"),)
    precisions = ("brain16",)


class Bfloat16OffByATenth(Bfloat16):
    def load(self, program):
        run = super().load(program)
        return lambda *inputs: [output * 1.1 for output in run(*inputs)]


class FiveBits(XnnpackBackend):
    own_precisions = (
        Precision("8a5w", activation_bits=8, weight_bits=5),
        Precision("boasting", activation_bits=8, weight_bits=8),
    )
    precisions = ("8a5w", "boasting")

    def quantizer(self, precision):
        config = get_symmetric_quantization_config(is_per_channel=True, weight_qmin=-15, weight_qmax=15)
        return XNNPACKQuantizer().set_global(config)
