"""Joins results folders, such as the shards of one run."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edge_cts.reports.records import Record, Setup
from edge_cts.reports.runs import RUN_FILE, Options, Run, UnreadableResults, read_results


class Stored(NamedTuple):
    folder: Path
    run: Run
    records: list[Record]


def merge_results(folders: Sequence[Path]) -> tuple[Run, list[Record]]:
    return merge_runs([Stored(folder, *read_results(folder)) for folder in folders])


def merge_runs(stored: Sequence[Stored]) -> tuple[Run, list[Record]]:
    """Refuses what would mislead in one report: different seeds, versions or limits, or two records of a case."""
    runs: list[Run] = []
    records: list[Record] = []
    origin: dict[object, Path] = {}
    options: dict[Setup, list[Options]] = defaultdict(list)
    of_others: dict[Setup, list[Options]] = {}
    for folder, run, own in stored:
        for earlier in stored[: len(runs)]:
            _refuse_if_unlike(f"{earlier.folder} and {folder}", earlier.run, run)
        runs.append(run)
        for record in own:
            if (key := record.key) in origin:
                raise UnreadableResults(f"{origin[key]} and {folder} both hold {record.id} on {record.variant}")
            origin[key] = folder
        for setup in {record.setup for record in own if record.kind == "execution"}:
            options[setup].append(run.options | {"shard": None})
        of_others |= {record.setup: [run.options] for record in own if record.kind != "execution"}
        records += own
    merged = runs[0].model_copy(deep=True)
    for run in runs[1:]:
        merged.backends |= run.backends
        merged.versions |= run.versions
        merged.targets |= run.targets
        merged.not_run |= run.not_run
        merged.profile_versions = [label for label in merged.profile_versions if label in run.profile_versions]
        merged.warnings.extend(run.warnings)
        for backend, summaries in run.known_defects.items():
            merged.known_defects.setdefault(backend, {}).update(summaries)
    merged.merged_options.update(of_others | options)
    merged.record_count = len(records)
    merged.not_run = {name: why for name, why in merged.not_run.items() if name not in merged.backends}
    missing = _missing_shards(runs)
    merged.not_run |= {f"shard {shard}": "its results were not given" for shard in missing}
    merged.complete = all(run.complete for run in runs) and not missing
    merged.started = min(run.started for run in runs)
    merged.options.pop("shard", None)
    return merged, records


def shards_in(folder: Path) -> list[Path]:
    """The folder itself if it holds a run, and else those of its folders that do."""
    inner = [] if (folder / RUN_FILE).exists() else sorted(path.parent for path in folder.glob(f"*/{RUN_FILE}"))
    return inner or [folder]


def _refuse_if_unlike(both: str, first: Run, second: Run) -> None:
    ours, theirs = ({"seed": run.seed, "edge-cts": run.suite_version, **run.versions} for run in (first, second))
    for run, facts in ((first, ours), (second, theirs)):
        facts |= {f"the list of {name}'s limits": info.limits_text or "none" for name, info in run.backends.items()}
    for name in ours.keys() & theirs.keys() - {"python"}:
        if ours[name] != theirs[name]:
            raise UnreadableResults(
                f"{both} cannot be merged: {name} is {ours[name]} in one and {theirs[name]} in the other"
            )


def _missing_shards(runs: Sequence[Run]) -> list[str]:
    """Only runs with the same options are shards of one another."""
    present: dict[tuple[str, int], set[int]] = defaultdict(set)
    for run in runs:
        if shard := run.options.get("shard"):
            index, count = map(int, shard.split("/"))
            present[json.dumps(run.options | {"shard": None}, sort_keys=True), count].add(index)
    return [f"{n}/{count}" for (_, count), found in present.items() for n in range(1, count + 1) if n not in found]
