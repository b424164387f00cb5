"""Which integer kernels QNN has."""

from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import AnyEncoding, Array, ChannelEncoding, ElementType, Encoding, Op, Tensor
from edge_cts.reference.lowerings.integers import Format, Grid, IntegerOps
from edge_cts.reference.qnn.datatypes import DataType

_ELEMENTWISE = "Abs Add Cos Divide Exp Log Maximum Minimum Multiply Neg Rsqrt Sin SquareRoot Subtract"
_OTHER_KERNELS = "Elu Gelu HardSwish MatMul PoolAvg2d Prelu ReduceMean ReduceSum ResizeBilinear Sigmoid Softmax Tanh"
_OTHER_MOVES = (
    "Concat DepthToSpace Pad PoolMax2d ReduceMax ReduceMin ResizeNearestNeighbor SpaceToDepth StridedSlice Tile"
)
_BY_INDICES = ("Gather", "GatherElements")


class QnnIntegers(IntegerOps):
    quantized_types = MappingProxyType(
        {
            **{"uint8": DataType.UFIXED_POINT_8, "int8": DataType.SFIXED_POINT_8},
            **{"uint16": DataType.UFIXED_POINT_16, "int16": DataType.SFIXED_POINT_16},
        }
    )
    rearrangements = frozenset({"Reshape", "Transpose"})
    moves = rearrangements | set(_OTHER_MOVES.split())
    kernels = frozenset({*(f"ElementWise{name}" for name in _ELEMENTWISE.split()), *_OTHER_KERNELS.split()})
    layers = MappingProxyType({"FullyConnected": 0, "Conv2d": -1, "DepthWiseConv2d": -1, "TransposeConv2d": -1})

    def accepts(self, op: Op) -> bool:
        """Whether the library has this op for these types, shapes and encodings. Only the library itself can say."""
        return True

    def quantize(self, x: Tensor, wanted: Format) -> Tensor:
        """A constant is quantized here, and not in float16 on the HTP. Indices stay as they are."""
        if x.data is not None:
            return self.constant(_integers(x.data, wanted), Tensor(x.name, wanted[0], x.shape, wanted[1]))
        try:
            if (op := self.producers.get(x)) and op.type in _BY_INDICES:
                return self._again(op, [self.quantize(op.inputs[0], wanted), op.inputs[1]])
            return super().quantize(x, wanted)
        except Refused:  # The library does not move or clamp this type.
            return self.convert(x, *wanted)

    def as_output(self, x: Tensor) -> Tensor:
        """The HTP moves floats as float16, so integers are moved first and dequantized last."""
        moved = x.data is None and not self._source(x) and self._stored(x, ())
        return self._convert(moved, x.dtype, None) if moved else x

    def _stored(self, x: Tensor, grids: Sequence[Grid]) -> Tensor | None:
        """Zero is on every grid, so a layer or a pool that is padded with it stays in integers."""
        op = self.producers.get(x)
        if op and op.type == "Pad" and not op.params.get("pad_constant_value"):
            inner = self._stored(op.inputs[0], grids)
            return inner and self._again(op, [inner])
        return super()._stored(x, grids)

    def _again(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        """Quantized padding is given as the stored integer."""
        if "pad_constant_value" in op.params and isinstance(encoding := inputs[0].encoding, Encoding):
            stored = _integers(np.array(op.params["pad_constant_value"]), (inputs[0].dtype, encoding))
            op = replace(op, params={**op.params, "pad_constant_value": int(stored)})
        return super()._again(op, inputs)

    def _convert(self, x: Tensor, dtype: ElementType, encoding: AnyEncoding | None) -> Tensor:
        """From one encoding to another, it does not pass through float16."""
        if encoding and (source := self._source(x)):
            return self.add("Convert", [source], dtype, x.shape, encoding)
        return self.add("Quantize" if encoding else "Dequantize", [x], dtype, x.shape, encoding)

    def _weights(self, op: Op, x: Tensor, integers: Array, encoding: Any, grid: Grid) -> Tensor | None:
        """With one scale or one for each channel. Four bits are for 16-bit inputs."""
        by_channel, dtype = isinstance(encoding, ChannelEncoding), self.type_for(grid.low, grid.high)
        if dtype is None or (by_channel and encoding.block):
            return None
        if -8 <= grid.low < 0 <= grid.high <= 7 and x.dtype is DataType.UFIXED_POINT_16:
            dtype = DataType.SFIXED_POINT_4
        return self.constant(integers, Tensor("weights", dtype, integers.shape, encoding))

    def _bias(self, integers: Array, scales: Array) -> Tensor:
        each = ChannelEncoding(tuple(scales.tolist()), (0,) * len(scales), 0)
        encoding = each if len(scales) > 1 else Encoding(scales.item(), 0)
        return self.constant(integers, Tensor("bias", DataType.SFIXED_POINT_32, integers.shape, encoding))

    def _takes(self, op: Op, inputs: Sequence[Tensor], wanted: Format) -> bool:
        """The library validates some grouped kernels that it then does not compile, or computes wrongly."""
        multiplies = op.type == "DepthWiseConv2d" and inputs[0].shape[-1] != op.outputs[0].shape[-1]
        if multiplies or (op.type == "TransposeConv2d" and op.params["group"] > 1):
            return False
        output = replace(op.outputs[0], dtype=wanted[0], encoding=wanted[1])
        return self.accepts(replace(op, inputs=tuple(inputs), outputs=(output,)))


def _integers(real: Array, wanted: Format) -> Array:
    limits, encoding = np.iinfo(wanted[0].storage), wanted[1]
    steps = np.rint(np.nan_to_num(real.astype(np.float32) * np.float32(1 / encoding.scale)))
    return np.asarray(np.clip(steps - encoding.offset, limits.min, limits.max))
