"""Quantized lowerings, as one rule for all operators.

The rule
    A quantized graph is lowered as it is written: in float, between dequantize and quantize. Then each quantize moves
    up. It passes through whatever only moves or clamps values, with which it commutes. It cancels against a dequantize
    of the same encoding. And an op whose operands all come from integers becomes the library's integer kernel.
    A layer whose input is quantized as it comes takes the library's dynamic kernel, and gives floats.

When it applies
    Always. Where the library has no such kernel, or not for these scales, the op stays in float, which is right too.

What it preserves
    Every result, up to the rounding of a bias to the scale of its sum. A dynamic scale is chosen for each row or image,
    also where the graph has one for the whole tensor.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import (
    AnyEncoding,
    Array,
    ChannelEncoding,
    DynamicEncoding,
    ElementType,
    Encoding,
    Op,
    Shape,
    Tensor,
)
from edge_cts.reference.lowerings.op_set import OpSet

Format = tuple[ElementType, Encoding]


@dataclass(frozen=True, eq=False)
class Grid:
    """The values that a dequantized constant may have. Rules rearrange floats, and this finds the integers again."""

    scales: Array  # one, one for each channel, or one for each block
    zero_points: Array
    low: int
    high: int
    block: int | None = None

    def stored(self, real: Array, axis: int | None) -> tuple[Array, Encoding | ChannelEncoding] | None:
        """None if the values are not on it. `axis` has the channels, which may repeat the grid's."""
        encoding: Encoding | ChannelEncoding
        scales, zeros = self.scales, self.zero_points
        if scales.size == 1:
            encoding = Encoding(scales.item(), -zeros.item())
        elif axis is None or (self.block and (axis or scales.size * self.block != real.size)):
            return None
        elif self.block:
            encoding = ChannelEncoding(tuple(scales.tolist()), tuple((-zeros).tolist()), axis, self.block)
            scales, zeros = (each.repeat(self.block).reshape(real.shape) for each in (scales, zeros))
        else:
            scales, zeros = (np.resize(each, real.shape[axis]) for each in (scales, zeros))
            encoding = ChannelEncoding(tuple(scales.tolist()), tuple((-zeros).tolist()), axis)
            scales, zeros = (each.reshape(-1, *[1] * (real.ndim - axis - 1)) for each in (scales, zeros))
        if not np.all(self.scales >= np.finfo(np.float32).tiny):
            return None
        steps = np.rint(real / scales)
        integers = np.clip(steps + zeros.astype(np.float32), self.low, self.high)
        exact = np.allclose((integers - zeros) * scales, real, rtol=2 * float(np.finfo(real.dtype).eps), atol=0)
        return (integers, encoding) if exact else None


class IntegerOps(OpSet):
    """An op set with quantized types."""

    quantized_types: ClassVar[Mapping[str, ElementType]]  # by the name of the integers that they are stored as
    rearrangements: ClassVar[frozenset[str]]  # op types that only reshape or transpose
    moves: ClassVar[frozenset[str]]  # those and the others that only copy or select elements, quantized ones too
    kernels: ClassVar[frozenset[str]]  # the others, without weights, that it has for quantized operands
    layers: ClassVar[Mapping[str, int]]  # op types with weights, and the axis of those that has the output channels
    dynamic_type: ClassVar[ElementType | None] = None

    def __init__(self) -> None:
        super().__init__()
        self.grids: Sequence[Grid] = ()  # of the node in hand's constants
        self._grids: dict[Tensor, Sequence[Grid]] = {}  # by an op's output
        self._converted: dict[tuple[Tensor, ElementType, AnyEncoding | None], Tensor] = {}

    @abstractmethod
    def _convert(self, x: Tensor, dtype: ElementType, encoding: AnyEncoding | None) -> Tensor:
        """The op that quantizes, or that dequantizes if there is no encoding."""

    @abstractmethod
    def _weights(self, op: Op, x: Tensor, integers: Array, encoding: Any, grid: Grid) -> Tensor | None:
        """A layer's weights for the quantized input `x`, or None if it has no kernel for them."""

    @abstractmethod
    def _bias(self, integers: Array, scales: Array) -> Tensor: ...

    def _takes(self, op: Op, inputs: Sequence[Tensor], wanted: Format) -> bool:
        """Whether the op's integer kernel works with these types and scales."""
        return True

    def add(
        self,
        op_type: str,
        inputs: Sequence[Tensor],
        dtype: ElementType,
        shape: Shape,
        encoding: AnyEncoding | None = None,
        **params: Any,
    ) -> Tensor:
        result = super().add(op_type, inputs, dtype, shape, encoding, **params)
        self._grids[result] = self.grids
        real = op_type in self.layers and not inputs[0].encoding and self._before_dynamic(inputs[0])
        return self._dynamic_layer(self.producers[result], real) if real else result

    def convert(self, x: Tensor, dtype: ElementType, encoding: AnyEncoding | None = None) -> Tensor:
        def once(stored: Tensor) -> Tensor:
            if (key := (stored, dtype, encoding)) not in self._converted:
                self._converted[key] = self._convert(*key)
            return self._converted[key]

        return self.in_any_order(once, x)

    def quantize(self, x: Tensor, wanted: Format) -> Tensor:
        op, source = self.producers.get(x), self._source(x)
        if source and (source.dtype, source.encoding) == wanted:
            return source
        if x in self._clamped:
            inner, low, high = self._clamped[x]
            (least, most), stored = range_of(wanted), self.quantize(inner, wanted)
            low, high = (min(max(bound, least), most) for bound in (low, high))
            return stored if (low, high) == (least, most) else self.confine(stored, low, high)
        if op and op.type in self.moves:
            return self._again(op, [self.quantize(each, wanted) for each in op.inputs])
        if op and (inputs := self._integer_operands(op)) and self._takes(op, inputs, wanted):
            return self.add(op.type, inputs, wanted[0], x.shape, wanted[1], **op.params)
        return self.convert(x, *wanted)

    def unfused(self, ops: Sequence[Op]) -> list[Tensor]:
        """The dynamically quantized tensors that something other than a layer reads, which no library can."""
        read = (x for op in ops if op.type not in self.layers for x in op.inputs)
        return [x for x in read if isinstance(x.encoding, DynamicEncoding)]

    def _source(self, x: Tensor) -> Tensor | None:
        """The quantized tensor that this one is dequantized from."""
        op = self.producers.get(x)
        return op.inputs[0] if op and self._converted.get((op.inputs[0], x.dtype, None)) is x else None

    def _again(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        """An op that moves elements, on others."""
        (output,) = op.outputs
        if output in self._transposed:
            return self.transpose(inputs[0], self._transposed[output][1])
        return self.add(op.type, inputs, inputs[0].dtype, output.shape, inputs[0].encoding, **op.params)

    def _stored(self, x: Tensor, grids: Sequence[Grid]) -> Tensor | None:
        """The quantized tensor that has these very values."""
        if x.data is not None:
            for grid in grids:
                if (found := grid.stored(x.data, None)) and (dtype := self.type_for(grid.low, grid.high)):
                    return self.constant(found[0], Tensor(x.name, dtype, x.shape, found[1]))
            return None
        if source := self._source(x):
            return source if isinstance(source.encoding, Encoding) else None
        op = self.producers.get(x)
        if op and op.type in self.rearrangements and (inner := self._stored(op.inputs[0], grids)):
            return self._again(op, [inner])
        return None

    def _integer_operands(self, op: Op) -> list[Tensor] | None:
        grids = self._grids[op.outputs[0]]
        if op.type in self.kernels:
            operands = [self._stored(each, grids) for each in op.inputs]
            return list(filter(None, operands)) if all(operands) else None
        x = self._stored(op.inputs[0], grids) if op.type in self.layers else None
        if not x or not (weights := self._stored_weights(op, x)):
            return None
        if len(op.inputs) == 2:
            return [x, weights]
        scales, bias = scales_of(x) * scales_of(weights), op.inputs[2].data
        if bias is None or scales.size not in (1, bias.size):
            return None
        integers = np.rint(bias / scales)
        # Half the range is left for the sum.
        return [x, weights, self._bias(integers.astype(np.int32), scales)] if np.all(abs(integers) < 2**30) else None

    def _stored_weights(self, op: Op, x: Tensor) -> Tensor | None:
        real = op.inputs[1].data
        for grid in self._grids[op.outputs[0]]:
            if real is not None and (found := grid.stored(real, self.layers[op.type] % real.ndim)):
                return self._weights(op, x, *found, grid)
        return None

    def _before_dynamic(self, x: Tensor) -> Tensor | None:
        """The floats from which this was dynamically quantized, moved as it has been since."""
        op, source = self.producers.get(x), self._source(x)
        if source:
            return self.producers[source].inputs[0] if isinstance(source.encoding, DynamicEncoding) else None
        if op and op.type in self.rearrangements and (inner := self._before_dynamic(op.inputs[0])):
            return self._again(op, [inner])
        return None

    def _dynamic_layer(self, op: Op, real: Tensor) -> Tensor:
        assert self.dynamic_type
        (output,), (_, weights, *bias) = op.outputs, op.inputs
        key = real, self.dynamic_type, DynamicEncoding(1 if len(weights.shape) == 2 else 3)
        x = self._converted[key] = self._converted.get(key) or self._convert(*key)
        stored = self._stored_weights(op, x)
        inputs = [x, stored, *map(self.widened, bias)] if stored else [real, weights, *bias]
        return self.add(op.type, inputs, output.dtype, output.shape, **op.params)

    def type_for(self, low: int, high: int) -> ElementType | None:
        """The first quantized type that holds this range."""
        limits = ((dtype, np.iinfo(name)) for name, dtype in self.quantized_types.items())
        return next((dtype for dtype, own in limits if own.min <= low and high <= own.max), None)

    def format_for(self, scale: float, zero_point: int, low: int, high: int) -> Format:
        dtype = self.type_for(min(low, zero_point), max(high, zero_point))
        if dtype is None or not np.finfo(np.float32).tiny <= scale <= np.finfo(np.float32).max:
            raise Refused(f"{self.name} cannot quantize to [{low}, {high}] with a scale of {scale}")
        return dtype, Encoding(scale, -zero_point)


def range_of(wanted: Format) -> tuple[float, float]:
    limits, encoding = np.iinfo(wanted[0].storage), wanted[1]
    return encoding.scale * (limits.min + encoding.offset), encoding.scale * (limits.max + encoding.offset)


def scales_of(x: Tensor) -> Array:
    assert isinstance(x.encoding, Encoding | ChannelEncoding)
    return np.array([x.encoding.scale] if isinstance(x.encoding, Encoding) else x.encoding.scales)
