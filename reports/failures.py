"""A failure as a value. It is made where it happens, and what compares failures reads no message of the suite's."""

import re
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, ConfigDict

from edge_cts.reference.judging.faults import Fault, FaultKind

_PARTICULARS = re.compile(r"(?<!\w)'[^']*'|\[.*]|\(.*\)|\{.*}|\S*[\d_%]\S*|\b[A-Za-z]\b")
_OPERATOR_OR_CODE = re.compile(r"\b\w+::\w+|\b0x:?[0-9a-f]{1,4}\b|\bSIG[A-Z]+")
# ExecuTorch's exceptions carry only a code. The lines that its C++ logged tell their causes apart.
_BARE_CODE = re.compile(r"error:? 0x")
_NO_REASON = re.compile(r"\w+: [^:]*\bfail[^:]*", re.IGNORECASE)  # such as "Error: Failed to compile."
_LOG_LABELS = re.compile(r"^(?:\[[^]]*]:?\s*|<E>\s*)+")
_NATIVE_LINE = re.compile(r"^ *\[\w+\.(?:cpp|h):\d+\] (.+)", re.MULTILINE)
_NATIVE_PLACE = re.compile(r"\[(\w+\.(?:cpp|cc|h):\d+)]")


class Stage(StrEnum):
    PREPARE = "prepare"  # the suite's own work: building, exporting, the oracle
    APPROACH = "approach"  # a backend's lowering, on the way to the one pass under test. Trouble here is `invalid`
    LOWER = "lower"  # a backend's lowering, or the pass under test
    LOAD = "load"
    RUN = "run"
    JUDGE = "judge"


class Ending(StrEnum):
    """How work ended that gave no result."""

    RAISED = "raised"
    DIED = "died"
    KILLED = "killed"  # by SIGKILL, which comes from outside: as a rule, from a system that is short of memory
    OVER_MEMORY = "over-memory"  # the suite's own limit
    TIMED_OUT = "timed-out"

    @property
    def is_death(self) -> bool:
        return self not in (Ending.RAISED, Ending.TIMED_OUT)


class Failure(BaseModel):
    """A record's `failure`. That of a wrong result is in the judge's stage, and has the fields of its first fault."""

    model_config = ConfigDict(extra="allow", frozen=True)

    stage: Stage
    kind: FaultKind | Ending
    message: str  # one line, without what the suite adds to it in a record's detail
    exception: str = ""  # its type
    origin: tuple[str, ...] = ()  # the files and lines where it was raised and logged
    logged: str = ""  # the reason, if the message has only a code, or says only that something failed
    call: int | None = None
    output: str = ""
    worst: str = ""
    nonfinite: bool = False
    only_with: tuple[str, ...] = ()  # the export settings with which the model is right

    @classmethod
    def of(cls, fault: Fault) -> Self:
        return cls(stage=Stage.JUDGE, **{name: value for name, value in vars(fault).items() if name != "outside"})

    @classmethod
    def raised(cls, stage: Stage, message: str, exception: str, raised_at: str, printed: str, cause: str = "") -> Self:
        """`cause` is the first of the errors that were logged just before."""
        logged_at = sorted(set(_NATIVE_PLACE.findall(printed))) if stage in (Stage.LOAD, Stage.RUN) else []
        origin, logged = tuple(filter(None, (raised_at, *logged_at))), ""
        if (has_code := _BARE_CODE.search(message)) or _NO_REASON.fullmatch(message):
            line = _NATIVE_LINE.search(printed) if has_code and not cause else None
            logged = line[1] if line else _LOG_LABELS.sub("", cause)
        return cls(stage=stage, kind=Ending.RAISED, message=message, exception=exception, origin=origin, logged=logged)

    @property
    def signature(self) -> tuple[str, ...]:
        """What one defect shows in any model: without the names, sizes and values that are the model's."""
        if isinstance(self.kind, FaultKind):
            return self.stage, self.kind
        words = re.findall(r"[A-Za-z]+", _PARTICULARS.sub(" ", self.message))
        return self.stage, self.kind, *words, *_OPERATOR_OR_CODE.findall(self.message), *self.origin

    def repeats(self, other: "Failure") -> bool:
        """Of two programs for one model, where names and sizes agree too. Only a wrong result's figures may differ."""
        if (self.stage, self.kind, self.call, self.output) != (other.stage, other.kind, other.call, other.output):
            return False
        return self.call is not None or self.message == other.message
