"""What one output should be. Plain numpy, so that it travels between processes and is judged without the model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
NUMPY_NAMES = {torch.float16: "float16", torch.float32: "float32"}


@dataclass(frozen=True)
class Value:
    """An output, with floats widened to float64 and the dtype that it had."""

    array: Array
    dtype: str

    @classmethod
    def of(cls, output: Any) -> "Value":
        if output is None:
            return cls(np.zeros(0), "none")
        if not isinstance(output, torch.Tensor):
            return cls(np.asarray(output), type(output).__name__)
        dtype = str(output.dtype).removeprefix("torch.")
        real = torch.view_as_real(output.resolve_conj()) if output.is_complex() else output
        return cls((real.double() if real.is_floating_point() else real).detach().numpy().copy(), dtype)


Results = list[list[Value]]  # for each call, the outputs and then the inputs that are watched for updates


@dataclass(frozen=True)
class Candidates:
    """The values that an index chooses among, along the last axis of `values`, or along `axis`."""

    values: Array
    axis: int | None  # None: each row of `values` is one plane of a pooling operator
    tolerance: float


@dataclass(frozen=True)
class Expected:
    rule: str
    value: Value
    bound: Array | float = 0.0  # on each element's error
    rms_scale: Array | float | None = None  # the RMS of error / rms_scale may not exceed 1
    slope: float | None = None  # on the error that is proportional to the value
    offset: float | None = None  # on the mean error
    pooled: bool = True  # whether RMS, slope and offset are taken over all calls together
    held_as: str | None = None  # the numpy dtype that both sides are rounded to before an exact comparison
    candidates: Candidates | None = None
    random: bool = False  # the last call repeats the inputs of the one before, and must give something else


@dataclass(frozen=True)
class Expectation:
    """For each call: the outputs, then the final value of each input that the model updates."""

    calls: list[list[Expected]]
    updated_inputs: list[int]
    doubt: str = ""  # why a result within these bounds proves nothing
    metrics: dict[str, float] = field(default_factory=dict)

    def name(self, position: int) -> str:
        outputs = len(self.calls[0]) - len(self.updated_inputs)
        return (
            f"output {position}" if position < outputs else f"updated input {self.updated_inputs[position - outputs]}"
        )


def rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64)))) if array.size else 0.0
