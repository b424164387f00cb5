"""Can I ship on this backend? A yes needs a whole run, on real kernels, with passes and no failure of any kind.

A quantized model gets one only if it meets a requirement on its user's data. Its pass alone says that it is faithful to
its quantized graph, and not that it is accurate.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from edge_cts.reports.causes import Waivers, group_failures
from edge_cts.reports.operators import topic_of
from edge_cts.reports.records import Record, Setup, Verdict
from edge_cts.reports.runs import Options, Run
from edge_cts.reports.scope import extent, terms
from edge_cts.reports.summary import faithful_models, is_emulated, is_model, is_only_faithful, short_names
from edge_cts.reports.text import clipped, counted, some_of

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
_MODELS_NAMED = 6


@dataclass
class Row:
    """The verdicts of a backend's cases on one setup, or of its benchmarks or checks."""

    part: Part
    setup: Setup
    label: str = ""
    counts: Counter[Verdict] = field(default_factory=Counter)
    known: int = 0
    waived: int = 0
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


class Wrong(NamedTuple):
    """What a backend gets silently wrong, most often first."""

    operators: list[str]  # and models
    graphs: list[str]  # the id of the simplest for each cause, since a row such as `chain/*` tells nothing


@dataclass(frozen=True)
class Answer:
    backend: str
    outcome: Outcome
    headline: str
    reason: str
    limits: list[str]  # what keeps the run from speaking for the backend as a whole
    rows: list[Row]
    quantized: list[str]  # a line for each quantized model that passed, but was held to no requirement
    models: list[str]  # a line for those that passed, and one for those that did not
    scope: dict[str, str]  # what was left out or granted, by label
    wrong: Wrong

    @property
    def options(self) -> str:
        """Such as `KEY=VALUE`, where all rows ran with the same. Otherwise the rows' labels have them."""
        distinct = {row.setup.options for row in self.rows if row.setup.precision}
        return " ".join(map("=".join, distinct.pop())) if len(distinct) == 1 else ""


def answers(run: Run, records: Iterable[Record], waivers: Waivers | None = None) -> list[Answer]:
    """One for each backend of the run, even if it has no record."""
    rows: dict[tuple[Part, Setup], Row] = {}
    by_backend: dict[str, list[Record]] = {name: [] for name in run.backends}
    for record in records:
        key = row_key(record)
        row = rows.get(key) or rows.setdefault(key, Row(*key))
        row.counts[record.verdict] += 1
        row.known += bool(record.verdict.failed and record.known_defect)
        row.waived += bool(record.verdict.failed and waivers and record.key in waivers)
        row.emulated |= not record.is_check and is_emulated(run, record)
        row.unjudged_models += record.verdict in (Verdict.DECLINED, Verdict.INVALID) and is_model(run, record)
        row.partial_models += bool(record.left_out)
        by_backend.setdefault(record.backend, []).append(record)
    names = short_names(setup for _, setup in rows)
    ordered = sorted(rows.values(), key=lambda row: (list(_PARTS).index(row.part), row.setup))
    for row in ordered:
        row.label = f"{names[row.setup]} {_PARTS[row.part]}".strip()
        row.limits = list(_limits_of_row(run, row)) if row.part == "cases" else []
    return [
        _answer(run, name, [row for row in ordered if row.setup.backend == name], own, names)
        for name, own in sorted(by_backend.items())
    ]


def row_key(record: Record) -> tuple[Part, Setup]:
    return part_of(record), Setup(record.backend, "", "", "", ()) if record.is_check else record.setup


def part_of(record: Record) -> Part:
    if record.is_check:
        return "references" if record.implementation == "reference" else "checks"
    return "benchmarks" if record.kind == "latency" else "cases"


def _answer(run: Run, backend: str, rows: list[Row], records: list[Record], names: dict[Setup, str]) -> Answer:
    models = [record for record in records if is_model(run, record)]
    limits = list(_limits(run, [row for row in rows if row.part == "cases"]))
    return Answer(
        backend,
        *_conclusion(rows, limits, [record for record in models if is_only_faithful(record)]),
        limits,
        rows,
        quantized=faithful_models(run, models),
        models=list(_named_models(models, names)),
        scope=extent(run, backend, records) | terms(run, backend, records),
        wrong=_wrong(run, records),
    )


def _conclusion(rows: Sequence[Row], limits: list[str], faithful: Sequence[Record]) -> tuple[Outcome, str, str]:
    """With its headline and its reason."""
    if any(row.failed for row in rows):
        return "no", "No", _failures(rows)
    cases = [row for row in rows if row.part == "cases"]
    passed, declined = sum(row.passed for row in cases), sum(row.declined for row in cases)
    took = f"{counted(passed, 'case')} passed and none failed." if cases else "Nothing failed."
    took += f" It declined {declined:,} ({declined / (passed + declined):.0%})." if declined else ""
    only_models = limits == [_ONLY_MODELS] and all(row.passed == row.counts.total() for row in cases)
    if limits and not only_models:
        return "unproven", "Not proven", took
    if faithful:
        measured = all(record.evaluation for record in faithful)
        return "unproven", "Accuracy measured, not judged" if measured else "Faithful, accuracy unknown", took
    return "yes", "Yes, for these models" if only_models else "Yes, for what it takes" if declined else "Yes", took


def _failures(rows: Sequence[Row]) -> str:
    failed, wrong = sum(row.failed for row in rows), sum(row.counts[Verdict.WRONG_RESULT] for row in rows)
    kinds = {"silently wrong": wrong, "with an error, crash or timeout": failed - wrong}
    how = " and ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    excuses = {"Known defects explain": sum(r.known for r in rows), "Waivers excuse": sum(r.waived for r in rows)}
    news = "".join(
        f" {by} {'them all' if count == failed else f'{count:,}'}." for by, count in excuses.items() if count
    )
    return f"{counted(failed, 'case')} failed: {how}.{news}"


def _named_models(models: Sequence[Record], names: dict[Setup, str]) -> Iterator[str]:
    """A model that fared differently on some setup is named with each."""
    by_fate: dict[str, list[Record]] = {"Passed": [], "Failed": [], "Declined": [], "Invalid": []}
    for record in models:
        passed = record.verdict is Verdict.PASS
        by_fate["Passed" if passed else "Failed" if record.verdict.failed else record.verdict.capitalize()].append(
            record
        )
    fates = Counter(id for own in by_fate.values() for id in {record.id for record in own})
    for fate, own in by_fate.items():
        if named := dict.fromkeys(each.id + f" ({names[each.setup]})" * (fates[each.id] > 1) for each in own):
            yield f"{fate}: {some_of(list(named), _MODELS_NAMED)}."


def _wrong(run: Run, records: Sequence[Record]) -> Wrong:
    silent = [(each, topic_of(each)) for each in records if each.verdict is Verdict.WRONG_RESULT]
    operators = Counter(topic.name for _, topic in silent if topic.group in ("operator", "model"))
    causes = group_failures(run, (record for record, topic in silent if topic.group == "graph"))
    graphs = dict.fromkeys(cause.failures[0].id for cause in causes)
    return Wrong([name for name, _ in operators.most_common()], list(graphs))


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
