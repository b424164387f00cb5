"""How a case or a check ended, before it is made a record."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from edge_cts.reports.failures import Failure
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
    failure: Failure | None = None  # a check may leave it out, and its record then has the verdict's plain one

    @property
    def headline(self) -> str:
        return self.detail.partition("\n")[0]

    def with_note(self, *lines: str, after_headline: str = "") -> Self:
        """The lines go right below the headline, ahead of any log."""
        headline, _, rest = self.detail.partition("\n")
        return replace(self, detail="\n".join(filter(None, (headline + after_headline, *lines, rest))))

    def with_last_line(self, line: str) -> Self:
        return replace(self, detail="\n".join(filter(None, (self.detail, line))))
