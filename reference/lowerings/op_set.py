"""The operations that every library has. Rules are written in these, and a subclass spells them for its library."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import AnyEncoding, Array, ElementType, Op, Shape, Tensor
from edge_cts.reference.emitted.windows import Window

Reduction = Literal["mean", "max"]


class OpSet(ABC):
    """Collects ops. Tensors have ATen's order of axes, but images are [batch, height, width, channels].

    Moving a constant makes a new constant, so that a weight with two users is right for each.
    """

    name: ClassVar[str]
    max_rank: ClassVar[int]
    types: ClassVar[Mapping[str, ElementType]]  # by numpy's name
    elementwise_ops: ClassVar[Mapping[str, str]]  # by ATen's name

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self._counts: Counter[str] = Counter()
        self._transposed: dict[Tensor, tuple[Tensor, list[int]]] = {}

    def tensor(self, name: str, dtype: str, shape: Sequence[int], data: Array | None = None) -> Tensor:
        if dtype not in self.types:
            raise Refused(f"the reference lowers only {' and '.join(self.types)}, not {dtype}")
        if len(shape) > self.max_rank or 0 in shape:
            raise Refused(f"{self.name} has no tensor of shape {list(shape)}")
        return Tensor(name, self.types[dtype], tuple(map(int, shape)) or (1,), data=data)

    def constant(self, values: Array | float, like: Tensor) -> Tensor:
        data = np.array(values, like.dtype.storage, ndmin=1, order="C")
        return self.tensor(self._name("constant"), data.dtype.name, data.shape, data)

    def emit(self, op_type: str, inputs: Sequence[Tensor | None], shape: Sequence[int], **params: Any) -> Tensor:
        """As `add`, for an op whose operands and output have one type."""
        present = tuple(filter(None, inputs))
        if len({tensor.dtype for tensor in present}) > 1:
            raise Refused("its operands differ in type")
        output = self.tensor(op_type, present[0].dtype.storage.name, shape)
        return self.add(op_type, present, output.dtype, output.shape, **params)

    def add(
        self,
        op_type: str,
        inputs: Sequence[Tensor],
        dtype: ElementType,
        shape: Shape,
        encoding: AnyEncoding | None = None,
        **params: Any,
    ) -> Tensor:
        """Append an op with one output, and give that output."""
        output = Tensor(self._name(op_type), dtype, shape, encoding)
        self.ops.append(Op(op_type, output.name, tuple(inputs), (output,), params))
        return output

    def _name(self, stem: str) -> str:
        """The dot keeps these names apart from those of fx nodes."""
        stem = stem.lower()
        self._counts[stem] += 1
        return f"{stem}.{self._counts[stem]}"

    def apply(self, function: str, x: Tensor, *others: Tensor | Array | float) -> Tensor:
        """An elementwise function, by ATen's name. Operands broadcast."""
        operands = [x, *(other if isinstance(other, Tensor) else self.constant(other, x) for other in others)]
        return self.emit(self.elementwise_ops[function], operands, np.broadcast_shapes(*(t.shape for t in operands)))

    def scale(self, x: Tensor, factor: Array | float) -> Tensor:
        return x if np.all(factor == 1) else self.apply("mul", x, factor)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape) or (1,)
        if shape == x.shape:
            return x
        return self._reshape(x, shape) if x.data is None else self.constant(x.data.reshape(shape), x)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """Two in a row are one, so that nothing stands between two layers that both want their channels last."""
        if x in self._transposed:
            x, first = self._transposed[x]
            order = [first[axis] for axis in order]
        if list(order) == sorted(order):
            return x
        if x.data is not None:
            return self.constant(x.data.transpose(order), x)
        result = self._transpose(x, list(order), tuple(x.shape[axis] for axis in order))
        self._transposed[result] = x, list(order)
        return result

    def slice(self, x: Tensor, axis: int, indices: range) -> Tensor:
        if x.data is not None:
            return self.constant(x.data.take(indices, axis), x)
        shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
        return x if shape == x.shape else self._slice(x, axis, indices, shape)

    def pad(self, x: Tensor, amounts: Sequence[Sequence[int]], value: float = 0.0) -> Tensor:
        """`amounts` has what comes before and after each axis."""
        shape = tuple(size + sum(amount) for size, amount in zip(x.shape, amounts, strict=True))
        return x if shape == x.shape else self._pad(x, [list(amount) for amount in amounts], float(value), shape)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
        return parts[0] if len(parts) == 1 else self._concatenate(parts, axis, shape)

    def copy(self, x: Tensor) -> Tensor:
        return self._reshape(x, x.shape)

    @abstractmethod
    def _reshape(self, x: Tensor, shape: Shape) -> Tensor: ...

    @abstractmethod
    def _transpose(self, x: Tensor, order: list[int], shape: Shape) -> Tensor: ...

    @abstractmethod
    def _slice(self, x: Tensor, axis: int, indices: range, shape: Shape) -> Tensor: ...

    @abstractmethod
    def _pad(self, x: Tensor, amounts: list[list[int]], value: float, shape: Shape) -> Tensor: ...

    @abstractmethod
    def _concatenate(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Tensor: ...

    @abstractmethod
    def clamp(self, x: Tensor, low: float, high: float) -> Tensor: ...

    @abstractmethod
    def elu(self, x: Tensor, alpha: float) -> Tensor: ...

    @abstractmethod
    def softmax(self, x: Tensor) -> Tensor:
        """Along the last axis."""

    @abstractmethod
    def reduce(self, x: Tensor, axes: Sequence[int], kind: Reduction) -> Tensor:
        """The result has the right elements in the right order, in any shape."""

    @abstractmethod
    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Of [batch, rows, terms] and [batch, terms, columns]."""

    def fully_connected(self, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        """Of [rows, terms] and constant [columns, terms]. A library with another name for it overrides this."""
        return self.emit("FullyConnected", [x, weights, bias], (x.shape[0], weights.shape[0]))

    @abstractmethod
    def convolution(self, x: Tensor, weights: Array, bias: Tensor | None, window: Window) -> Tensor:
        """`weights` is [height, width, groups, inputs of a group, outputs of a group]."""

    @abstractmethod
    def transposed_convolution(self, x: Tensor, weights: Array, bias: Tensor | None, window: Window) -> Tensor:
        """With weights as above. The padding is cut off the result."""

    @abstractmethod
    def max_pool(self, x: Tensor, window: Window) -> Tensor:
        """Padding never wins."""

    @abstractmethod
    def average_pool(self, x: Tensor, window: Window) -> Tensor:
        """The window has no padding, on whose count the libraries and ATen all differ."""


def slid_shape(x: Tensor, window: Window, channels: int) -> Shape:
    return (x.shape[0], *window.positions(x.shape[1:-1]), channels)


def spread_shape(x: Tensor, window: Window, channels: int) -> Shape:
    axes = zip(x.shape[1:-1], window.stride, window.spans, window.padding, strict=True)
    return (x.shape[0], *((size - 1) * stride + span - sum(padding) for size, stride, span, padding in axes), channels)
