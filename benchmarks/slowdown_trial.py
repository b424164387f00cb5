"""How often `edge-cts compare` calls a slowed and an unchanged backend slower, too noisy to judge, or neither.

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
from collections import Counter
from pathlib import Path

from edge_cts.reports.records import Record
from edge_cts.reports.slowdowns import slowdowns

WORKLOADS = "linear-512", "inverted-residual", "conv3x3-64", "softmax-1000"
SLOWDOWN = 1.1
ANSWERS = SLOWER, TOO_NOISY, CLEARED = "slower", "too noisy", "cleared"


def record(path, sessions, max_rounds):
    """Each session has a new fork server, as a new `bench` has, and measures as it does."""
    from edge_cts.conformance.harness import sources
    from edge_cts.conformance.harness.latency.measuring import Contender, Effort, measure
    from edge_cts.conformance.harness.runner import Runner
    from edge_cts.conformance.harness.settings import Settings

    contenders, effort = [Contender("slowed_backend:Slowed", "fp32")], Effort(max_rounds=max_rounds, baselines=False)
    with tempfile.NamedTemporaryFile() as switch, path.open("x") as lines:
        os.environ["SLOWDOWN_FILE"] = switch.name
        for session in range(sessions):
            with Runner(Settings(use_cache=True)) as runner:
                for factor, name in itertools.product((1, SLOWDOWN)[:: 1 if session % 2 else -1], WORKLOADS):
                    Path(switch.name).write_text(str(factor))
                    address = sources.Address(f"latency/{name}", sources.WORKLOADS)
                    ((measured, _),) = measure(runner, address, contenders, effort)
                    run = {"session": session, "slowed": factor > 1, "id": name, "noise": measured.noise}
                    run["blocks"] = measured.blocks.model_dump()
                    rounded = json.loads(json.dumps(run), parse_float=lambda text: float(f"{float(text):.4g}"))
                    print(json.dumps(rounded, separators=(",", ":")), file=lines, flush=True)


def read(path):
    """Each measurement, by session, whether it was slowed, and workload."""
    runs = list(map(json.loads, path.read_text().splitlines()))
    whole = runs[: len(runs) - len(runs) % (2 * len(WORKLOADS))]  # the last session may have been interrupted
    return {(run["session"], run["slowed"], run["id"]): run for run in whole}


def answer(old, new):
    """What `compare` would say, by exiting with 1, 3 or 0. Each run is a list of measurements."""

    def as_record(run):
        common = {"kind": "latency", "backend": "xnnpack", "verdict": "pass"}
        metrics = {"latency_ms": statistics.median(run["blocks"]["ms"])}
        return Record(id=run["id"], metrics=metrics, blocks=run["blocks"], noise=run.get("noise", ""), **common)

    found = slowdowns(list(map(as_record, old)), list(map(as_record, new)))
    if any(each.significant for each in found):
        return SLOWER
    return TOO_NOISY if any(each.inconclusive for each in found) else CLEARED


def count(runs, slowed, together):
    """Each session against each other one: a workload at a time, or all in one comparison."""
    sessions = sorted({session for session, _, _ in runs})
    return Counter(
        answer([runs[old, False, name] for name in names], [runs[new, slowed, name] for name in names])
        for old, new in itertools.permutations(sessions, 2)
        for names in ([WORKLOADS] if together else [[name] for name in WORKLOADS])
    )


def simulate(runs, factor, trials=1000, seed=0):
    """A trial resamples the rounds of two unchanged sessions, and scales the second's times."""
    rng, sessions = random.Random(seed), sorted({session for session, _, _ in runs})

    def resampled(run, scale):
        blocks = run["blocks"]
        rounds = rng.choices(range(len(blocks["ms"])), k=len(blocks["ms"]))
        drawn = {key: [blocks[key][index] for index in rounds] for key in ("ms", "control_ms", "inflated")}
        return run | {"blocks": blocks | drawn | {"ms": [ms * scale for ms in drawn["ms"]]}}

    def trial():
        name, (old, new) = rng.choice(WORKLOADS), rng.sample(sessions, 2)
        return answer([resampled(runs[old, False, name], 1)], [resampled(runs[new, False, name], factor)])

    return Counter(trial() for _ in range(trials))


def show(what, answers):
    print(f"{what}: {', '.join(f'{answers[each]} {each}' for each in ANSWERS)}, of {answers.total()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("record", "count", "simulate"))
    parser.add_argument("file", type=Path)
    parser.add_argument("--sessions", type=int, default=6)
    parser.add_argument("--max-rounds", type=int, default=60)
    arguments = parser.parse_args()
    if arguments.action == "record":
        record(arguments.file, arguments.sessions, arguments.max_rounds)
    runs = read(arguments.file)
    if arguments.action == "simulate":
        for factor in (1, SLOWDOWN, 1.2, 2):
            show(f"{factor - 1:.0%} slower", simulate(runs, factor))
        return
    for together, slowed in itertools.product((False, True), repeat=2):
        what = f"{'10% slower' if slowed else 'unchanged'}, {'all workloads' if together else 'one workload'}"
        show(what, count(runs, slowed, together))


if __name__ == "__main__":
    main()
