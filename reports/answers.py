"""Can I ship on this backend? A yes needs a whole run, on real kernels, with passes and no failure of any kind.

A quantized model gets one only if it meets a requirement on its user's data. Its pass alone says that it is faithful to
its quantized graph, and not that it is accurate.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from edge_cts.reports.records import Record, Setup, Verdict
from edge_cts.reports.runs import Options, Run
from edge_cts.reports.summary import faithful_models, is_emulated, is_model, is_only_faithful, short_names
from edge_cts.reports.text import clipped, counted

Outcome = Literal["yes", "no", "unproven"]
Part = Literal["cases", "benchmarks", "checks", "references"]

_PARTS: dict[Part, str] = {
    "cases": "",
    "benchmarks": "benchmarks",
    "checks": "passes and lowerings",
    "references": "reference passes",
}
_INCOMPLETE = "the run is incomplete"
_ONLY_MODELS = "only the given models ran"
_INVALID_SHARE = 0.05


@dataclass
class Row:
    """The verdicts of a backend's cases on one setup, or of its benchmarks or checks."""

    part: Part
    setup: Setup
    label: str = ""
    counts: Counter[Verdict] = field(default_factory=Counter)
    known: int = 0
    unjudged_models: int = 0  # declined or invalid
    partial_models: int = 0
    emulated: bool = False
    limits: list[str] = field(default_factory=list)

    @property
    def passed(self) -> int:
        return self.counts[Verdict.PASS]

    @property
    def declined(self) -> int:
        return self.counts[Verdict.DECLINED]

    @property
    def invalid(self) -> int:
        return self.counts[Verdict.INVALID]

    @property
    def failed(self) -> int:
        return sum(count for verdict, count in self.counts.items() if verdict.failed)


@dataclass(frozen=True)
class Answer:
    backend: str
    outcome: Outcome
    headline: str
    reason: str
    limits: list[str]  # what keeps the run from speaking for the backend as a whole
    rows: list[Row]
    quantized: list[str]  # a line for each quantized model that passed, but was held to no requirement

    @property
    def options(self) -> str:
        """Such as `KEY=VALUE`, where all rows ran with the same. Otherwise the rows' labels have them."""
        distinct = {row.setup.options for row in self.rows if row.setup.precision}
        return " ".join(map("=".join, distinct.pop())) if len(distinct) == 1 else ""


def answers(run: Run, records: Iterable[Record]) -> list[Answer]:
    """One for each backend of the run, even if it has no record."""
    rows: dict[tuple[Part, Setup], Row] = {}
    faithful: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        part = part_of(record)
        key = part, Setup(record.backend, "", "", "", ()) if record.is_check else record.setup
        row = rows.get(key) or rows.setdefault(key, Row(*key))
        row.counts[record.verdict] += 1
        row.known += bool(record.verdict.failed and record.known_defect)
        row.emulated |= not record.is_check and is_emulated(run, record)
        row.unjudged_models += record.verdict in (Verdict.DECLINED, Verdict.INVALID) and is_model(run, record)
        row.partial_models += bool(record.left_out)
        if is_only_faithful(record):
            faithful[record.backend].append(record)
    names = short_names(setup for _, setup in rows)
    by_backend: dict[str, list[Row]] = {name: [] for name in run.backends}
    for row in sorted(rows.values(), key=lambda row: (list(_PARTS).index(row.part), row.setup)):
        row.label = f"{names[row.setup]} {_PARTS[row.part]}".strip()
        row.limits = list(_limits_of_row(run, row)) if row.part == "cases" else []
        by_backend.setdefault(row.setup.backend, []).append(row)
    return [_answer(run, name, own, faithful[name]) for name, own in sorted(by_backend.items())]


def part_of(record: Record) -> Part:
    if record.is_check:
        return "references" if record.implementation == "reference" else "checks"
    return "benchmarks" if record.kind == "latency" else "cases"


def _answer(run: Run, backend: str, rows: list[Row], faithful: list[Record]) -> Answer:
    quantized = faithful_models(run, faithful)
    cases = [row for row in rows if row.part == "cases"]
    limits = list(_limits(run, cases))
    passed, declined = sum(row.passed for row in cases), sum(row.declined for row in cases)
    if any(row.failed for row in rows):
        return Answer(backend, "no", "No", _failures(rows), limits, rows, quantized)
    took = f"{counted(passed, 'case')} passed and none failed." if cases else "Nothing failed."
    took += f" It declined {declined:,} ({declined / (passed + declined):.0%})." if declined else ""
    only_models = limits == [_ONLY_MODELS] and all(row.passed == row.counts.total() for row in cases)
    if limits and not only_models:
        return Answer(backend, "unproven", "Not proven", took, limits, rows, quantized)
    if quantized:
        measured = all(record.evaluation for record in faithful if is_model(run, record))
        headline = "Accuracy measured, not judged" if measured else "Faithful, accuracy unknown"
        return Answer(backend, "unproven", headline, took, limits, rows, quantized)
    headline = "Yes, for these models" if only_models else "Yes, for what it takes" if declined else "Yes"
    return Answer(backend, "yes", headline, took, limits, rows, quantized)


def _failures(rows: Sequence[Row]) -> str:
    failed, known = sum(row.failed for row in rows), sum(row.known for row in rows)
    wrong = sum(row.counts[Verdict.WRONG_RESULT] for row in rows)
    kinds = {"silently wrong": wrong, "with an error, crash or timeout": failed - wrong}
    how = " and ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    news = f" Known defects explain {'them all' if known == failed else f'{known:,}'}." if known else ""
    return f"{counted(failed, 'case')} failed: {how}.{news}"


def _limits(run: Run, cases: Sequence[Row]) -> Iterator[str]:
    if not run.complete:
        yield _INCOMPLETE
    if not cases:
        yield "no conformance case was executed"
    affected: dict[str, list[str]] = defaultdict(list)
    for row in cases:
        for limit in row.limits:
            affected[limit].append(row.label)
    for limit, labels in affected.items():
        yield limit if len(labels) == len(cases) else f"{limit} ({', '.join(labels)})"


def _limits_of_row(run: Run, row: Row) -> Iterator[str]:
    # Of merged runs, the widest speaks: a standard run is no narrower for a few cases added to it.
    yield from min((list(_narrowings(each)) for each in run.merged_options.get(row.setup, [run.options])), key=len)
    if row.emulated:
        yield "emulated, not run on a device"
    if row.partial_models:
        yield f"{counted(row.partial_models, 'model')} judged only in part"
    if row.declined == row.counts.total():
        yield "every case was declined"
    elif not row.passed and not row.failed:
        yield "no case passed"
    elif row.invalid > _INVALID_SHARE * row.counts.total():
        yield f"{counted(row.invalid, 'case')} could not be judged"
    elif row.unjudged_models:
        yield f"{counted(row.unjudged_models, 'model')} declined or invalid"


def _narrowings(options: Options) -> Iterator[str]:
    if options.get("models"):
        yield _ONLY_MODELS
    elif options.get("profiles"):
        yield f"only the cases of the profiles {_listed(options['profiles'])}"
    elif "fuzz_minutes" in options:
        yield "only random graphs ran"
    elif options.get("case"):
        yield "filtered with --case"
    elif options.get("level") == "smoke":
        yield "smoke level only"
    elif options.get("level") not in ("standard", "full"):
        yield "not a run of the standard level"
    if options.get("keyword"):
        yield f"filtered with -k {_listed(options['keyword'])}"
    if options.get("narrowed"):
        yield f"filtered with {_listed(options['narrowed'])}"
    if (shard := options.get("shard")) and "".join(str(shard).split()) != "1/1":
        yield f"only shard {shard}"


def _listed(value: object) -> str:
    return clipped(", ".join(map(str, value)) if isinstance(value, list) else str(value), 80)
