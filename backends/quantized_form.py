"""Which precision a quantize/dequantize graph has, so that no record names another."""

import math
from dataclasses import dataclass

from torch.fx import GraphModule, Node

from edge_cts.reference.judging.quantized import is_dynamic, levels_of
from edge_cts.reference.judging.quantizer import is_constant
from edge_cts.reference.precision import PRECISIONS, Precision
from edge_cts.reference.programs.queries import is_dequantize

_DYNAMIC = frozenset({"int8-dynamic", "8da4w"})  # of the suite's table; an adapter's own row may be either
_BIAS_BITS = 17  # or more


@dataclass(frozen=True)
class QuantizedForm:
    """A mixture is named by its widest activations and its narrowest weights. None if it has no such tensor."""

    activation_bits: int | None
    weight_bits: int | None
    dynamic: frozenset[bool]  # of each activation

    @classmethod
    def of(cls, graph: GraphModule) -> "QuantizedForm":
        nodes = [node for node in graph.graph.nodes if is_dequantize(node) and _bits(node) < _BIAS_BITS]
        activations = [node for node in nodes if not is_constant(node)]
        weights = set(nodes) - set(activations)
        widest, narrowest = max(map(_bits, activations), default=None), min(map(_bits, weights), default=None)
        return cls(widest, narrowest, frozenset(map(is_dynamic, activations)))

    def fits(self, precision: Precision) -> bool:
        """A graph with nothing quantized fits any, and is then declined."""
        if self.activation_bits is None:
            return self.weight_bits is None or (None, self.weight_bits) == (
                precision.activation_bits,
                precision.weight_bits,
            )
        scales_fit = precision.name not in PRECISIONS or (precision.name in _DYNAMIC) in self.dynamic
        weights_fit = self.weight_bits in (None, precision.weight_bits)
        return scales_fit and weights_fit and self.activation_bits == precision.activation_bits

    def __str__(self) -> str:
        scales = " and ".join("dynamic" if each else "static" for each in sorted(self.dynamic))
        activations = f"{scales} {self.activation_bits}-bit" if self.activation_bits else "float"
        return f"{activations} activations" + (f" and {self.weight_bits}-bit weights" if self.weight_bits else "")


def _bits(node: Node) -> int:
    return math.ceil(math.log2(levels_of(node)))
