"""Collects the ops of a graph, and works out the shapes of the simple ones."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import Any

from edge_cts.reference.emitted.graph import AnyEncoding, Array, ElementType, Op, Shape, Tensor
from edge_cts.reference.qnn.graph import DATA_TYPES

__all__ = ["Builder"]


class Builder:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self._counts: Counter[str] = Counter()

    def _name(self, stem: str) -> str:
        """The dot keeps these names apart from those of fx nodes."""
        self._counts[stem] += 1
        return f"{stem}.{self._counts[stem]}"

    def static(self, stem: str, data: Array) -> Tensor:
        return Tensor(self._name(stem), DATA_TYPES[data.dtype.name, False], data.shape, data=data)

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
        output = Tensor(self._name(op_type.removeprefix("ElementWise").lower()), dtype, shape, encoding)
        self.ops.append(Op(op_type, output.name, tuple(inputs), (output,), params))
        return output

    def copy(self, x: Tensor) -> Tensor:
        return self.add("Reshape", [x], x.dtype, x.shape, x.encoding)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else self.add("Reshape", [x], x.dtype, shape, x.encoding)

    def broadcast(self, x: Tensor, source: Shape, target: Shape, then: Shape) -> Tensor:
        """Read `x` as having the shape `source`, broadcast it to `target`, and reshape the result to `then`."""
        source = (1,) * (len(target) - len(source)) + source
        # Neighbours that are all kept, or all repeated, act as one axis. That keeps ranks low, which the HTP needs.
        axes = [(have, want) for have, want in zip(source, target, strict=True) if want != 1]
        runs = [(kept, prod(want for _, want in run)) for kept, run in groupby(axes, lambda axis: axis[0] != 1)]
        if not all(kept for kept, _ in runs):
            x = self.reshape(x, tuple(size if kept else 1 for kept, size in runs))
            multiples = [1 if kept else size for kept, size in runs]
            x = self.add("Tile", [x], x.dtype, tuple(size for _, size in runs), x.encoding, multiples=multiples)
        return self.reshape(x, then)
