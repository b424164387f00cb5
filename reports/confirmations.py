"""What trying has shown of a failure: whether its culprit is the cause, where it starts, and a way round it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

_FORMS = {
    "latency_ms": "{:.4g} ms",
    "instructions": "{:,.0f} instructions",
    "ddr_bytes": "{:,.0f} bytes of DDR traffic",
}


class Confirmation(BaseModel):
    """What came of putting the culprit's reference in its place."""

    model_config = ConfigDict(frozen=True)

    confirmed: bool
    detail: str  # what was seen, in a sentence
    rests_on: Literal["model", "check"] = "model"  # a run on the backend's kernels, or a check of the part alone
    rule: str = ""  # of the reference partitioner, by the reason that it gives

    @property
    def standing(self) -> str:
        if not self.confirmed:
            return "not confirmed"
        return "confirmed" if self.rests_on == "model" else "confirmed by a check"

    def __str__(self) -> str:
        return f"{self.standing.capitalize()}. {self.detail}"


class Resemblance(BaseModel):
    """A known defect that a user's model may have met. It excuses nothing."""

    model_config = ConfigDict(frozen=True)

    cause: str
    summary: str
    example: str  # one of the defect's cases
    likeness: str  # what the two were seen to share, in a sentence

    def __str__(self) -> str:
        return " ".join(filter(None, (f"{self.cause}:", self.summary, self.likeness)))


class LayerError(BaseModel):
    """Of the result of one operator, with all that came before it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    number: int  # among the model's operators, from 1
    label: str
    wrong: bool
    first_wrong: bool = False  # and all that it reads is right
    relative_error: float | None = None  # None where it is not finite, or the result is no float
    bound_used: float | None = None


class Cost(BaseModel):
    """Of one call. An emulator has no latency, but may count."""

    model_config = ConfigDict(frozen=True)

    latency_ms: float | None = None
    noisy: bool = False
    instructions: float | None = None
    ddr_bytes: float | None = None

    def __str__(self) -> str:
        figures = [form.format(value) for name, form in _FORMS.items() if (value := getattr(self, name)) is not None]
        return " and ".join(figures) + " (noisy)" * self.noisy


class Remedy(BaseModel):
    """A change to the export script, with which the model was seen to pass."""

    model_config = ConfigDict(frozen=True)

    summary: str  # what it does, in a sentence
    script: str  # the lines to put in
    cost: Cost = Cost()
    cost_without: Cost | None = None  # of the program that fails, if that runs

    def __str__(self) -> str:
        without = f", against {self.cost_without} without it" if str(self.cost_without or "") else ""
        cost = f"A call takes {self.cost}{without}." if str(self.cost) else ""
        emulated = "An emulator cannot tell the latency." if self.cost.latency_ms is None else ""
        return " ".join(filter(None, (self.summary, cost, emulated)))
