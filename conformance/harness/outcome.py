"""How a case or a check ended, before it is made a record."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from edge_cts.reports.records import Blame, Verdict


@dataclass(frozen=True)
class Outcome:
    """The first line of `detail` must stand alone."""

    verdict: Verdict
    detail: str = ""
    ops: Sequence[str] = ()
    delegated: float | None = None
    blame: Blame | None = None  # for a failure; "backend" if left out
    metrics: dict[str, float] = field(default_factory=dict)
