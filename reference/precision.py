"""The table of precisions, and what hardware may do by design. Reports read it too, so it imports no torch."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, get_args

FloatType = Literal["float32", "float16", "bfloat16"]

# For a whole model. Above it only the task's own metric can tell: a 4-bit language model is usable at 9.6 dB.
MODEL_FLOOR_DB = 6.0


@dataclass(frozen=True)
class Precision:
    name: str
    dtype: FloatType = "float32"  # of the module and its inputs, and so of what is not quantized
    activation_bits: int | None = None  # None if activations stay in float
    weight_bits: int | None = None
    sqnr_floor_db: float = 20.0  # of one quantized operator against float, on its calibration inputs

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.+-]*", self.name):
            raise ValueError(f"the precision {self.name!r} may hold only small letters, digits and _ . + -")
        if self.dtype not in get_args(FloatType):
            raise ValueError(f"the dtype of {self.name} is {self.dtype!r}; choose from {get_args(FloatType)}")
        if self.activation_bits and not self.weight_bits:
            raise ValueError(f"{self.name} has activation_bits, so it needs weight_bits too")
        if not self.sqnr_floor_db >= MODEL_FLOOR_DB:
            raise ValueError(f"the sqnr_floor_db of {self.name} may not be under {MODEL_FLOOR_DB:g}")

    @property
    def quantized(self) -> bool:
        return self.weight_bits is not None

    @property
    def keeps_float32(self) -> bool:
        return self.dtype == "float32" and not self.quantized


PRECISIONS = {
    row.name: row
    for row in (
        Precision("fp32"),
        Precision("fp16", "float16"),
        Precision("bf16", "bfloat16"),
        Precision("int8", activation_bits=8, weight_bits=8),
        Precision("int8-dynamic", activation_bits=8, weight_bits=8),
        Precision("8da4w", activation_bits=8, weight_bits=4, sqnr_floor_db=10.0),
        Precision("16a8w", activation_bits=16, weight_bits=8),
        Precision("16a4w", activation_bits=16, weight_bits=4, sqnr_floor_db=10.0),
    )
}


def precision_named(name: str, declared: Iterable[Precision] = ()) -> Precision:
    """From the table, or else from the rows that an adapter has declared."""
    return ({row.name: row for row in declared} | PRECISIONS)[name]


class Allowance(StrEnum):
    """The closed list of ways to differ from IEEE arithmetic that an adapter may declare."""

    FP16_ACCUMULATION = "fp16-accumulation"
    FLUSH_SUBNORMALS = "flush-subnormals"
    FP16_FLOATS = "fp16-floats"  # at a quantized precision: whatever is left in float, and quantizing the inputs
