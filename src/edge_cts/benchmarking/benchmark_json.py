"""A run's times in pytest-benchmark's format, for its `compare` and for the dashboards that read it."""

import importlib.metadata
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_benchmark.stats import Stats

from edge_cts.conformance.harness.latency.timing import Timing
from edge_cts.reports import own_files
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run

BENCHMARKS_FILE = "benchmarks.json"


def with_stats(record: Record, timing: Timing | None) -> Record:
    """The record keeps a summary of its samples, so that the file can be written from records alone."""
    if timing is None:
        return record
    samples = {"backend": timing.backend, "eager": timing.eager}
    return record.model_copy(update={"stats": {name: _stats(each) for name, each in samples.items() if each}})


def write_benchmarks(path: Path, run: Run, records: Sequence[Record]) -> None:
    entries = {}
    for record in records:
        for who, stats in record.stats.items():
            entry = _entry(record, who == "eager", stats)
            entries[entry["name"]] = entry
    document = {
        "machine_info": run.machine,
        "commit_info": {},
        "benchmarks": list(entries.values()),
        "datetime": run.started.isoformat(),
        "version": importlib.metadata.version("pytest-benchmark"),
    }
    own_files.write_own(path, own_files.BENCHMARKS, (json.dumps(document, indent=1) + "\n").encode())


def _stats(samples: Sequence[float]) -> dict[str, Any]:
    stats = Stats()
    for sample in samples:
        stats.update(sample)
    return {**stats.as_dict(), "iterations": 1}


def _entry(record: Record, eager: bool, stats: dict[str, Any]) -> dict[str, Any]:
    backend, precision = ("eager", "fp32") if eager else (record.backend, record.precision)
    param = f"{backend}-{precision}-{record.target}-threads{record.threads}"
    return {
        "group": record.id,
        "name": f"{record.id}[{param}]",
        "fullname": f"edge-cts::{record.id}[{param}]",
        "params": {"backend": backend, "precision": precision, "target": record.target, "threads": record.threads},
        "param": param,
        "extra_info": {} if eager else record.metrics,
        "options": {},
        "stats": stats,
    }
