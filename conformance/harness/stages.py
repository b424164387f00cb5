"""A child says what it is about to do, so that an exception, a crash or a hang is charged to the right party."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypedDict, Unpack

from edge_cts.backends.inspection.remedy_inspector import Candidate
from edge_cts.reports.failures import Stage as Stage
from edge_cts.reports.records import Blame


class Facts(TypedDict, total=False):
    """What a job says on its way, so that it outlives a crash."""

    case: str  # of a pack, the one in hand
    ops: Sequence[str]
    flow: str  # how the model in hand is lowered
    delegated: float | None
    blame: Blame
    files: Sequence[str] | None  # that a lowering has used
    fingerprints: Sequence[tuple[str, str]]
    reused: bool  # a device's worker had run another program
    withheld: Sequence[tuple[str, str]]  # the operators that were taken from a partitioner, each with the reason
    borders: Sequence[tuple[int, Sequence[str]]]  # of each partitioned graph: its delegates, and the calls outside
    candidates: Sequence[Candidate]  # the nodes that a remedy could keep from the partitioner
    script: str  # the lines of the remedy that is being tried
    current_pass: str | None
    current_builder: str | None
    kernel: str  # the one that is being tried alone


Listener = Callable[[Stage, Facts], None]
_listener: Listener | None = None
_stage = Stage.PREPARE


def enter(stage: Stage, **facts: Unpack[Facts]) -> None:
    global _stage
    _stage = stage
    if _listener is not None:
        _listener(stage, facts)


@contextlib.contextmanager
def judging() -> Iterator[None]:
    """For the judge's work within another stage. What it raises is left in the judge's."""
    outer = _stage
    enter(Stage.JUDGE)
    yield
    enter(outer)


def note(**facts: Unpack[Facts]) -> None:
    """Add facts without leaving the stage."""
    enter(_stage, **facts)


def listen(listener: Listener | None) -> None:
    global _listener, _stage
    _listener, _stage = listener, Stage.PREPARE
