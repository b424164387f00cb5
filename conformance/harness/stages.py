"""A child says what it is about to do, so that an exception, a crash or a hang is charged to the right party."""

from collections.abc import Callable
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


def enter(stage: Stage, **facts: Any) -> None:
    """Start a stage. `facts` are record fields, such as `ops`, that must outlive a crash."""
    if _listener is not None:
        _listener(stage, facts)


def note(**facts: Any) -> None:
    """Add facts without leaving the stage."""
    if _listener is not None:
        _listener(None, facts)


def listen(listener: Listener | None) -> None:
    global _listener
    _listener = listener
