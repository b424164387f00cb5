"""Precisions, and what hardware may do by design."""

from enum import StrEnum

PRECISIONS = ("fp32", "fp16", "int8", "int8-dynamic", "16a8w", "16a4w")


def is_quantized(precision: str) -> bool:
    return precision not in ("fp32", "fp16")


class Allowance(StrEnum):
    """The closed list of departures from IEEE arithmetic that an adapter may declare."""

    FP16_ACCUMULATION = "fp16-accumulation"
    FLUSH_SUBNORMALS = "flush-subnormals"
