"""A QNN graph as plain data: typed tensors, and ops in the order in which they run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class DataType(Enum):
    """QNN's data types, under QNN's names. The value is how one element is stored, and whether it is quantized."""

    BOOL_8 = ("bool", False)
    INT_8 = ("int8", False)
    INT_16 = ("int16", False)
    INT_32 = ("int32", False)
    INT_64 = ("int64", False)
    UINT_8 = ("uint8", False)
    UINT_16 = ("uint16", False)
    UINT_32 = ("uint32", False)
    UINT_64 = ("uint64", False)
    FLOAT_16 = ("float16", False)
    FLOAT_32 = ("float32", False)
    SFIXED_POINT_8 = ("int8", True)
    SFIXED_POINT_16 = ("int16", True)
    SFIXED_POINT_32 = ("int32", True)
    UFIXED_POINT_8 = ("uint8", True)
    UFIXED_POINT_16 = ("uint16", True)
    UFIXED_POINT_32 = ("uint32", True)

    def __init__(self, storage: str, quantized: bool) -> None:
        self.storage: np.dtype[Any] = np.dtype(storage)
        self.quantized = quantized


DATA_TYPES = {dtype.value: dtype for dtype in DataType}


@dataclass(frozen=True)
class Encoding:
    """real = scale * (stored + offset). The offset is minus PyTorch's zero point."""

    scale: float
    offset: int

    def __str__(self) -> str:
        return f"scale={self.scale:.6g} offset={self.offset}"


@dataclass(frozen=True, eq=False)
class OtherEncoding:
    """A per-channel, blockwise or sub-byte encoding, kept as its builder gave it. The interpreter has none of them."""

    kind: str
    fields: Mapping[str, Any]

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True, eq=False)
class Tensor:
    """QNN has no rank 0: a scalar has the shape (1,)."""

    name: str
    dtype: DataType
    shape: Shape
    encoding: Encoding | OtherEncoding | None = None
    data: Array | None = field(default=None, repr=False)  # the stored elements of a static tensor

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype.name}{list(self.shape)}" + (f" {self.encoding}" if self.encoding else "")


@dataclass(frozen=True)
class Op:
    type: str  # QNN's name, such as "ScatterNd"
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
