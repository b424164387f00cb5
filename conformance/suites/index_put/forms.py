"""A form is one way to call index_put. It gives a module, and data on which any misplaced element shows."""

import zlib
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # Registers quantize and dequantize.

from edge_cts.conformance.case import Model
from edge_cts.reference.emitted.graph import Array, Shape
from edge_cts.reference.judging.expected import Expectation, Value
from edge_cts.reference.precision import PRECISIONS

# Data are small multiples of this. They and their sums are exact in fp16, and in the encodings below.
UNIT = 0.25
FLOAT_REACH, QUANTIZED_REACH = 1000, 60
ENCODINGS = {"int8": (UNIT, 125, 0, 255, torch.uint8), "16a8w": (UNIT / 64, 30000, 0, 65535, torch.uint16)}


@dataclass(frozen=True)
class Index:
    shape: Shape
    dtype: str = "int64"  # "int32", or "bool" for a mask
    negative: bool = False
    constant: bool = False  # a buffer of the module, not an input

    def __str__(self) -> str:
        kind = {"int64": "l", "int32": "i", "bool": "b"}[self.dtype]
        return kind + _spell(self.shape) + "n" * self.negative + "c" * self.constant


@dataclass(frozen=True)
class Form:
    shape: Shape
    indices: tuple[Index | None, ...]
    values: Shape
    accumulate: bool = False  # and then the indices hold duplicates
    precision: str = "fp16"
    narrow_values: bool = False  # when quantized: the values span a tenth of the range of x, not all of it

    def __str__(self) -> str:
        """Such as x2.5.4-a_l3n-v3.1-acc: `a` is a whole axis, and `s` the shape of a scalar."""
        indices = "_".join(str(index or "a") for index in self.indices)
        flags = "-acc" * self.accumulate + "-narrow" * self.narrow_values
        return f"x{_spell(self.shape)}-{indices}-v{_spell(self.values)}{flags}"

    def exact(self, seed: int) -> tuple[Model, Expectation]:
        """As a sound quantizer would leave it: at a quantized precision, one encoding holds all the data exactly."""
        model = self._model(seed)
        expectation = Expectation.within([[Value.of(model.module(*inputs))] for inputs in model.inputs])
        vars(model.module)["encoding"] = ENCODINGS.get(self.precision)
        return model, expectation

    def calibrated(self, seed: int) -> tuple[Model, Expectation]:
        """The backend's quantizer picks the encoding, so both calls use the inputs that it calibrates on.

        An element may be off by one step of an encoding that spans x, the values and the result, and by half a step
        more for each value that is added to it.
        """
        model = self._model(seed)
        x, values, *indices = inputs = model.inputs[0]
        result = model.module(*inputs)
        everything = torch.cat([x.flatten(), values.flatten(), result.flatten(), torch.zeros(1)])
        *_, lowest, highest, _ = ENCODINGS[self.precision]
        step = (everything.max() - everything.min()) / (highest - lowest)
        bound = step * (1 + self._writes(model.module, indices) * self.accumulate / 2)
        return replace(model, inputs=[inputs] * 2), Expectation.within([[Value.of(result)]] * 2, bound.numpy())

    def build(self, rng: np.random.Generator) -> Model:
        """A case's `build`. Its two calls differ in their indices as well as their data."""
        present = {axis: index for axis, index in enumerate(self.indices) if index}
        constants = {axis: self._draw_index(rng, axis, index) for axis, index in present.items() if index.constant}
        module = IndexPut(self, constants)
        input_sets = []
        for _ in range(2):
            indices = [self._draw_index(rng, axis, index) for axis, index in present.items() if not index.constant]
            most_writes = int(self._writes(module, indices).max())
            if most_writes > 1 and not self.accumulate:
                raise ValueError(f"{self} writes an element twice, and PyTorch leaves the result open")
            input_sets.append((*self._draw_data(rng, max(most_writes, 1)), *indices))
        return Model(module, input_sets)

    def _model(self, seed: int) -> Model:
        return self.build(np.random.default_rng([zlib.crc32(str(self).encode()), seed]))

    def _writes(self, module: Any, indices: Any) -> torch.Tensor:
        """How often each element is written."""
        zeros = torch.zeros(self.shape)
        counts: torch.Tensor = torch.ops.aten.index_put(zeros, module.index_list(indices), torch.ones(()), True)
        return counts

    def _draw_index(self, rng: np.random.Generator, axis: int, index: Index) -> torch.Tensor:
        if index.dtype == "bool":
            return torch.from_numpy(rng.permutation(prod(index.shape)).reshape(index.shape) % 2 == 0)
        size = self.shape[axis]
        positions = _distinct_if_possible(rng, np.arange(size), index.shape).reshape(-1)
        if self.accumulate:
            positions[-1:] = positions[:1]
        if index.negative:
            positions[::2] -= size
        return torch.from_numpy(positions.reshape(index.shape).astype(index.dtype))

    def _draw_data(self, rng: np.random.Generator, most_writes: int) -> tuple[torch.Tensor, ...]:
        if PRECISIONS[self.precision].quantized:
            reach = max(QUANTIZED_REACH // most_writes // (10 if self.narrow_values else 1), 1)
            x = _distinct_if_possible(rng, np.arange(-QUANTIZED_REACH, QUANTIZED_REACH + 1), self.shape)
            values = _distinct_if_possible(rng, np.arange(1 - reach, reach), self.values)
            values.reshape(-1)[:1], values.reshape(-1)[-1:] = -reach, reach
        else:
            x = _distinct_if_possible(rng, np.arange(-FLOAT_REACH, 0), self.shape)
            values = _distinct_if_possible(rng, np.arange(1, FLOAT_REACH // most_writes), self.values)
        return tuple(torch.tensor(array * UNIT, dtype=torch.float32) for array in (x, values))


class IndexPut(torch.nn.Module):
    """Calls the operator itself: `x[i] = v` would turn scalar indices into selects, and drop trailing whole axes."""

    def __init__(self, form: Form, constants: dict[int, torch.Tensor]) -> None:
        super().__init__()
        self.form = form
        self.encoding: tuple[Any, ...] | None = None
        for axis, index in constants.items():
            self.register_buffer(f"index_{axis}", index)

    def index_list(self, given: Any) -> list[torch.Tensor | None]:
        remaining = list(given)
        return [
            None if index is None else getattr(self, f"index_{axis}") if index.constant else remaining.pop(0)
            for axis, index in enumerate(self.form.indices)
        ]

    def forward(self, x: torch.Tensor, values: torch.Tensor, *indices: torch.Tensor) -> Any:
        x, values = self._round(x), self._round(values)
        return self._round(torch.ops.aten.index_put.default(x, self.index_list(indices), values, self.form.accumulate))

    def _round(self, tensor: Any) -> Any:
        if self.encoding is None:
            return tensor
        ops = torch.ops.quantized_decomposed
        return ops.dequantize_per_tensor.default(
            ops.quantize_per_tensor.default(tensor, *self.encoding), *self.encoding
        )


def _distinct_if_possible(rng: np.random.Generator, pool: Array, shape: Shape) -> Array:
    return np.resize(rng.permutation(pool), prod(shape)).reshape(shape)


def _spell(shape: Shape) -> str:
    return ".".join(map(str, shape)) or "s"
