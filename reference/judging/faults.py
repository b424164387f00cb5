"""What is wrong with a result. Reports read it too, so it imports no torch."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class FaultKind(StrEnum):
    COUNT = "count"  # of the outputs
    SHAPE = "shape"
    DTYPE = "dtype"
    VALUES = "values"
    REPEATS = "repeats"  # a random result came twice
    OVERWRITES = "overwrites"  # an input that the model only reads
    LOST_UPDATES = "lost-updates"  # of the model's state
    NOISE = "noise"  # its SQNR is under the floor


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    call: int | None = None  # from 1
    output: str = ""  # such as "output 0" or "updated input 1"
    worst: str = ""  # the element that is furthest out of its bound
    nonfinite: bool = False  # its right value is NaN or infinite
    outside: Any = field(default=None, compare=False, repr=False)  # a mask of the elements that are out of bounds

    def __str__(self) -> str:
        return self.message
