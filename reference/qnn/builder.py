"""Collects ops on any of QNN's types, quantized ones too."""

from collections.abc import Sequence

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import Array, Shape, Tensor
from edge_cts.reference.qnn.datatypes import DATA_TYPES, DataType
from edge_cts.reference.qnn.lowering import QnnOps
from edge_cts.reference.qnn.tensors import broadcast


def data_type(storage: str, quantized: bool = False) -> DataType:
    if (storage, quantized) not in DATA_TYPES:
        raise Refused(f"QNN has no torch.{storage}")
    return DATA_TYPES[storage, quantized]


class Builder(QnnOps):
    """It has no limit on ranks, and reshapes a constant by an op, like any other tensor."""

    folds_constants = False

    def checked(self, shape: Sequence[int]) -> Shape:
        return tuple(map(int, shape)) or (1,)

    def tensor(self, name: str, dtype: str, shape: Sequence[int], data: Array | None = None) -> Tensor:
        return Tensor(name, data_type(dtype), self.checked(shape), data=data)

    def static(self, stem: str, data: Array) -> Tensor:
        return self.tensor(self._name(stem), data.dtype.name, data.shape, data)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape) or (1,)
        return x if x.shape == shape else self._reshape(x, shape)

    def _reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.add("Reshape", [x], x.dtype, shape, x.encoding)

    def broadcast(self, x: Tensor, source: Shape, target: Shape, then: Shape) -> Tensor:
        """Read `x` as having the shape `source`, broadcast it to `target`, and reshape the result to `then`."""
        return broadcast(self, x, source, target, then)
