"""How a job ended, in a child or on a device."""

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Self, TypeVar

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.errors import UsageError, first_line, root_cause
from edge_cts.conformance.harness.output import shortened
from edge_cts.conformance.harness.stages import Facts
from edge_cts.reports.failures import Ending, Stage

T = TypeVar("T", covariant=True)
Other = TypeVar("Other")


@dataclass(frozen=True)
class Trouble:
    """Why a job gave no value. An exception itself may not survive pickling, so this describes it."""

    kind: Ending
    message: str = "it took too long"
    classes: tuple[str, ...] = ()  # the exception's type, and then its bases
    raised_at: str = ""
    trace: str = ""
    of_the_case: bool = False  # the exception came from the case or model itself
    refusal: UsageError | Unavailable | None = None
    rest_of_message: str = ""  # the exception's, after the first line

    @classmethod
    def of(cls, error: Exception, of_the_case: bool, refusal: UsageError | Unavailable | None = None) -> Self:
        cause, frame = root_cause(error), traceback.extract_tb(error.__traceback__, limit=-1)[0]
        classes = tuple(each.__name__ for each in type(cause).__mro__)
        trace = shortened("".join(traceback.format_exception(error, limit=-6)))
        raised_at = f"{Path(frame.filename).name}:{frame.lineno}"
        rest = shortened(str(cause).strip().partition("\n")[2])
        return cls(Ending.RAISED, first_line(cause), classes, raised_at, trace, of_the_case, refusal, rest)

    @property
    def exception(self) -> str:
        return self.classes[0] if self.classes else ""

    def is_a(self, exception: type[Exception]) -> bool:
        return exception.__name__ in self.classes

    @property
    def out_of_memory(self) -> bool:
        return self.is_a(MemoryError) or self.kind in (Ending.KILLED, Ending.OVER_MEMORY)


@dataclass(frozen=True)
class Reply(Generic[T]):
    result: T | Trouble
    stage: Stage = Stage.PREPARE  # the last that the job entered
    facts: Facts = field(default_factory=lambda: Facts())
    log: str = ""
    cached: bool = False

    @property
    def trouble(self) -> Trouble | None:
        return self.result if isinstance(self.result, Trouble) else None

    @property
    def ok(self) -> bool:
        return self.trouble is None

    @property
    def why(self) -> str:
        return self.trouble.message if self.trouble else ""

    @property
    def value(self) -> T:
        assert not isinstance(self.result, Trouble), self.why
        return self.result

    def value_or(self, default: Other) -> T | Other:
        return default if isinstance(self.result, Trouble) else self.result

    def holding(self, result: Other | Trouble) -> "Reply[Other]":
        return Reply(result, self.stage, self.facts, self.log, self.cached)
