"""Keeps what a backend engineer needs of a failure: the program, inputs, outputs and log."""

import io
from pathlib import Path
from urllib.parse import quote

import numpy as np
import torch

from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.reference.judging.expected import Results
from edge_cts.reports.own_files import RECORD, free_name, write_own
from edge_cts.reports.records import Record

_RECORD_FILE = "record.json"


def save_failure(
    root: Path, record: Record, log: str, lowered: Lowered | None = None, results: Results | None = None
) -> None:
    files = {"log.txt": log.encode(errors="replace")} | (_evidence(lowered, results) if lowered else {})
    # Quoted, every name is one path component, and different names stay different.
    variant = free_name(root / _component("-".join(filter(None, record.setup[:4])).replace(" ", "-")), Path.is_dir)
    folder = free_name(variant / quote(record.id.replace("/", "~"), safe="+"), _is_ours)
    folder.mkdir(parents=True, exist_ok=True)
    write_own(folder / _RECORD_FILE, RECORD, record.model_dump_json(indent=1).encode())
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _is_ours(folder: Path) -> bool:
    return folder.is_dir() and (RECORD.holds(folder / _RECORD_FILE) or not any(folder.iterdir()))


def _component(name: str) -> str:
    return quote(name, safe="")


def _evidence(lowered: Lowered, results: Results | None) -> dict[str, bytes]:
    """In memory first, since torch.save does not say so when the disk is full."""
    files = {_component(name): content for name, content in lowered.program.files.items()}
    if lowered.neighbour:
        files |= {_component(f"neighbour-{name}"): data for name, data in lowered.neighbour.program.files.items()}
    torch.save(lowered.calls, inputs := io.BytesIO())
    files["inputs.pt"] = inputs.getvalue()
    files["expected.npz"] = _archive([[each.value for each in call] for call in lowered.parts[0].expectation.calls])
    if results is not None:
        files["outputs.npz"] = _archive([call[: len(call) - len(lowered.calls[0])] for call in results])
    return files


def _archive(calls: Results) -> bytes:
    arrays = {f"call{n}_output{at}": value.array for n, call in enumerate(calls, 1) for at, value in enumerate(call)}
    np.savez(archive := io.BytesIO(), allow_pickle=False, **arrays)
    return archive.getvalue()
