"""A record's `evaluation`: what the program scores on the user's data, beside the float model."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from edge_cts.reports.text import counted


class Score(StrEnum):
    ACCURACY = "top-1 accuracy"
    AGREEMENT = "top-1 agreement"
    COSINE = "cosine"
    PERPLEXITY = "perplexity"
    OWN = "metric"


class Standing(StrEnum):
    """Of a stated requirement."""

    MET = "met"
    MISSED = "missed"
    UNDECIDED = "undecided"


class Estimate(BaseModel):
    """With its 95% interval, unless there is but one sample."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)

    value: float
    low: float | None = None
    high: float | None = None

    def text(self, form: str) -> str:
        interval = "" if self.low is None or self.high is None else f" ({self.low:{form}} to {self.high:{form}})"
        return f"{self.value:{form}}{interval}"


class Evaluation(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    metric: Score
    source: str
    count: int  # of samples, or for perplexity of tokens
    shared: int = 0  # samples or batches that were left out, since the model was calibrated on them
    program: Estimate
    reference: Estimate | None = None  # the float model's, unless the metric is a likeness to it
    loss: Estimate  # how much worse the program is: a difference, or for perplexity a share of float's
    equals_float: bool = False  # every output was float's, but for float32's rounding
    max_loss: float | None = None
    standing: Standing | None = None  # set if, and only if, max_loss is
    doubt: str = ""  # why it is undecided

    @property
    def brief(self) -> str:
        return ", ".join(filter(None, (f"{self.program.value:{self._forms[0]}}", self.standing)))

    @property
    def scores_text(self) -> str:
        form = self._forms[0]
        beside = f", float {self.reference.text(form)}" if self.reference else " with float"
        samples = counted(self.count, "token" if self.metric is Score.PERPLEXITY else "sample")
        shared = f" (without {self.shared:,} that it was calibrated on)" if self.shared else ""
        return f"{self.metric} {self.program.text(form)}{beside}, on {samples} of {self.source}{shared}"

    @property
    def loss_text(self) -> str:
        loss = self.loss.text(self._forms[1]) + "; its outputs are float's, but for rounding" * self.equals_float
        return (
            f"{loss}; no limit was stated" if self.max_loss is None else f"{loss}; {self.limit_text}: {self.standing}"
        )

    @property
    def limit_text(self) -> str:
        limit, as_share = self.max_loss or 0, self._forms[1].endswith("%")
        return f"at most {100 * limit:.6g}%" if as_share else f"at most {limit:.6g}"

    @property
    def shortfall(self) -> str:
        """The first line of a verdict that the requirement decides."""
        found = f"the loss of {self.metric} is {self.loss.text(self._forms[1])}, and {self.limit_text} is accepted"
        return f"{found}; {self.doubt}" if self.doubt else found

    @property
    def _forms(self) -> tuple[str, str]:
        """Of a score, and of a loss."""
        forms = {Score.COSINE: (".5f", ".3g"), Score.PERPLEXITY: (".5g", "z.2%"), Score.OWN: (".5g", "z.3g")}
        return forms.get(self.metric, (".1%", "z.2%"))
