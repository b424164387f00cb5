"""How XNNPACK spells each operation."""

from collections.abc import Sequence
from math import prod
from types import MappingProxyType

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Array, ElementType, Shape, Tensor
from edge_cts.reference.emitted.windows import Window
from edge_cts.reference.lowerings.op_set import Reduction, inverse, slid_shape, spread_shape
from edge_cts.reference.lowerings.sizes import varies
from edge_cts.reference.xnnpack.datatypes import DataType
from edge_cts.reference.xnnpack.integers import XnnpackIntegers
from edge_cts.reference.xnnpack.nodes import ALIGN_CORNERS, KEEP_DIMS, MAX_RANK

_MOST_PARTS = 5


class XnnpackOps(XnnpackIntegers):
    name = "XNNPACK"
    max_rank = MAX_RANK
    types = MappingProxyType({"float32": DataType.fp32, "float16": DataType.fp16, "bfloat16": DataType.bf16})
    only_stored = frozenset({"bfloat16"})
    has_scalars = has_dynamic_sizes = True
    elementwise_ops = MappingProxyType(
        {
            **{name: name.title() for name in ("abs", "cos", "exp", "floor", "gelu", "hardswish", "log", "sigmoid")},
            **{name: name.title() for name in ("sin", "tanh", "add", "div", "maximum", "minimum")},
            **{"ceil": "Ceiling", "neg": "Negate", "rsqrt": "ReciprocalSquareRoot", "sqrt": "SquareRoot"},
            **{"mul": "Multiply", "sub": "Subtract", "prelu": "PReLU"},
        }
    )

    def _reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """The node works out one size, which is given as 0."""
        if sum(map(varies, shape)) > 1:
            return self._with_other_unit_axes(x, shape)
        sizes, checked = _zero_if_dynamic(shape), shape and self.checked(shape)
        return self.add("StaticReshape", [x], x.dtype, checked, x.encoding, num_dims=len(shape), new_shape=sizes)

    def _with_other_unit_axes(self, x: Tensor, shape: Shape) -> Tensor:
        """Axes of size 1 come by broadcasting, and go by averaging over two of them. Both are exact."""
        if [size for size in x.shape if size != 1] != [size for size in shape if size != 1] or x.encoding:
            raise Refused("XNNPACK reshapes only to one dynamic size")
        while (rank := len(x.shape)) != len(shape):
            if rank < len(shape) or rank == len(shape) + 1:
                ones = self.constant(np.ones([1] * max(len(shape), rank + 1)), x)
                x = self.emit("Multiply", [x, ones], ones.shape[rank:] + x.shape)
            else:
                first, second, *others = _units_first(x.shape)
                x = self.transpose(x, [*others[:-1], first, second, others[-1]])
                x = self.emit("GlobalAvgPooling2d", [x], (*x.shape[:-3], x.shape[-1]))
        return self.transpose(self.transpose(x, _units_first(x.shape)), inverse(_units_first(shape)))

    def copy(self, x: Tensor) -> Tensor:
        return self.add("Copy", [x], x.dtype, x.shape, x.encoding)

    def _cast(self, x: Tensor, dtype: ElementType) -> Tensor:
        wide = x if dtype is DataType.fp32 else self.widened(x)
        return self.add("Convert", [wide], dtype, x.shape)

    def _transpose(self, x: Tensor, order: list[int], shape: Shape) -> Tensor:
        return self.emit("StaticTranspose", [x], shape, num_dims=len(order), perm=order)

    def _slice(self, x: Tensor, axis: int, indices: range, shape: Shape) -> Tensor:
        """It has no step, so the axis is cut into strides, and the first of each is taken. A size of 0 takes all."""
        if indices.step != 1 and len(indices) > 1:
            spanned = self.slice(x, axis, range(indices.start, indices[-1] + 1))
            whole = self.pad(spanned, [(0, (indices.step - 1) * (at == axis)) for at in range(len(shape))])
            strides = (prod(shape[:axis]), len(indices), indices.step, prod(shape[axis + 1 :]))
            return self.reshape(self.slice(self.reshape(whole, strides), 2, range(1)), shape)
        offsets = [indices.start * (at == axis) for at in range(len(shape))]
        return self.emit("StaticSlice", [x], shape, num_dims=len(shape), offsets=offsets, sizes=_zero_if_dynamic(shape))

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
        """It reduces only the pixels of images. For a maximum, the axes that stay become the channels, for speed."""
        rank, terms = len(x.shape), prod(x.shape[axis] for axis in axes)
        others = [axis for axis in range(rank) if axis not in axes]
        kept = [x.shape[axis] for axis in others]
        if kind == "max":
            image = self.reshape(self.transpose(x, [*axes, *others]), (1, terms, 1, prod(kept)))
            return self.max_pool(image, Window([terms, 1], [1, 1], [(0, 0)] * 2, [1, 1]))
        if list(axes) != [rank - 3, rank - 2]:
            pixels = [x.shape[axis] for axis in axes] if len(axes) == 2 else [terms, 1]
            batch = kept if any(map(varies, x.shape)) else [prod(kept)]
            x = self.reshape(self.transpose(x, [*others, *axes]), (*(batch or [1]), *pixels, 1))
        return self.emit("GlobalAvgPooling2d", [x], (*x.shape[:-3], 1, 1, x.shape[-1]), flags=KEEP_DIMS)

    def resize(self, x: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        params = {"new_height": size[0], "new_width": size[1], "flags": ALIGN_CORNERS * align_corners}
        return self.emit("StaticResizeBilinear2D", [x], (x.shape[0], *size, x.shape[-1]), **params)

    def fully_connected(self, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        x = self.reshape(x, x.shape if len(x.shape) > 1 else (1, *x.shape))
        return self.emit("FullyConnected", [x, weights, bias], (*x.shape[:-1], weights.shape[0]))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.emit("BatchMatrixMultiply", [a, b], (*a.shape[:-1], b.shape[-1]))

    def convolution(self, x: Tensor, weights: Array, bias: Tensor | None, window: Window) -> Tensor:
        *size, groups, inputs, outputs = weights.shape
        shape, params = slid_shape(x, window, groups * outputs), _convolution_params(weights, window)
        if inputs == 1 and groups > 1:
            return self.emit(
                "DepthwiseConv2d", [x, self.constant(weights.reshape(1, *size, -1), x), bias], shape, **params
            )
        return self.emit("Conv2d", [x, self._filter(weights, x), bias], shape, **params)

    def transposed_convolution(self, x: Tensor, weights: Array, bias: Tensor | None, window: Window) -> Tensor:
        """At fp16 too, the node takes its weights and bias in float32."""
        shape = self.checked(spread_shape(x, window, weights.shape[2] * weights.shape[4]))
        constants = [self.widened(each) for each in (self._filter(weights, x), bias) if each]
        params = _convolution_params(weights, window)
        return self.add("ConvTranspose2d", [x, *constants], x.dtype, shape, None, **params)

    def _filter(self, weights: Array, like: Tensor) -> Tensor:
        """[all outputs, height, width, inputs of a group]."""
        return self.constant(weights.transpose(2, 4, 0, 1, 3).reshape(-1, *weights.shape[:2], weights.shape[3]), like)

    def max_pool(self, x: Tensor, window: Window) -> Tensor:
        if any(stride > size for stride, size in zip(window.stride, window.size, strict=True)):
            raise Refused("XNNPACK's maximum takes no stride that is larger than its window")
        params = _window_params(window, "pooling", "stride")
        return self.emit("MaxPooling2d", [x], slid_shape(x, window, x.shape[-1]), **params)

    def average_pool(self, x: Tensor, window: Window) -> Tensor:
        params = _window_params(window, "pooling", "stride")
        return self.emit("AvgPooling2d", [x], slid_shape(x, window, x.shape[-1]), **params)


def _zero_if_dynamic(shape: Shape) -> list[int]:
    return [0 if varies(size) else size for size in shape]


def _units_first(shape: Shape) -> list[int]:
    return sorted(range(len(shape)), key=lambda axis: shape[axis] != 1)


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
