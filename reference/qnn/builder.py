"""Collects ops on any of QNN's types, quantized ones too."""

from collections.abc import Sequence
from itertools import groupby
from math import prod

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Array, Shape, Tensor
from edge_cts.reference.qnn.datatypes import DATA_TYPES, DataType
from edge_cts.reference.qnn.lowering import QnnOps


def data_type(storage: str, quantized: bool = False) -> DataType:
    if (storage, quantized) not in DATA_TYPES:
        raise Refused(f"QNN has no torch.{storage}")
    return DATA_TYPES[storage, quantized]


class Builder(QnnOps):
    """It has no limit on ranks, and reshapes a constant by an op, like any other tensor."""

    def tensor(self, name: str, dtype: str, shape: Sequence[int], data: Array | None = None) -> Tensor:
        return Tensor(name, data_type(dtype), tuple(shape) or (1,), data=data)

    def static(self, stem: str, data: Array) -> Tensor:
        return self.tensor(self._name(stem), data.dtype.name, data.shape, data)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape) or (1,)
        return x if x.shape == shape else self._reshape(x, shape)

    def _reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.add("Reshape", [x], x.dtype, shape, x.encoding)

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
