"""A check holds one implementation of a pass or lowering against the reference, on one case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from edge_cts.reports.records import Blame, Verdict

Level = Literal["smoke", "standard", "full"]


@dataclass(frozen=True)
class Outcome:
    """What a check found. The first line of `detail` must stand alone."""

    verdict: Verdict
    detail: str = ""
    ops: Sequence[str] = ()
    delegated: float | None = None
    blame: Blame | None = None  # for a failure; "backend" if left out
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    id: str  # starts with passes/ or lowerings/; letters, digits and _ / . - only
    backend: str  # selects the check, and the fork server that runs it
    implementation: str  # "reference", a short name for a real one, or a user's module:name
    run: Callable[[], Outcome]  # pickled to a child: a functools.partial of a module-level function
    level: Level = "standard"
    precision: str | None = None
    target: str | None = None
    emulated: bool = False


# Takes the module:name values of the suite's option. With none, it checks the reference and the real ones.
Suite = Callable[[Sequence[str]], Iterable[Check]]
