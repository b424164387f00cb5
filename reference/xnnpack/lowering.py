"""How XNNPACK spells each operation."""

from collections.abc import Sequence
from math import prod
from types import MappingProxyType

from edge_cts.reference.emitted.graph import Array, Shape, Tensor
from edge_cts.reference.emitted.windows import Window
from edge_cts.reference.lowerings.op_set import OpSet, Reduction, slid_shape, spread_shape
from edge_cts.reference.xnnpack.datatypes import DataType
from edge_cts.reference.xnnpack.nodes import KEEP_DIMS, MAX_RANK

_MOST_PARTS = 5


class XnnpackOps(OpSet):
    name = "XNNPACK"
    max_rank = MAX_RANK
    types = MappingProxyType({"float32": DataType.fp32, "float16": DataType.fp16})
    elementwise_ops = MappingProxyType(
        {
            **{name: name.title() for name in ("abs", "cos", "exp", "floor", "gelu", "hardswish", "log", "sigmoid")},
            **{name: name.title() for name in ("sin", "tanh", "add", "div", "maximum", "minimum")},
            **{"ceil": "Ceiling", "neg": "Negate", "rsqrt": "ReciprocalSquareRoot", "sqrt": "SquareRoot"},
            **{"mul": "Multiply", "sub": "Subtract", "prelu": "PReLU"},
        }
    )

    def _reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.emit("StaticReshape", [x], shape, num_dims=len(shape), new_shape=list(shape))

    def _transpose(self, x: Tensor, order: list[int], shape: Shape) -> Tensor:
        return self.emit("StaticTranspose", [x], shape, num_dims=len(order), perm=order)

    def _slice(self, x: Tensor, axis: int, indices: range, shape: Shape) -> Tensor:
        """It has no step, so a strided slice is its rows, joined."""
        if indices.step != 1 and len(indices) > 1:
            return self.concatenate([self.slice(x, axis, range(index, index + 1)) for index in indices], axis)
        offsets = [indices.start * (at == axis) for at in range(len(shape))]
        return self.emit("StaticSlice", [x], shape, num_dims=len(shape), offsets=offsets, sizes=list(shape))

    def _pad(self, x: Tensor, amounts: list[list[int]], value: float, shape: Shape) -> Tensor:
        before, after = map(list, zip(*amounts, strict=True))
        return self.emit("StaticConstantPad", [x], shape, pre_paddings=before, post_paddings=after, padding_value=value)

    def _concatenate(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Tensor:
        if len(parts) > _MOST_PARTS:
            groups = [parts[at : at + _MOST_PARTS] for at in range(0, len(parts), _MOST_PARTS)]
            return self.concatenate([self.concatenate(group, axis) for group in groups], axis)
        return self.emit(f"Concatenate{len(parts)}", parts, shape, axis=axis)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.emit("Clamp", [x], x.shape, output_min=low, output_max=high)

    def elu(self, x: Tensor, alpha: float) -> Tensor:
        """The node takes a positive alpha only."""
        if alpha > 0:
            return self.emit("ELU", [x], x.shape, alpha=alpha)
        return self.apply("prelu", self.elu(x, 1.0), alpha)

    def softmax(self, x: Tensor) -> Tensor:
        return self.emit("Softmax", [x], x.shape)

    def reduce(self, x: Tensor, axes: Sequence[int], kind: Reduction) -> Tensor:
        """It reduces only the pixels of an image, so the axes that stay become the channels."""
        terms = prod(x.shape[axis] for axis in axes)
        kept = prod(x.shape) // terms
        x = self.transpose(x, [*axes, *(axis for axis in range(len(x.shape)) if axis not in axes)])
        image = self.reshape(x, (1, terms, 1, kept))
        if kind == "mean":
            return self.emit("GlobalAvgPooling2d", [image], (1, 1, 1, kept), flags=KEEP_DIMS)
        return self.max_pool(image, Window([terms, 1], [1, 1], [(0, 0)] * 2, [1, 1]))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.emit("BatchMatrixMultiply", [a, b], (*a.shape[:-1], b.shape[-1]))

    def convolution(self, x: Tensor, weights: Array, bias: Tensor | None, window: Window) -> Tensor:
        *size, groups, inputs, outputs = weights.shape
        shape, params = slid_shape(x, window, groups * outputs), _convolution_params(weights, window)
        if inputs == 1:
            return self.emit(
                "DepthwiseConv2d", [x, self.constant(weights.reshape(1, *size, -1), x), bias], shape, **params
            )
        return self.emit("Conv2d", [x, self._filter(weights, x), bias], shape, **params)

    def transposed_convolution(self, x: Tensor, weights: Array, bias: Tensor | None, window: Window) -> Tensor:
        shape = spread_shape(x, window, weights.shape[2] * weights.shape[4])
        params = _convolution_params(weights, window)
        return self.emit("ConvTranspose2d", [x, self._filter(weights, x), bias], shape, **params)

    def _filter(self, weights: Array, like: Tensor) -> Tensor:
        """[all outputs, height, width, inputs of a group]."""
        return self.constant(weights.transpose(2, 4, 0, 1, 3).reshape(-1, *weights.shape[:2], weights.shape[3]), like)

    def max_pool(self, x: Tensor, window: Window) -> Tensor:
        params = _window_params(window, "pooling", "stride")
        return self.emit("MaxPooling2d", [x], slid_shape(x, window, x.shape[-1]), **params)

    def average_pool(self, x: Tensor, window: Window) -> Tensor:
        params = _window_params(window, "pooling", "stride")
        return self.emit("AvgPooling2d", [x], slid_shape(x, window, x.shape[-1]), **params)


def _window_params(window: Window, size: str, stride: str) -> dict[str, int]:
    (top, bottom), (left, right) = window.padding
    params = {"padding_top": top, "padding_right": right, "padding_bottom": bottom, "padding_left": left}
    for stem, (height, width) in {size: window.size, stride: window.stride, "dilation": window.dilation}.items():
        params |= {f"{stem}_height": height, f"{stem}_width": width}
    return params


def _convolution_params(weights: Array, window: Window) -> dict[str, int]:
    groups, inputs, outputs = weights.shape[2:]
    grouping = {"group_input_channels": inputs, "group_output_channels": outputs, "groups": groups}
    return _window_params(window, "kernel", "subsampling") | grouping


OP_SET = XnnpackOps
