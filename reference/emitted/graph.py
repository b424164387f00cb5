"""A delegate's graph as plain data: typed tensors, and ops in the order in which they run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class ElementType(Enum):
    """A library lists its types in a subclass. The value is how one element is stored, and whether it is quantized."""

    def __init__(self, storage: str, quantized: bool, *_: str) -> None:
        self.storage: np.dtype[Any] = np.dtype(storage)
        self.quantized = quantized


@dataclass(frozen=True)
class Encoding:
    """real = scale * (stored + offset). The offset is minus PyTorch's zero point."""

    scale: float
    offset: int

    def __str__(self) -> str:
        return f"scale={self.scale:.6g} offset={self.offset}"


@dataclass(frozen=True)
class ChannelEncoding:
    """A scale and an offset for each index along `axis` or, with `block`, for each so many neighbours in a row."""

    scales: tuple[float, ...]
    offsets: tuple[int, ...]
    axis: int
    block: int | None = None

    def __str__(self) -> str:
        return f"scales={_preview(np.array(self.scales))} " + (
            f"block={self.block}" if self.block else f"axis={self.axis}"
        )


@dataclass(frozen=True)
class DynamicEncoding:
    """Chosen while the graph runs, to span zero and the values of the last so many axes."""

    axes: int

    def __str__(self) -> str:
        return f"dynamic over {self.axes} axes"


@dataclass(frozen=True, eq=False)
class OtherEncoding:
    """An encoding that the interpreter lacks, kept as its builder gave it."""

    kind: str
    fields: Mapping[str, Any]

    def __str__(self) -> str:
        return self.kind


AnyEncoding = Encoding | ChannelEncoding | DynamicEncoding | OtherEncoding


@dataclass(frozen=True, eq=False)
class Tensor:
    """Builders emit no rank 0: a scalar has the shape (1,)."""

    name: str
    dtype: ElementType
    shape: Shape
    encoding: AnyEncoding | None = None
    data: Array | None = field(default=None, repr=False)  # the stored elements of a static tensor

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype.name}{list(self.shape)}" + (f" {self.encoding}" if self.encoding else "")


@dataclass(frozen=True)
class Op:
    type: str  # the library's name, such as "ScatterNd"
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    params: Mapping[str, Any] = field(default_factory=dict)  # numbers, and lists of numbers

    def __str__(self) -> str:
        arguments = [tensor.name for tensor in self.inputs] + [f"{key}={value}" for key, value in self.params.items()]
        return f"{', '.join(map(str, self.outputs))} = {self.type}({', '.join(arguments)})"


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Tensor, ...]
    ops: tuple[Op, ...]
    outputs: tuple[Tensor, ...]

    @property
    def statics(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(tensor for op in self.ops for tensor in op.inputs if tensor.data is not None))

    def without_dead_ops(self) -> "Graph":
        needed, live = set(self.outputs), []
        for op in reversed(self.ops):
            if needed.intersection(op.outputs):
                needed.update(op.inputs)
                live.append(op)
        return Graph(self.inputs, tuple(reversed(live)), self.outputs)

    def __str__(self) -> str:
        return "\n".join(
            [
                *(f"input {tensor}" for tensor in self.inputs),
                *(f"static {tensor} = {_preview(tensor.data)}" for tensor in self.statics),
                *map(str, self.ops),
                *(f"output {tensor.name}" for tensor in self.outputs),
            ]
        )


def _preview(data: Array | None) -> str:
    return np.array2string(np.ravel(np.asarray(data)), threshold=12, separator=", ", max_line_width=200)
