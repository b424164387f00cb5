"""Which causes came and went from one release to the next. Cases decide, since a cause may only have a new name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edge_cts.reports.causes import Cause
from edge_cts.reports.records import Record, Verdict


@dataclass(frozen=True)
class Side:
    release: str
    torch: str
    records: Sequence[Record]
    causes: Sequence[Cause]


@dataclass(frozen=True)
class Changes:
    since: str  # the earlier release
    came: list[Cause]  # some case of it was run before, and did not fail
    went: list[Cause]  # every case of it was run again, and none fails
    unsettled: list[Cause]  # on one side only, but on the other its cases were not run, or fail too

    @property
    def by_heading(self) -> dict[str, list[Cause]]:
        return {"came": self.came, "went": self.went, "could not be compared": self.unsettled}


def changes_between(old: Side, new: Side) -> Changes:
    changes = Changes(old.release, [], [], [])
    for cause, healthy in _only_in(new, old):
        (changes.came if any(healthy) else changes.unsettled).append(cause)
    for cause, healthy in _only_in(old, new):
        (changes.went if healthy and all(healthy) else changes.unsettled).append(cause)
    return changes


def _only_in(side: Side, other: Side) -> Iterator[tuple[Cause, list[bool]]]:
    """With, for each of its cases, whether the other side passed or declined it. A limit mends nothing."""
    shared = {(cause.basis, cause.key) for cause in other.causes}
    tried = (record for record in other.records if not record.beyond_limits)
    healthy = {record.key for record in tried if record.verdict in (Verdict.PASS, Verdict.DECLINED)}
    for cause in side.causes:
        if (cause.basis, cause.key) not in shared:
            # With another torch, an `opinfo/` id may mean another sample.
            same = (each for each in cause.failures if side.torch == other.torch or "opinfo" not in each.tags)
            yield cause, [record.key in healthy for record in same]
