"""How often `edge-cts compare` flags a real 10% slowdown, and how often an unchanged backend. Needs a quiet machine.

python benchmarks/slowdown_trial.py record FILE [--sessions 6]    measure, and count
python benchmarks/slowdown_trial.py count FILE                    count again
python benchmarks/slowdown_trial.py simulate FILE                 resample the unchanged runs, with a seed
"""

import argparse
import itertools
import json
import os
import random
import statistics
import tempfile
from pathlib import Path

from edge_cts.reports.records import Record
from edge_cts.reports.slowdowns import slowdowns

WORKLOADS = "linear-512", "inverted-residual", "conv3x3-64", "softmax-1000"
SLOWDOWN = 1.1


def record(path, sessions):
    """Each session has a new fork server, as a new `bench` has, and measures with its defaults."""
    from edge_cts.conformance.harness import sources
    from edge_cts.conformance.harness.latency.measuring import Contender, Effort, measure
    from edge_cts.conformance.harness.runner import Runner
    from edge_cts.conformance.harness.settings import Settings

    contenders = [Contender("slowed_backend:Slowed", "fp32")]
    with tempfile.NamedTemporaryFile() as switch, path.open("x") as lines:
        os.environ["SLOWDOWN_FILE"] = switch.name
        for session in range(sessions):
            with Runner(Settings(use_cache=True)) as runner:
                for factor, name in itertools.product((1, SLOWDOWN)[:: 1 if session % 2 else -1], WORKLOADS):
                    Path(switch.name).write_text(str(factor))
                    address = sources.Address(f"latency/{name}", sources.WORKLOADS)
                    ((measured, _),) = measure(runner, address, contenders, Effort(baselines=False))
                    run = {"session": session, "slowed": factor > 1, "id": name, "blocks": measured.blocks}
                    rounded = json.loads(json.dumps(run), parse_float=lambda text: float(f"{float(text):.4g}"))
                    print(json.dumps(rounded, separators=(",", ":")), file=lines, flush=True)


def read(path):
    """The blocks of each measurement, by session, whether it was slowed, and workload."""
    runs = list(map(json.loads, path.read_text().splitlines()))
    whole = runs[: len(runs) - len(runs) % (2 * len(WORKLOADS))]  # the last session may have been interrupted
    return {(run["session"], run["slowed"], run["id"]): run["blocks"] for run in whole}


def flagged(old, new):
    """Whether `compare` would exit with 1. Each run maps workloads to their blocks."""

    def records(run):
        common = {"kind": "latency", "backend": "xnnpack", "verdict": "pass"}
        return [
            Record(id=name, metrics={"latency_ms": statistics.median(blocks["ms"])}, blocks=blocks, **common)
            for name, blocks in run.items()
        ]

    return any(each.significant for each in slowdowns(records(old), records(new)))


def count(runs, slowed, together):
    """Each session against each other one: a workload at a time, or all in one comparison."""
    sessions = sorted({session for session, _, _ in runs})
    return [
        flagged({name: runs[old, False, name] for name in names}, {name: runs[new, slowed, name] for name in names})
        for old, new in itertools.permutations(sessions, 2)
        for names in ([WORKLOADS] if together else [[name] for name in WORKLOADS])
    ]


def simulate(runs, factor, trials=1000, seed=0):
    """The share flagged. A trial resamples the rounds of two unchanged sessions, and scales the second's times."""
    rng, sessions = random.Random(seed), sorted({session for session, _, _ in runs})

    def resampled(blocks, scale):
        rounds = rng.choices(range(len(blocks["ms"])), k=len(blocks["ms"]))
        drawn = {key: [blocks[key][index] for index in rounds] for key in ("ms", "control_ms", "inflated")}
        return blocks | drawn | {"ms": [ms * scale for ms in drawn["ms"]]}

    def trial():
        name, (old, new) = rng.choice(WORKLOADS), rng.sample(sessions, 2)
        return flagged({name: resampled(runs[old, False, name], 1)}, {name: resampled(runs[new, False, name], factor)})

    return sum(trial() for _ in range(trials)) / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("record", "count", "simulate"))
    parser.add_argument("file", type=Path)
    parser.add_argument("--sessions", type=int, default=6)
    arguments = parser.parse_args()
    if arguments.action == "record":
        record(arguments.file, arguments.sessions)
    runs = read(arguments.file)
    if arguments.action == "simulate":
        for factor in (1, SLOWDOWN, 1.2):
            print(f"{factor - 1:.0%} slower: flagged in {simulate(runs, factor):.1%} of the trials")
        return
    for together, slowed in itertools.product((False, True), repeat=2):
        flags = count(runs, slowed, together)
        what = f"{'10% slower' if slowed else 'unchanged'}, {'all workloads' if together else 'one workload'}"
        print(f"{what}: flagged in {sum(flags)} of {len(flags)} comparisons")


if __name__ == "__main__":
    main()
