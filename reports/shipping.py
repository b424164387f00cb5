"""Which to ship: the ways in which one model was run, and the fastest that is known to be good enough."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from edge_cts.reports.models import Cells, cells, name_of
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import Run
from edge_cts.reports.summary import has_own_latency, is_emulated, is_model


@dataclass(frozen=True)
class Choice:
    model: str
    headings: Sequence[str]
    rows: Sequence[Cells]
    advice: Sequence[str]  # a line for each target, since times on different machines decide nothing


def choices(run: Run, records: Iterable[Record]) -> list[Choice]:
    """One for each of the user's models that ran on several backends or precisions."""
    by_model = defaultdict(list)
    for record in records if run.options.get("models") else ():
        if is_model(run, record):
            by_model[record.id].append(record)
    several = {model: own for model, own in by_model.items() if len({(r.backend, r.precision) for r in own}) > 1}
    return [_choice(run, model, own) for model, own in several.items()]


def _choice(run: Run, model: str, records: Sequence[Record]) -> Choice:
    metric = next((str(each.evaluation.metric) for each in records if each.evaluation), "accuracy")
    targets = list(dict.fromkeys(record.target for record in records))
    advice = [
        f"On {target}: " * (len(targets) > 1) + " ".join(_advice(run, [r for r in records if r.target == target]))
        for target in targets
    ]
    headings = [metric if name == "accuracy" else name for name in Cells._fields]
    return Choice(model, headings, [cells(run, record) for record in records], advice)


def _advice(run: Run, records: Sequence[Record]) -> Iterator[str]:
    passed = [record for record in records if record.verdict is Verdict.PASS]
    good = [record for record in passed if _is_good_enough(record)]
    timed = sorted((each for each in good if has_own_latency(run, each)), key=lambda each: each.metrics["latency_ms"])
    stated = any(each.evaluation and each.evaluation.max_loss is not None for each in records)
    quality = "meets the requirement" if stated else "is right"
    if not timed:
        yield f"None can be named: none that {quality} was timed on real kernels." if passed else "None passed."
    else:
        yield f"Ship {name_of(timed[0])}: the fastest that {quality}."
        if len(timed) > 1 and not _is_clearly_faster(*timed[:2]):
            yield f"These times do not tell it from {name_of(timed[1])}."
        if timed[0].left_out:
            yield f"Not judged: {timed[0].left_out}."
    if emulated := [name_of(each) for each in good if is_emulated(run, each)]:
        yield f"Emulated, so not ranked: {', '.join(emulated)}."
    if unknown := [name_of(each) for each in passed if not _is_good_enough(each)]:
        yield f"Quantized, so not ranked without data and --max-loss: {', '.join(unknown)}."


def _is_good_enough(record: Record) -> bool:
    """Of a pass. A model that arrives quantized is the same in every row, and is its owner's choice."""
    return record.meets_requirement or record.arrived_quantized or not record.is_quantized


def _is_clearly_faster(first: Record, second: Record) -> bool:
    high, low = first.metrics.get("latency_high_ms"), second.metrics.get("latency_low_ms")
    return high is not None and low is not None and high < low
