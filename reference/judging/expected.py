"""What one output should be. Plain numpy, so that it travels between processes and is judged without the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
NUMPY_NAMES = {torch.float16: "float16", torch.float32: "float32"}
_MASK_SIZE = 2.0**13  # BERT's -10000 is the smallest in use


class OracleDisagrees(Exception):
    """The case can judge nobody: the oracle cannot run it, or eager PyTorch is itself outside the bounds."""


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
    """The values that the indices of an output choose among."""

    values: Array  # one row for each choice that is made
    reach: Array  # how far rounding may move each of them
    rows: Array  # for each element of the output, its row; negative where it is no index
    distinct: bool  # a ranking names no element twice


@dataclass(frozen=True)
class Origin:
    """The last inexact operator behind some of an output's elements. Statistics are taken over each origin apart."""

    rule: str
    shape: tuple[int, ...]  # of its result
    slope: float | None = None  # on the error that is proportional to the value
    offset: float | None = None  # on the mean error
    quantized: bool = False  # errors come in whole steps
    estimated: bool = False  # its limits come from the ensemble
    random: bool = False


# A place is an origin's number in the high bits, and a position in its result in the low ones.
PLACE_BITS = 32
NO_POSITION = 2**PLACE_BITS - 1
NO_PLACE = -1  # of an element that is exact


@dataclass(frozen=True)
class Expected:
    rule: str
    value: Value
    bound: Array | float = 0.0  # on each element's error
    scale: Array | float = 0.0  # the RMS of error / scale may not exceed 1; elements with no scale do not count
    origins: dict[int, Origin] = field(default_factory=dict)
    places: Array | None = None  # where each element comes from; None if the output is its one origin's result
    held_as: str | None = None  # a numpy dtype: an element is right if it is equal once both sides are rounded to it
    candidates: Candidates | None = None
    alternatives: Array | None = None  # stacked; for what is made of indices, the only other values that are right
    eager: Array | None = None  # PyTorch's own answer, where rounding takes it far from the value
    jumps: bool = False  # rounding may decide a step or a comparison on the way to it
    loose: bool = False  # for most of what one operator gives, the limit is half of the value or more
    hidden_by: str = ""  # a random operator that keeps the operators around it from being judged
    random: bool = False  # the last call repeats the inputs of the one before, and must give something else

    def elements_of(self, origin: int) -> Array:
        """A mask of the elements that come from it."""
        if self.places is None:
            return np.broadcast_to(origin in self.origins, self.value.array.shape)
        return np.asarray(self.places >> PLACE_BITS == origin)


@dataclass(frozen=True)
class Expectation:
    """For each call: the outputs, then the final value of each input that the model updates."""

    calls: list[list[Expected]]
    updated_inputs: list[int]
    names: Sequence[str] = ()  # of the outputs, where their numbers would tell the reader nothing

    @classmethod
    def within(cls, results: Results, bound: Array | float = 0.0, names: Sequence[str] = ()) -> "Expectation":
        """For results that are known outright, each element to within `bound`."""
        rule = "a stated bound" if np.any(bound) else "exact"
        return cls([[Expected(rule, value, bound) for value in call] for call in results], [], names)

    @property
    def loose(self) -> str:
        """Why a result within these bounds proves little, unless the model is also right in pieces."""
        names = [self.name(position) for position, expected in enumerate(self.calls[0]) if expected.loose]
        return f"{names[0]} is too ill-conditioned to judge at this precision" if names else ""

    @property
    def random(self) -> str:
        """What a random operator keeps from being judged."""
        for position, expected in enumerate(self.calls[0]):
            if expected.hidden_by:
                cause = f"{self.name(position)} depends on the random operator {expected.hidden_by}"
                return f"{cause}, so its values cannot be compared; if that is a dropout, call eval() on the model"
        return ""

    def name(self, position: int) -> str:
        if position < len(self.names):
            return self.names[position]
        outputs = len(self.calls[0]) - len(self.updated_inputs)
        return (
            f"output {position}" if position < outputs else f"updated input {self.updated_inputs[position - outputs]}"
        )


def rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64)))) if array.size else 0.0


def typical(array: Array) -> float:
    """The median size of the finite values that are not zero. Unlike the RMS, a mask's -1e9 hardly moves it."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)], dtype=np.float64)
    ordinary = sizes[~masked(sizes)]
    return float(np.median(ordinary)) if ordinary.size else 0.0


def masked(array: Array) -> Array:
    """The values that stand for minus infinity: huge, and far beyond all the others."""
    sizes = np.abs(array)
    huge = sizes >= _MASK_SIZE
    apart = huge.any() and sizes[huge].min() > 100 * sizes[~huge].max(initial=0) > 0
    return np.asarray(huge & apart)
