"""What a timed record holds beside its metrics."""

from typing import Self

from pydantic import BaseModel, PositiveFloat, model_validator

CONFIDENCE = 0.95  # of every interval among the metrics


class Blocks(BaseModel):
    """A record's `blocks`: one entry for each fresh process that timed the program."""

    ms: list[PositiveFloat]  # the median call
    control_ms: list[PositiveFloat]  # the median run of a fixed loop, between those calls
    control: str  # which loop
    inflated: list[float]  # the share of `ms` that may be waiting for a core

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < len(self.ms) == len(self.control_ms) == len(self.inflated):
            raise ValueError("each list needs one entry for each round")
        if not all(0 <= share < 1 for share in self.inflated):
            raise ValueError("a share lies between 0 and 1")
        return self


class OperatorTime(BaseModel):
    operator: str
    delegated: bool
    calls: int  # in one call of the program
    ms: float  # for all of those
