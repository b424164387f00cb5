"""What a model is for: the data that it is evaluated on, its metric, and the loss that its user accepts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

__all__ = ["Sample"]

Call = tuple[Any, ...]  # in the form of one of `Model.inputs`
IGNORED = -100  # a label that is not scored, as in torch's losses


@dataclass(frozen=True)
class Sample:
    """Calls that are made in their order, from the model's initial state."""

    calls: Sequence[Call]
    label: Any = None
    name: str = ""  # for a message, such as its file
    rows: int | None = None  # of a batch that was filled up with repeats, how many count


class Metric(StrEnum):
    """Top-1 and perplexity read a call's first output."""

    TOP_1 = "top-1"  # of the last call: accuracy if there are labels, or else agreement with float
    COSINE = "cosine"  # with float, of the last call's worst output
    # The label has, for each call, the tokens that should follow its last so many positions. There may be none.
    PERPLEXITY = "perplexity"


@dataclass(frozen=True)
class OwnMetric:
    score: Callable[[Any, Any], Any]  # of a sample's outputs and its label: a number, or one for each row
    higher_is_better: bool


@dataclass(frozen=True)
class Task:
    samples: Callable[[], Iterable[Sample]]  # gives the same ones every time, and holds few at once
    source: str  # where they come from, in a few words
    metric: Metric | OwnMetric | None = None  # if None: top-1 for labels or an integer output, or else cosine
    max_loss: float | None = None
    judged_calls: Sequence[int] = ()  # those of `Model.inputs` that are samples, and so show what rounding costs
    overwrites_state: bool = False  # no sample reads what an earlier one has left, so none needs a fresh program
    mask: int | None = None  # the position of the input that is 0 at padding, where outputs are not scored
