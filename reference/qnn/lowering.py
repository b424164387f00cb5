"""How QNN spells each operation."""

from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import AnyEncoding, Array, ElementType, Shape, Tensor
from edge_cts.reference.emitted.windows import Window
from edge_cts.reference.lowerings.op_set import Reduction, slid_shape, spread_shape
from edge_cts.reference.lowerings.sizes import varies
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.integers import QnnIntegers
from edge_cts.reference.qnn.op_rules.movement import PAD_CONSTANT
from edge_cts.reference.qnn.rules import RULES

_UNPADDED = [(0, 0), (0, 0)]


class QnnOps(QnnIntegers):
    name = "QNN"
    max_rank = 5  # on the HTP
    types = MappingProxyType(
        {
            **{"float32": DataType.FLOAT_32, "float16": DataType.FLOAT_16, "bool": DataType.BOOL_8},
            **{"int32": DataType.INT_32, "int64": DataType.INT_64},
        }
    )
    own_rules = RULES
    elementwise_ops = MappingProxyType(
        {
            **{name: f"ElementWise{name.title()}" for name in ("abs", "ceil", "cos", "exp", "floor", "log", "neg")},
            **{name: f"ElementWise{name.title()}" for name in ("rsqrt", "sin", "add", "maximum", "minimum")},
            **{name: name.title() for name in ("gelu", "prelu", "sigmoid", "tanh")},
            **{"hardswish": "HardSwish", "sqrt": "ElementWiseSquareRoot", "div": "ElementWiseDivide"},
            **{"mul": "ElementWiseMultiply", "sub": "ElementWiseSubtract"},
        }
    )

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
        if not self.accepts(self.producers[result]):
            raise Refused(f"QNN's library rejects this {op_type}")
        return result

    def checked(self, shape: Sequence[int]) -> Shape:
        """Each limit has one reason, by which it is named as a rule of the partitioner."""
        if any(map(varies, shape)):
            raise Refused("its shape is dynamic")
        if 0 in shape:
            raise Refused("QNN has no empty tensor")
        if len(shape) > self.max_rank:
            raise Refused(f"QNN has no tensor of more than {self.max_rank} axes")
        return super().checked(shape)

    def _name(self, stem: str) -> str:
        return super()._name(stem.removeprefix("ElementWise"))

    def _cast(self, x: Tensor, dtype: ElementType) -> Tensor:
        """The HTP's compiler cancels a cast to integers against one back, so the fraction is dropped beforehand."""
        if (x.dtype.storage.kind, dtype.storage.kind) == ("f", "i"):
            x = self.apply("maximum", self.apply("floor", x), self.apply("minimum", self.apply("ceil", x), 0))
        return self.add("Cast", [x], dtype, x.shape)

    def _reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.emit("Reshape", [x], shape)

    def _transpose(self, x: Tensor, order: list[int], shape: Shape) -> Tensor:
        return self.emit("Transpose", [x], shape, perm=order)

    def _slice(self, x: Tensor, axis: int, indices: range, shape: Shape) -> Tensor:
        ranges = [[0, size, 1] for size in x.shape]
        ranges[axis] = [indices.start, indices.stop, indices.step]
        return self.emit("StridedSlice", [x], shape, ranges=ranges)

    def _pad(self, x: Tensor, amounts: list[list[int]], value: float, shape: Shape) -> Tensor:
        """The HTP's op may leave other data where it pads unevenly, so such borders are joined on as constants."""
        if all(before == after for before, after in amounts):
            value = value if x.dtype.storage.kind == "f" else int(value)
            return self.emit("Pad", [x], shape, scheme=PAD_CONSTANT, pad_amount=amounts, pad_constant_value=value)
        for axis, sizes in enumerate(amounts):
            shapes = ((*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in sizes)
            before, after = ([self.constant(np.full(each, value), x)] if each[axis] else [] for each in shapes)
            x = self.concatenate([*before, x, *after], axis)
        return x

    def _concatenate(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Tensor:
        return self.emit("Concat", parts, shape, axis=axis)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        if (low, high) == (0, np.inf):
            return self.emit("Relu", [x], x.shape)
        return self.emit("ReluMinMax", [x], x.shape, min_value=low, max_value=high)

    def elu(self, x: Tensor, alpha: float) -> Tensor:
        return self.emit("Elu", [x], x.shape, alpha=alpha)

    def softmax(self, x: Tensor) -> Tensor:
        return self.emit("Softmax", [x], x.shape, axis=len(x.shape) - 1)

    def reduce(self, x: Tensor, axes: Sequence[int], kind: Reduction) -> Tensor:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.emit(f"Reduce{kind.title()}", [x], shape, axes=list(axes), keep_dims=True)

    def resize(self, x: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        params = {"align_corners": bool(align_corners), "half_pixel_centers": not align_corners}
        return self.emit("ResizeBilinear", [x], (x.shape[0], *size, x.shape[-1]), **params)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.emit("MatMul", [a, b], (*a.shape[:-1], b.shape[-1]))

    def convolution(self, x: Tensor, weights: Array, bias: Tensor | None, window: Window) -> Tensor:
        """The HTP gets the borders wrong where padding is as wide as the window, so such padding is its own op."""
        *size, groups, inputs, outputs = weights.shape
        if any(max(padding) >= span for padding, span in zip(window.padding, window.spans, strict=True)):
            x, window = self._padded(x, window, 0)
        operands = [x, self.constant(weights.swapaxes(2, 3).reshape(*size, inputs, -1), x), bias]
        shape, params = slid_shape(x, window, groups * outputs), _steps(window) | {"dilation": list(window.dilation)}
        if inputs == 1 and groups > 1:
            return self.emit("DepthWiseConv2d", operands, shape, **params)
        return self.emit("Conv2d", operands, shape, **params, group=groups)

    def transposed_convolution(self, x: Tensor, weights: Array, bias: Tensor | None, window: Window) -> Tensor:
        """The op has no dilation, so zeros go between the weights."""
        groups, _, outputs = weights.shape[2:]
        dilated = np.zeros((*window.spans, x.shape[-1], outputs))
        dilated[:: window.dilation[0], :: window.dilation[1]] = weights.reshape(*window.size, -1, outputs)
        shape = spread_shape(x, window, groups * outputs)
        return self.emit("TransposeConv2d", [x, self.constant(dilated, x), bias], shape, **_steps(window), group=groups)

    def max_pool(self, x: Tensor, window: Window) -> Tensor:
        """The op's own padding may count as zeros, which would win over negative values."""
        if max(window.dilation) > 1:
            raise Refused("QNN's pooling has no dilation")
        return self._pool("PoolMax2d", *self._padded(x, window, -np.inf))

    def average_pool(self, x: Tensor, window: Window) -> Tensor:
        return self._pool("PoolAvg2d", x, window)

    def _pool(self, op_type: str, x: Tensor, window: Window) -> Tensor:
        shape = slid_shape(x, window, x.shape[-1])
        return self.emit(op_type, [x], shape, filter_size=list(window.size), **_steps(window))

    def _padded(self, x: Tensor, window: Window, value: float) -> tuple[Tensor, Window]:
        return self.pad(x, [(0, 0), *window.padding, (0, 0)], value), replace(window, padding=_UNPADDED)


def _steps(window: Window) -> dict[str, Any]:
    return {"stride": list(window.stride), "pad_amount": [list(padding) for padding in window.padding]}


OP_SET = QnnOps
