"""Runs edge-cts as a user does, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def environment(folder):
    """The support modules are importable, and the cache is the folder's own."""
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return inherited | {"PYTHONPATH": path, "EDGE_CTS_CACHE": str(folder / "cache"), "COLUMNS": "200"}


def command_line(*arguments):
    return [sys.executable, "-m", "edge_cts", *map(str, arguments)]


def edge_cts(folder, *arguments):
    return subprocess.run(command_line(*arguments), cwd=folder, env=environment(folder), capture_output=True, text=True)


def records_in(folder):
    """By id."""
    lines = (folder / "results.jsonl").read_text(encoding="utf-8").splitlines()
    return {record["id"]: record for record in map(json.loads, lines)}


def seen_by(script, folder):
    """What a script found in a process of its own. The test is skipped if its backend is unavailable."""
    subprocess.run([sys.executable, script, folder / "seen.json"], env=environment(folder), check=True)
    seen = json.loads((folder / "seen.json").read_text())
    if "unavailable" in seen:
        pytest.skip(seen["unavailable"])
    return seen
