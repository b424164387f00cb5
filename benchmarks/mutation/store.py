"""What has been measured so far. It is kept on disk, so that any run can be stopped and taken up again."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import diskcache

from mutation.sources import Line


@dataclass(frozen=True)
class Trial:
    """One job of the level: a check, a case, or a pack of cases."""

    names: tuple[str, ...]  # the ids of the cases, or the label of the check
    precision: str | None = None  # of cases

    def __str__(self) -> str:
        return f"{self.precision} {','.join(self.names)}" if self.precision else self.names[0]


@dataclass(frozen=True)
class Reach:
    trial: Trial
    lines: frozenset[Line]
    seconds: float  # of CPU


class Effect(IntEnum):
    """Of a mutant on a trial. On several, it is the greatest."""

    NONE = 0
    OTHER_PROGRAM = 1  # or another verdict that fails no run
    DECLINED = 2  # what passed is declined
    CAUGHT = 3  # a failure that no known defect excuses, where the original has none


@dataclass(frozen=True)
class Finding:
    effect: Effect
    detail: str = ""


class Store:
    def __init__(self, folder: Path) -> None:
        self.reach = diskcache.Index(str(folder / "reach"))  # by trial; under "", what starting the backend runs
        self.originals = diskcache.Index(str(folder / "originals"))  # programs' digests and verdicts, with no mutant
        self.findings = diskcache.Index(str(folder / "findings"))  # by mutant, and in that by trial

    def reached(self) -> set[Line]:
        return set().union(*(each.lines for each in self.reach.values()))
