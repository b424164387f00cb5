"""A child says what it is about to do, so that an exception, a crash or a hang is charged to the right party."""

import contextlib
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any


class Stage(StrEnum):
    PREPARE = "prepare"  # the suite's own work: building, exporting, the oracle
    APPROACH = "approach"  # a backend's lowering, on the way to the one pass under test. Trouble here is `invalid`
    LOWER = "lower"  # a backend's lowering, or the pass under test
    LOAD = "load"
    RUN = "run"
    JUDGE = "judge"


Listener = Callable[[Stage | None, dict[str, Any]], None]
_listener: Listener | None = None
_stage = Stage.PREPARE


def enter(stage: Stage, **facts: Any) -> None:
    """Start a stage. `facts` are record fields, such as `ops`, that must outlive a crash."""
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


def note(**facts: Any) -> None:
    """Add facts without leaving the stage."""
    if _listener is not None:
        _listener(None, facts)


def listen(listener: Listener | None) -> None:
    global _listener
    _listener = listener
