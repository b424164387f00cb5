"""What the HTML page's script reads. It only filters, counts and draws: every judgement is made here.

Records are columns, and repeated values are indices into tables, so that 50,000 records parse in milliseconds.
"""

import base64
import gzip
import json
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from edge_cts.reports.answers import part_of
from edge_cts.reports.causes import Cause, worst_element
from edge_cts.reports.operators import core_aten, core_overloads, topic_of
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run
from edge_cts.reports.summary import (
    cost_text,
    faithful_text,
    has_latency,
    is_emulated,
    is_model,
    is_only_faithful,
    short_names,
)
from edge_cts.reports.text import clipped, printable

_NUMBERS = ("bound_used", "max_error", "relative_rms_error", "sqnr_db")
_HEADLINE_LENGTH = 300


def page_data(run: Run, records: Sequence[Record], causes: Sequence[Cause]) -> dict[str, Any]:
    """Failures come first, each cause's best example leading."""
    cause_numbers = [number for number, cause in enumerate(causes) for _ in cause.failures]
    others = sorted((record for record in records if not record.verdict.failed), key=lambda record: record.id)
    ordered = [record for cause in causes for record in cause.failures] + others
    topics = [topic_of(record) for record in ordered]
    logs = {index: printable(each.detail) for index, each in enumerate(ordered) if each.detail != _headline(each)}
    return {
        "id": [printable(record.id) for record in ordered],
        "cause": cause_numbers,
        "causes": [
            {"backend": c.backend, "basis": c.basis, "title": printable(c.title), "summary": printable(c.summary)}
            for c in causes
        ],
        "worst": [printable(worst_element(record)) for record in ordered[: len(cause_numbers)]],
        "coreAten": list(core_aten().values()),
        "tabled": {
            "setup": _setups(run, ordered),
            "part": _tabled(map(part_of, ordered)),
            "verdict": _tabled(record.verdict for record in ordered),
            "topic": _tabled(topics),
            "core": _tabled(tuple(sorted(core_overloads(*pair))) for pair in zip(ordered, topics, strict=True)),
            "ops": _tabled(", ".join(record.ops) for record in ordered),
            "tags": _tabled(", ".join(record.tags) for record in ordered),
            "headline": _tabled(_headline(record) for record in ordered),
            "logged": _tabled(index in logs for index in range(len(ordered))),
            "blame": _tabled(record.blame for record in ordered),
            "culprit": _tabled(printable(record.culprit or "") for record in ordered),
            "command": _tabled(_around_id(record) for record in ordered),
            "meaning": _tabled(_meaning(run, record) for record in ordered),
            "cached": _tabled(record.cached for record in ordered),
            "delegated": _tabled(_short(record.delegated) for record in ordered),
        },
        "numbers": {name: [_short(record.metrics.get(name)) for record in ordered] for name in _NUMBERS},
        "timed": {index: record.metrics for index, record in enumerate(ordered) if has_latency(run, record)},
        "costs": {index: cost for index, record in enumerate(ordered) if (cost := cost_text(record))},
        "logs": _compressed(logs),
    }


def _tabled(values: Iterable[Hashable]) -> dict[str, list[Any]]:
    table: dict[Hashable, int] = {}
    indices = [table.setdefault(value, len(table)) for value in values]
    return {"table": list(table), "index": indices}


def _setups(run: Run, records: Sequence[Record]) -> dict[str, list[Any]]:
    column = _tabled(record.setup for record in records)
    emulated: dict[int, bool] = defaultdict(bool)
    for index, record in zip(column["index"], records, strict=True):
        emulated[index] |= is_emulated(run, record)
    names = short_names(column["table"])
    column["table"] = [
        setup._asdict() | {"label": str(setup), "short": names[setup], "emulated": emulated[index]}
        for index, setup in enumerate(column["table"])
    ]
    return column


def _headline(record: Record) -> str:
    return printable(clipped(record.headline, _HEADLINE_LENGTH))


def _meaning(run: Run, record: Record) -> str:
    return f"It is {faithful_text(record)}." if is_only_faithful(record) and is_model(run, record) else ""


def _around_id(record: Record) -> tuple[str, ...]:
    """Commands differ only in the id, which the script puts back."""
    command = printable(record.command or "")
    return tuple(command.split(printable(record.id))) if record.id else (command,)


def _short(value: float | None) -> float | None:
    """Four digits, unless that would put an error just beyond its bound onto it."""
    if value is None or not math.isfinite(value):
        return None
    rounded = float(f"{value:.4g}")
    return value if rounded == 1 else rounded


def _compressed(logs: dict[int, str]) -> str:
    """Native logs are most of a run's bytes, and few are ever read. The script unpacks them on demand."""
    return base64.b64encode(gzip.compress(json.dumps(logs).encode(), compresslevel=6, mtime=0)).decode()
