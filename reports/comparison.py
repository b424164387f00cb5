"""What changed from one run to another, and which changes are regressions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.scope import changed_limits
from edge_cts.reports.slowdowns import slowdowns
from edge_cts.reports.status import gaps, unjudged_models
from edge_cts.reports.summary import alerts
from edge_cts.reports.text import counted

# A smaller share of the bound counts as this much: an error can double there from the order of a sum alone.
_DRIFT_FLOOR = 0.05
_DELEGATION_SLACK = 0.05


class Finding(Enum):
    """In the order of a report. The value is the heading, and whether it is a regression."""

    NEW_FAILURE = "New failures", True
    NOW_SILENT = "Errors that became wrong results", True
    NEWLY_DECLINED = "Newly declined: a silent fall back to the CPU", True
    LESS_DELEGATED = "Models with less delegated", True
    LESS_ACCURATE = "Accuracy drift: worse", True
    SLOWER = "Slower", True
    LOST = "Not run, since NEW is incomplete or lacks the backend", True
    INCONCLUSIVE = "Too noisy to judge", False
    FIXED = "Fixed", False
    FIXED_BY_DECLINING = "Fixed by declining", False
    NEWLY_DELEGATED = "Newly delegated", False
    MORE_ACCURATE = "Accuracy drift: better", False
    FAILS_DIFFERENTLY = "Still failing, with another verdict", False
    UNJUDGED = "Invalid in one of the runs", False
    RESAMPLED = "Changed, but OpInfo's samples differ between versions of torch", False
    REMOVED = "Only in OLD", False
    ADDED = "Only in NEW", False

    def __init__(self, heading: str, regression: bool) -> None:
        self.heading, self.regression = heading, regression


@dataclass(frozen=True)
class Change:
    finding: Finding
    old: Record | None
    new: Record | None
    description: str

    @property
    def record(self) -> Record:
        record = self.new or self.old
        assert record is not None
        return record


@dataclass(frozen=True)
class Comparison:
    shared: int  # records that both runs hold
    still_failing: int
    changes: dict[Finding, list[Change]]  # only the findings that occur
    notes: list[str]  # how the runs differ
    gaps: list[str]  # why it is no success even without a regression

    @property
    def regressions(self) -> int:
        return sum(len(changes) for finding, changes in self.changes.items() if finding.regression)


def compare_runs(
    old_run: Run, old: Sequence[Record], new_run: Run, new: Sequence[Record], drift: float, latency: bool = True
) -> Comparison:
    before, after = ({record.key: record for record in records} for records in (old, new))
    pairs = [(before[key], record) for key, record in after.items() if key in before]
    # Another seed gives other data, and so other errors.
    factor = drift if old_run.seed == new_run.seed else math.inf
    found = [change for pair in pairs for change in _changes(*pair, factor)]
    if _release(old_run, "torch") != _release(new_run, "torch"):
        found = [_resampled(change) if "opinfo" in change.record.tags else change for change in found]
    found += [_added(record) for key, record in after.items() if key not in before]
    found += [_removed(record, new_run) for key, record in before.items() if key not in after]
    found.sort(key=lambda change: (change.record.setup, change.record.id))
    for slowdown in slowdowns(old, new, latency):
        if slowdown.significant or slowdown.inconclusive:
            finding = Finding.SLOWER if slowdown.significant else Finding.INCONCLUSIVE
            found.append(Change(finding, before.get(slowdown.record.key), slowdown.record, slowdown.description))
    changes = {finding: own for finding in Finding if (own := [each for each in found if each.finding is finding])}
    still_failing = sum(first.verdict.failed and second.verdict.failed for first, second in pairs)
    notes = [*_notes(old_run, new_run), *([] if latency else ["--no-latency: latencies are not compared"])]
    unproven = _gaps(old_run, new_run, new) + _too_noisy(changes.get(Finding.INCONCLUSIVE, []))
    return Comparison(len(pairs), still_failing, changes, notes, unproven)


def _too_noisy(inconclusive: Sequence[Change]) -> list[str]:
    # A baseline says nothing of what was asked about, and the slow one often has time for few rounds.
    count = sum(not change.record.is_baseline for change in inconclusive)
    return [f"{counted(count, 'timing')} too noisy to judge, so a slowdown is not ruled out"] if count else []


def _gaps(old_run: Run, new_run: Run, new: Sequence[Record]) -> list[str]:
    # A failure is a verdict too, and can be compared.
    judged = new_run.complete and any(record.verdict.failed for record in new)
    of_new = unjudged_models(new_run, new) if judged else gaps(new_run, new)
    return ([] if old_run.complete else ["in OLD, the run is incomplete"]) + [f"in NEW, {gap}" for gap in of_new]


def _changes(old: Record, new: Record, drift: float) -> Iterator[Change]:
    if old.verdict is not new.verdict:
        failure = new if new.verdict.failed else old
        known = f" (known defect {failure.known_defect})" if failure.known_defect else ""
        why = f": {new.headline}" if new.headline else ""
        yield Change(_transition(old.verdict, new.verdict), old, new, f"{old.verdict} -> {new.verdict}{known}{why}")
    elif new.verdict is Verdict.PASS:
        # A case about operators passes only if they are delegated. A model passes if anything is.
        is_model = new.of_model or new.kind == "latency"
        first, second = old.delegated, new.delegated
        if is_model and first is not None and second is not None and first - second > _DELEGATION_SLACK:
            yield Change(Finding.LESS_DELEGATED, old, new, f"{first:.0%} -> {second:.0%} of the nodes")
        if worse := _drift(old, new, drift):
            yield Change(Finding.LESS_ACCURATE, old, new, worse.format(old.metrics, new.metrics))
        elif better := _drift(new, old, drift):
            yield Change(Finding.MORE_ACCURATE, old, new, better.format(old.metrics, new.metrics))


def _transition(old: Verdict, new: Verdict) -> Finding:
    if new.failed and old.failed:
        return Finding.NOW_SILENT if new is Verdict.WRONG_RESULT else Finding.FAILS_DIFFERENTLY
    if new.failed:
        return Finding.NEW_FAILURE
    if Verdict.INVALID in (old, new):
        return Finding.UNJUDGED
    if old.failed:
        return Finding.FIXED if new is Verdict.PASS else Finding.FIXED_BY_DECLINING
    return Finding.NEWLY_DELEGATED if new is Verdict.PASS else Finding.NEWLY_DECLINED


def _drift(better: Record, worse: Record, factor: float) -> str:
    """How to describe it, if the error of `worse` is over `factor` times the other's."""
    low, high = better.metrics, worse.metrics
    if high.get("bound_used", 0) > factor * max(low.get("bound_used", math.inf), _DRIFT_FLOOR):
        return "{0[bound_used]:.3g} -> {1[bound_used]:.3g} of the bound"
    if low.get("sqnr_db", -math.inf) - high.get("sqnr_db", math.inf) > 20 * math.log10(factor):
        return "SQNR against float {0[sqnr_db]:.1f} -> {1[sqnr_db]:.1f} dB"
    return ""


def _release(run: Run, package: str) -> str:
    return run.versions.get(package, "").partition("+")[0]


def _resampled(change: Change) -> Change:
    """The id may stand for another case now, but most do not, so a new failure still counts."""
    new_failure = change.finding.regression and change.record.verdict.failed
    return change if new_failure else replace(change, finding=Finding.RESAMPLED)


def _added(record: Record) -> Change:
    if record.verdict.failed and not record.known_defect:
        return Change(Finding.NEW_FAILURE, None, record, f"not in OLD -> {record.verdict}: {record.headline}")
    return Change(Finding.ADDED, None, record, record.verdict.value)


def _removed(record: Record, new_run: Run) -> Change:
    lost = not new_run.complete or record.backend in new_run.not_run
    return Change(Finding.LOST if lost else Finding.REMOVED, record, None, f"was {record.verdict}")


def _notes(old: Run, new: Run) -> Iterator[str]:
    first, second = (
        {"edge-cts": run.suite_version, **run.versions, "instruction set": run.machine.get("instruction_set")}
        | {"level": run.options.get("level")}
        for run in (old, new)
    )
    for name, value in first.items():
        if value and second.get(name) not in (None, value):
            yield f"{name} {value} -> {second[name]}"
    yield from changed_limits(old, new)
    if old.seed != new.seed:
        yield f"seed {old.seed} -> {new.seed}: the data differ, so accuracy is not compared"
    for name, run in (("OLD", old), ("NEW", new)):
        yield from (f"{name}: {alert}" for alert in alerts(run))
