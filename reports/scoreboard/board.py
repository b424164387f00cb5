"""An entry for each release of each backend, from any number of results folders."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from edge_cts.reports.answers import Answer, Row, answers, row_key
from edge_cts.reports.causes import Cause, group_failures
from edge_cts.reports.merging import Stored, merge_runs, shards_in
from edge_cts.reports.operators import core_aten, coverage
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run, read_results
from edge_cts.reports.scope import DECLARED_LIMITS
from edge_cts.reports.scoreboard.changes import Changes, Side, changes_between
from edge_cts.reports.scoreboard.profiles import ProfileStanding, profile_standings

_OF_EVERY_RELEASE = "executorch", "torch"
_Pairs = tuple[tuple[str, str], ...]


class _Release(NamedTuple):
    backend: str
    options: _Pairs
    limits_lifted: bool
    versions: _Pairs  # the backend's own first, and the suite's last
    limits: tuple[str, ...]

    @property
    def series(self) -> tuple[str, _Pairs, bool]:
        """What the releases that follow one another share."""
        return self.backend, self.options, self.limits_lifted


@dataclass(frozen=True)
class Line:
    """A setup, or the checks of passes and lowerings."""

    row: Row
    causes: int
    core_aten: int | None  # overloads with a pass and no failure
    profiles: list[ProfileStanding]

    @property
    def core_aten_text(self) -> str:
        return "" if self.core_aten is None else f"{self.core_aten} of {len(core_aten())}"


@dataclass(frozen=True)
class Entry:
    release: str
    answer: Answer
    lines: list[Line]
    causes: list[Cause]
    changes: Changes | None  # since the release before it

    @property
    def name(self) -> str:
        return f"{self.answer.backend} {self.answer.options}".strip()

    @property
    def declared_limits(self) -> str:
        text = self.answer.scope.get(DECLARED_LIMITS)
        return f"{DECLARED_LIMITS}: {text}." if text else ""


def scoreboard(folders: Sequence[Path]) -> list[Entry]:
    """By backend, the newest release first."""
    releases: dict[_Release, list[Stored]] = defaultdict(list)
    for folder in (shard for each in folders for shard in shards_in(each)):
        for release, stored in _by_backend(folder, *read_results(folder)):
            releases[release].append(stored)
    ordered = sorted(releases, key=lambda each: (each.series, *_age(each, releases[each])))
    entries: list[Entry] = []
    for _, own in groupby(ordered, key=lambda release: release.series):
        entries += reversed(list(_entries({release: releases[release] for release in own})))
    return entries


def _by_backend(folder: Path, run: Run, records: Sequence[Record]) -> Iterator[tuple[_Release, Stored]]:
    """Each as if it had been run alone."""
    for name in dict.fromkeys([*run.backends, *(record.backend for record in records)]):
        info = run.backends.get(name)
        versions = dict(info.versions) if info else {}
        versions |= {package: run.versions[package] for package in _OF_EVERY_RELEASE if package in run.versions}
        alone = run.model_copy(update={"backends": {name: info} if info else {}, "versions": versions, "not_run": {}})
        options = tuple(sorted(info.options.items())) if info else ()
        lifted, limits = (info.limits_lifted, tuple(info.limits)) if info else (False, ())
        release = _Release(name, options, lifted, (*versions.items(), ("edge-cts", run.suite_version)), limits)
        yield release, Stored(folder, alone, [record for record in records if record.backend == name])


def _age(release: _Release, stored: Sequence[Stored]) -> tuple[list[Version], float]:
    return [_version(text) for _, text in release.versions], min(each.run.started.timestamp() for each in stored)


def _version(text: str) -> Version:
    """A vendor's may have any form. Such releases are ordered by the dates of their runs."""
    try:
        return Version(text)
    except InvalidVersion:
        return Version("0")


def _entries(releases: dict[_Release, list[Stored]]) -> Iterator[Entry]:
    """Of one backend, the oldest first."""
    shared = set.intersection(*(set(release.versions) for release in releases))
    earlier = None
    for release, stored in releases.items():
        first, *others = release.versions
        label = ", ".join(map(" ".join, [first, *(each for each in others if each not in shared)]))
        run, records = _merged(stored)
        causes, (answer,) = group_failures(run, records), answers(run, records)
        side = Side(label, run.versions.get("torch", "").partition("+")[0], records, causes)
        changes = changes_between(earlier, side) if earlier else None
        yield Entry(label, answer, list(_lines(answer, records, causes, stored)), causes, changes)
        earlier = side


def _merged(stored: Sequence[Stored]) -> tuple[Run, list[Record]]:
    """A certification repeats cases of a level, and adds only those that no other run has."""
    seen: set[object] = set()
    distinct = []
    for each in sorted(stored, key=lambda each: "certify" in each.run.options):
        if "certify" in each.run.options:
            each = each._replace(records=[record for record in each.records if record.key not in seen])
        seen |= {record.key for record in each.records}
        distinct.append(each)
    return merge_runs(distinct)


def _lines(answer: Answer, records: list[Record], causes: list[Cause], stored: Sequence[Stored]) -> Iterator[Line]:
    """Benchmarks and the suite's own references have one only if they failed."""
    by_claim = defaultdict(list)
    for each in stored:
        by_claim[json.dumps(each.run.options.get("certify"), sort_keys=True)].append(each)
    sources = list(map(merge_runs, by_claim.values()))
    counts = Counter(key for cause in causes for key in set(map(row_key, cause.failures)))
    for row in answer.rows:
        key = row.part, row.setup
        if row.part == "cases":
            covered = coverage(record for record in records if row_key(record) == key)["passed"]
            yield Line(row, counts[key], len(covered), profile_standings(row.setup, sources))
        elif row.part == "checks" or row.failed:
            yield Line(row, counts[key], None, [])
