"""The operations that every library has. Rules are written in these, and a subclass spells them for its library."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, ClassVar, Literal

import numpy as np
from torch.utils._pytree import tree_leaves

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import AnyEncoding, Array, ElementType, Op, Shape, Tensor
from edge_cts.reference.emitted.windows import Window
from edge_cts.reference.lowerings.sizes import broadcast, varies

Reduction = Literal["mean", "max"]
FLOATS = ("float32", "float16", "bfloat16")


class OpSet(ABC):
    """Collects ops. Tensors have ATen's order of axes, but images are [batch, height, width, channels].

    Moving a constant makes a new constant, so that a weight with two users is right for each. A transposition is put
    off for as long as the ops after it work in any order of axes, and two in a row are one. So none stands between two
    layers that both want their channels last. Ops that this leaves unused are dropped in the end.
    """

    name: ClassVar[str]
    max_rank: ClassVar[int]
    types: ClassVar[Mapping[str, ElementType]]  # by torch's name
    elementwise_ops: ClassVar[Mapping[str, str]]  # by ATen's name
    own_rules: ClassVar[Mapping[str, Callable[..., Any]]] = {}  # by an operator's short name; they go before the shared
    only_stored: ClassVar[frozenset[str]] = frozenset()  # types that it converts, and computes as float32
    has_scalars: ClassVar[bool] = False  # its runtime passes a tensor of rank 0 as such, and not as one of shape [1]
    has_dynamic_sizes: ClassVar[bool] = False
    folds_constants: ClassVar[bool] = True

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.producers: dict[Tensor, Op] = {}
        self._counts: Counter[str] = Counter()
        self._transposed: dict[Tensor, tuple[Tensor, tuple[int, ...]]] = {}
        self._transpositions: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}
        self._reshaped: dict[Tensor, Tensor] = {}
        self._clamped: dict[Tensor, tuple[Tensor, float, float]] = {}

    def tensor(self, name: str, dtype: str, shape: Sequence[int], data: Array | None = None) -> Tensor:
        if dtype not in self.types:
            raise Refused(f"the reference lowers only {' and '.join(self.types)}, not {dtype}")
        return Tensor(name, self.types[dtype], self.checked(shape), data=data)

    def checked(self, shape: Sequence[int]) -> Shape:
        if len(shape) > self.max_rank or 0 in shape:
            raise Refused(f"{self.name} has no tensor of shape {list(shape)}")
        if any(map(varies, shape)) and not self.has_dynamic_sizes:
            raise Refused(f"its shape {list(shape)} is dynamic")
        return tuple(size if varies(size) else int(size) for size in shape) or (1,)

    def type_name(self, x: Tensor) -> str:
        """torch's."""
        return next((name for name, dtype in self.types.items() if dtype is x.dtype), x.dtype.storage.name)

    def constant(self, values: Array | float, like: Tensor) -> Tensor:
        data = np.array(values, like.dtype.storage, ndmin=1, order="C")
        return Tensor(self._name("constant"), like.dtype, self.checked(data.shape), like.encoding, data)

    def emit(self, op_type: str, inputs: Sequence[Tensor | None], shape: Sequence[int], **params: Any) -> Tensor:
        """As `add`, for an op whose operands and output have one type."""
        present = tuple(filter(None, inputs))
        if len({tensor.dtype for tensor in present}) > 1:
            raise Refused("its operands differ in type")
        return self.add(op_type, present, present[0].dtype, self.checked(shape), present[0].encoding, **params)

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
        if any(map(varies, tree_leaves(params))):
            raise Refused(f"a parameter of {op_type} would be dynamic")
        output = Tensor(self._name(op_type), dtype, shape, encoding)
        self.ops.append(Op(op_type, output.name, tuple(inputs), (output,), params))
        self.producers[output] = self.ops[-1]
        return output

    def _name(self, stem: str) -> str:
        """The dot keeps these names apart from those of fx nodes."""
        stem = stem.lower()
        self._counts[stem] += 1
        return f"{stem}.{self._counts[stem]}"

    def as_stored(self, *operands: Tensor) -> tuple[list[Tensor], tuple[int, ...]]:
        """The operands before the transposition that they share, and that. It is the identity if they share none."""
        rank = max(len(x.shape) for x in operands)
        order = next((self._transposed[x][1] for x in operands if x in self._transposed), ())
        back = inverse(order)

        def is_at_hand(x: Tensor) -> bool:
            return x.data is not None or (x, back) in self._transpositions

        if len(order) != rank or not all(map(is_at_hand, operands)):
            return list(operands), tuple(range(rank))
        return [self.transpose(self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape), back) for x in operands], order

    def in_any_order(self, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        """For a function that works element by element."""
        stored, order = self.as_stored(*operands)
        return self.transpose(function(*stored), order)

    def apply(self, function: str, x: Tensor, *others: Tensor | Array | float) -> Tensor:
        """An elementwise function, by ATen's name. Operands broadcast, and floats of two widths meet in float32."""
        if function not in self.elementwise_ops:
            raise Refused(f"{self.name} has no {function}")
        operands = [x, *(other if isinstance(other, Tensor) else self.constant(other, x) for other in others)]
        if len({each.dtype for each in operands}) > 1:
            operands = list(map(self.widened, operands))
        op_type = self.elementwise_ops[function]
        return self.in_any_order(lambda *xs: self.emit(op_type, xs, broadcast(each.shape for each in xs)), *operands)

    def scale(self, x: Tensor, factor: Array | float) -> Tensor:
        return x if np.all(factor == 1) else self.apply("mul", x, factor)

    def confine(self, x: Tensor, low: float, high: float) -> Tensor:
        """Two clamps in a row are one, to the interval that the second makes of the first's."""
        (x,), order = self.as_stored(x)
        if x in self._clamped:
            x, *earlier = self._clamped[x]
            low, high = (min(max(bound, low), high) for bound in earlier)
        result = self.clamp(x, low, high)
        self._clamped[result] = x, low, high
        return self.transpose(result, order)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if dtype == self.type_name(x):
            return x
        wanted = self.tensor(x.name, dtype, x.shape)
        if x.data is not None and dtype == "float32":
            return self.constant(x.data, wanted)
        return self.in_any_order(lambda stored: self._cast(stored, wanted.dtype), x)

    def widened(self, x: Tensor) -> Tensor:
        """For a rule of several steps, which must round only once. Its result is narrowed again."""
        return self.cast(x, "float32") if self.type_name(x) in FLOATS else x

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape) or (1,)
        if prod(shape) != prod(x.shape):
            raise Refused(f"{list(x.shape)} does not have the elements of {list(shape)}")
        if shape == x.shape:
            return x
        if x.data is not None:
            return self.constant(x.data.reshape(shape), x)
        source = self._reshaped.get(x, x)
        if shape == source.shape:
            return source
        result = self._reshape(source, shape)
        self._reshaped[result] = source
        return result

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        order = tuple(order)
        if x in self._transposed:
            x, first = self._transposed[x]
            order = tuple(first[axis] for axis in order)
        if list(order) == sorted(order):
            return x
        if x.data is not None:
            return self.constant(x.data.transpose(order), x)
        if (x, order) not in self._transpositions:
            result = self._transpose(x, list(order), tuple(x.shape[axis] for axis in order))
            self._transposed[result] = x, order
            self._transpositions |= {(x, order): result, (result, inverse(order)): x}
        return self._transpositions[x, order]

    def slice(self, x: Tensor, axis: int, indices: range) -> Tensor:
        if x.data is not None:
            return self.constant(x.data.take(indices, axis), x)
        (x,), order = self.as_stored(x)
        axis = order[axis]
        shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
        return self.transpose(x if shape == x.shape else self._slice(x, axis, indices, self.checked(shape)), order)

    def pad(self, x: Tensor, amounts: Sequence[Sequence[int]], value: float = 0.0) -> Tensor:
        """`amounts` has what comes before and after each axis."""
        (x,), order = self.as_stored(x)
        stored = [list(amounts[axis]) for axis in inverse(order)]
        shape = tuple(size + sum(amount) for size, amount in zip(x.shape, stored, strict=True))
        return self.transpose(x if shape == x.shape else self._pad(x, stored, float(value), shape), order)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        parts, order = self.as_stored(*parts)
        axis = order[axis]
        shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
        return self.transpose(parts[0] if len(parts) == 1 else self._concatenate(parts, axis, shape), order)

    def reduced(self, x: Tensor, axes: Sequence[int], kind: Reduction) -> Tensor:
        """With a size of 1 for each of the axes."""
        (x,), order = self.as_stored(x)
        axes = sorted(order[axis] for axis in axes)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return self.transpose(x if shape == x.shape else self.reshape(self.reduce(x, axes, kind), shape), order)

    def copy(self, x: Tensor) -> Tensor:
        return self._reshape(x, x.shape)

    def as_output(self, x: Tensor) -> Tensor:
        """The same values, for a library in which it matters which op gives them."""
        return x

    def scalar(self, x: Tensor) -> Tensor:
        """Its one element at rank 0, for a runtime that `has_scalars`."""
        return self._reshape(x, ())

    def _cast(self, x: Tensor, dtype: ElementType) -> Tensor:
        raise Refused("it changes the type")

    def resize(self, x: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        """An image, bilinearly. The scale is the ratio of the sizes, and pixels lie at their centres."""
        raise Refused(f"{self.name} does not resize")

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
        """Of [..., terms] and constant [columns, terms]. The result may have its leading axes as one."""
        rows = self.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))
        return self.emit("FullyConnected", [rows, weights, bias], (rows.shape[0], weights.shape[0]))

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


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def slid_shape(x: Tensor, window: Window, channels: int) -> Shape:
    return (x.shape[0], *window.positions(x.shape[1:-1]), channels)


def spread_shape(x: Tensor, window: Window, channels: int) -> Shape:
    axes = zip(x.shape[1:-1], window.stride, window.spans, window.padding, strict=True)
    return (x.shape[0], *((size - 1) * stride + span - sum(padding) for size, stride, span, padding in axes), channels)
