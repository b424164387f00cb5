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
from edge_cts.reports.causes import Cause, Waivers, worst_element
from edge_cts.reports.models import points, standalone_cells
from edge_cts.reports.next_steps import next_steps, repeat_command
from edge_cts.reports.operators import core_overloads, coverage, topic_of
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run
from edge_cts.reports.summary import (
    STAND_IN,
    accuracy_text,
    cost_text,
    faithful_text,
    has_latency,
    has_own_latency,
    is_emulated,
    is_model,
    is_only_faithful,
    noise_text,
    short_names,
)
from edge_cts.reports.text import clipped, printable

_NUMBERS = ("bound_used", "max_error", "relative_rms_error", "sqnr_db")
_HEADLINE_LENGTH = 300


def page_data(
    run: Run, records: Sequence[Record], causes: Sequence[Cause], models: Sequence[Record], waivers: Waivers
) -> dict[str, Any]:
    """Failures come first, each cause's best example leading."""
    cause_numbers = [number for number, cause in enumerate(causes) for _ in cause.failures]
    others = sorted((record for record in records if not record.verdict.failed), key=lambda record: record.id)
    ordered = [record for cause in causes for record in cause.failures] + others
    topics = [topic_of(record) for record in ordered]
    logs = {index: printable(each.detail) for index, each in enumerate(ordered) if each.detail != _headline(each)}
    return {
        "id": [printable(record.id) for record in ordered],
        "cause": cause_numbers,
        "causes": list(map(_cause, causes)),
        "failures": [_failure(record) for record in ordered[: len(cause_numbers)]],
        "models": _models(run, models, {id(record): index for index, record in enumerate(ordered)}),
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
            "confirmation": _tabled(printable(str(record.confirmation or "")) for record in ordered),
            "waiver": _tabled(_waiver(waivers, record) for record in ordered),
            "command": _tabled(_around_id(record) for record in ordered),
            "meaning": _tabled(_meaning(run, record) for record in ordered),
            "evaluation": _tabled(printable(accuracy_text(record)) for record in ordered),
            "cached": _tabled(record.cached for record in ordered),
            "delegated": _tabled(_short(record.delegated) for record in ordered),
        },
        "numbers": {name: [_short(record.metrics.get(name)) for record in ordered] for name in _NUMBERS},
        "timed": {index: _timing(run, record) for index, record in enumerate(ordered) if has_latency(run, record)},
        "standIn": STAND_IN,
        "costs": {index: cost for index, record in enumerate(ordered) if (cost := cost_text(record))},
        "logs": _compressed(logs),
    }


def _tabled(values: Iterable[Hashable]) -> dict[str, list[Any]]:
    table: dict[Hashable, int] = {}
    indices = [table.setdefault(value, len(table)) for value in values]
    return {"table": list(table), "index": indices}


def _cause(cause: Cause) -> dict[str, str]:
    return {name: printable(getattr(cause, name)) for name in ("backend", "basis", "standing", "title", "summary")}


def _failure(record: Record) -> dict[str, Any]:
    """Only what it has."""
    facts = {
        "worst": printable(worst_element(record)),
        "resembles": [printable(str(each)) for each in record.resembles],
        "remedies": [(printable(str(each)), printable(each.script)) for each in record.remedies],
        "layers": [each.model_dump() | {"label": printable(each.label)} for each in record.layers],
        "steps": [(step.name.capitalize(), step.purpose, printable(step.command)) for step in next_steps(record)],
    }
    return {name: fact for name, fact in facts.items() if fact}


def _models(run: Run, models: Sequence[Record], indices: dict[int, int]) -> list[dict[str, Any]]:
    return [
        {
            "index": indices[id(record)],
            "threads": record.threads,
            "baseline": record.is_baseline,
            "cells": {name: printable(cell) for name, cell in standalone_cells(run, record)._asdict().items()},
            "point": point and point._replace(title=printable(point.title))._asdict(),
        }
        for record, point in zip(models, points(run, models), strict=True)
    ]


def _timing(run: Run, record: Record) -> dict[str, Any]:
    return record.metrics | {"noise": printable(noise_text(record)), "own": has_own_latency(run, record)}


def _waiver(waivers: Waivers, record: Record) -> tuple[int, str] | None:
    waived = waivers.get(record.key) if waivers else None
    return (waived.number, printable(waived.reason)) if waived else None


def _setups(run: Run, records: Sequence[Record]) -> dict[str, list[Any]]:
    column = _tabled(record.setup for record in records)
    members: dict[int, list[Record]] = defaultdict(list)
    for index, record in zip(column["index"], records, strict=True):
        members[index].append(record)
    names = short_names(column["table"])
    for index, setup in enumerate(column["table"]):
        cases = [record for record in members[index] if record.kind == "execution"]
        column["table"][index] = setup._asdict() | {
            "label": str(setup),
            "short": names[setup],
            "emulated": any(is_emulated(run, record) for record in members[index]),
            "coverage": coverage(cases) if cases else None,
        }
    return column


def _headline(record: Record) -> str:
    return printable(clipped(record.headline, _HEADLINE_LENGTH))


def _meaning(run: Run, record: Record) -> str:
    return f"It is {faithful_text(record)}." if is_only_faithful(record) and is_model(run, record) else ""


def _around_id(record: Record) -> tuple[str, ...]:
    """Commands differ only in the id, which the script puts back."""
    command = printable(repeat_command(record))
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
