"""A model's row: its verdict, accuracy, share delegated, latency and size on one backend, precision and target."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run
from edge_cts.reports.summary import has_own_latency, is_emulated, is_model

_SQNR = "SQNR in dB"
_EXACT_DB = 160  # beyond float32's rounding


class Cells(NamedTuple):
    """The names are the table's headings."""

    on: str
    verdict: str
    accuracy: str
    delegated: str
    latency: str
    size: str
    memory: str


class Point(NamedTuple):
    """Of accuracy against latency. Those with the same title and measure can be compared."""

    title: str
    measure: str
    accuracy: float
    latency_ms: float


def model_records(run: Run, records: Sequence[Record]) -> list[Record]:
    """With workloads and baselines, unless the run is about operators, beside which they are only timings."""
    of_operators = any(record.kind == "execution" and not is_model(run, record) for record in records)
    found = (each for each in records if is_model(run, each) or (each.kind == "latency" and not of_operators))
    return sorted(found, key=lambda record: (record.id, record.is_baseline, record.setup, record.threads))


def cells(run: Run, record: Record) -> Cells:
    metrics, timed = record.metrics, has_own_latency(run, record)
    untimed = "emulated" if is_emulated(run, record) else "-"
    return Cells(
        name_of(record),
        record.verdict + ", in part" * bool(record.left_out),
        record.evaluation.brief if record.evaluation else _sqnr_text(record),
        "-" if record.delegated is None else f"{record.delegated:.0%}",
        f"{metrics['latency_ms']:.4g} ms" + ", noisy" * record.noisy if timed else untimed,
        _size(metrics["program_bytes"]) if "program_bytes" in metrics else "-",
        _size(metrics["peak_memory_mb"] * 2**20) if timed and "peak_memory_mb" in metrics else "-",
    )


def standalone_cells(run: Run, record: Record) -> Cells:
    """For a table of several models, whose heading cannot name the metric."""
    row = cells(run, record)
    return row._replace(accuracy=f"{record.evaluation.metric} {row.accuracy}") if record.evaluation else row


def points(run: Run, models: Sequence[Record]) -> list[Point | None]:
    """One for each that was timed on its own kernels. Models that have only one share a plot."""
    timed = Counter((record.id, record.target) for record in models if has_own_latency(run, record))

    def point(record: Record) -> Point | None:
        found = record.evaluation
        measure, accuracy = (str(found.metric), found.program.value) if found else (_SQNR, _sqnr(record))
        if accuracy is None or not has_own_latency(run, record):
            return None
        title = record.id if timed[record.id, record.target] > 1 else "Models"
        place = f" on {record.target}" if record.target != "host" else ""
        return Point(title + place, measure, accuracy, record.metrics["latency_ms"])

    return list(map(point, models))


def name_of(record: Record) -> str:
    words = record.backend, record.precision, record.target != "host" and record.target
    return " ".join(word for word in words if word) + f", {record.threads} threads" * (record.threads > 1)


def _sqnr(record: Record) -> float | None:
    """Against float. A float program's error is that; a quantized one's is against its quantized graph."""
    if "sqnr_db" in record.metrics or record.is_quantized:
        return record.metrics.get("sqnr_db")
    if (error := record.metrics.get("relative_rms_error")) is None:
        return None
    return min(-20 * math.log10(error), _EXACT_DB) if error > 0 else _EXACT_DB


def _sqnr_text(record: Record) -> str:
    sqnr = _sqnr(record)
    return "-" if sqnr is None else f"SQNR over {_EXACT_DB} dB" if sqnr >= _EXACT_DB else f"SQNR {sqnr:z.1f} dB"


def _size(size: float) -> str:
    return f"{size / 2**20:,.1f} MB" if size >= 2**20 else f"{size / 2**10:,.1f} kB"
