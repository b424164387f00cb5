"""Which integer kernels XNNPACK has."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from edge_cts.reference.emitted.graph import AnyEncoding, Array, ChannelEncoding, ElementType, Encoding, Op, Tensor
from edge_cts.reference.lowerings.integers import Format, Grid, IntegerOps, scales_of
from edge_cts.reference.xnnpack.datatypes import DataType

_BLOCK = 32  # a block of weights has a multiple of it
# The least ratio of the operands' scales to the result's that each kernel can multiply by, and the most of all.
_LEAST_RATIO = {"Add": 2.0**-10, "Subtract": 2.0**-10, "Multiply": 2.0**-16, "GlobalAvgPooling2d": 2.0**-8}
_LEAST_OF_LAYERS, _MOST_RATIO = 2.0**-32, 255.0


class XnnpackIntegers(IntegerOps):
    quantized_types = MappingProxyType({"int8": DataType.qint8, "uint8": DataType.quint8})
    rearrangements = frozenset({"StaticReshape", "StaticTranspose"})
    moves = rearrangements | {"StaticSlice", "StaticConstantPad", "MaxPooling2d", *(f"Concatenate{n}" for n in "2345")}
    kernels = frozenset(_LEAST_RATIO)
    layers = MappingProxyType({"FullyConnected": 0, "Conv2d": 0, "ConvTranspose2d": 0, "DepthwiseConv2d": 3})
    dynamic_type = DataType.qdint8

    def _convert(self, x: Tensor, dtype: ElementType, encoding: AnyEncoding | None) -> Tensor:
        return self.add("Convert", [x], dtype, x.shape, encoding)

    def _weights(self, op: Op, x: Tensor, integers: Array, encoding: Any, grid: Grid) -> Tensor | None:
        """They are symmetric, with scales by channel. Only a dynamic linear layer takes four bits, and blocks."""
        axis, dynamic = self.layers[op.type], x.dtype is DataType.qdint8
        if isinstance(encoding, Encoding):
            channels = integers.shape[axis]
            encoding = ChannelEncoding((encoding.scale,) * channels, (encoding.offset,) * channels, axis)
        four_bits = dynamic and op.type == "FullyConnected" and -8 <= grid.low <= grid.high <= 7
        if any(encoding.offsets) or self.type_for(grid.low, grid.high) is not DataType.qint8:
            return None
        if x.dtype is DataType.quint8 or (dynamic and op.type == "DepthwiseConv2d"):
            return None
        if encoding.block and (not four_bits or encoding.block % _BLOCK or integers.shape[1] % encoding.block):
            return None
        packs = four_bits and integers.shape[1] % 2 == 0
        dtype = DataType.qbint4 if encoding.block else DataType.qcint4 if packs else DataType.qcint8
        return self.constant(integers, Tensor("weights", dtype, integers.shape, encoding))

    def _bias(self, integers: Array, scales: Array) -> Tensor:
        encoding = ChannelEncoding(tuple(scales.tolist()), (0,) * len(scales), 0)
        return self.constant(integers, Tensor("bias", DataType.qcint32, integers.shape, encoding))

    def _takes(self, op: Op, inputs: Sequence[Tensor], wanted: Format) -> bool:
        operands, is_layer = list(map(scales_of, inputs[:2])), op.type in self.layers
        scales = operands[0] * operands[1] if is_layer or op.type == "Multiply" else np.concatenate(operands)
        ratios = scales / wanted[1].scale
        alike = all(x.dtype is wanted[0] for x in inputs[: 1 if is_layer else 2])
        return alike and _LEAST_RATIO.get(op.type, _LEAST_OF_LAYERS) <= ratios.min() and ratios.max() <= _MOST_RATIO
