"""Keeps what a backend engineer needs of a failure: the program, inputs, outputs and log."""

from pathlib import Path
from urllib.parse import quote

import numpy as np
import torch

from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.reference.judging.expected import Results
from edge_cts.reports.records import Record


def save_failure(
    root: Path, record: Record, log: str, lowered: Lowered | None = None, results: Results | None = None
) -> None:
    # Quoted, every name is one path component, and different names stay different.
    folder = root / quote(record.variant.replace(" ", "-"), safe="") / quote(record.id.replace("/", "~"), safe="+")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "record.json").write_text(record.model_dump_json(indent=1), encoding="utf-8")
    (folder / "log.txt").write_text(log, encoding="utf-8")
    if lowered is None:
        return
    for name, content in lowered.program.files.items():
        (folder / quote(name, safe="")).write_bytes(content)
    torch.save(lowered.calls, folder / "inputs.pt")
    expected = [[each.value for each in call] for call in lowered.parts[0].expectation.calls]
    _save_values(folder / "expected.npz", expected)
    if results is not None:
        _save_values(folder / "outputs.npz", [call[: len(call) - len(lowered.calls[0])] for call in results])


def _save_values(path: Path, calls: Results) -> None:
    arrays = {f"call{n}_output{at}": value.array for n, call in enumerate(calls, 1) for at, value in enumerate(call)}
    np.savez(path, allow_pickle=False, **arrays)
