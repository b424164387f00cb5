"""CPU seconds for each lowered case: our standard level on XNNPACK, cold and repeated, against ExecuTorch's own suite.

python benchmarks/suite_cost.py RESULTS_DIR [--shard I/N] [--every N]

The cache stays in RESULTS_DIR, which must be new. Ours includes starting up. ExecuTorch's leaves that out, with
its first test, so that a sample of it is not penalized.
"""

import argparse
import importlib.util
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from edge_cts.backends.qnn_sdk import load_sdk
from edge_cts.reports.runs import read_results


def cpu_seconds(*whose):
    whose = whose or (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(sum(resource.getrusage(who)[:2]) for who in whose)


def largest_worker(run):
    """Resident megabytes of a worker with its servers and their children. Pages that they share count twice."""
    try:
        families = ([worker, *worker.children(recursive=True)] for worker in run.children())
        return max((sum(each.memory_info().rss for each in family) / 2**20 for family in families), default=0)
    except psutil.NoSuchProcess:
        return 0


def ours(results, cache, shard):
    before, started = cpu_seconds(resource.RUSAGE_CHILDREN), time.monotonic()
    options = "--backend", "xnnpack", "--level", "standard", "-k", "test_case", "-n", "2", "-q", "--tb=no"
    command = [sys.executable, "-m", "edge_cts", "run", *options, "--shard", shard, "--results", str(results)]
    run = psutil.Popen(command, env=os.environ | {"EDGE_CTS_CACHE": str(cache)}, stdout=subprocess.DEVNULL)
    megabytes = 0
    while run.poll() is None:
        megabytes = max(megabytes, largest_worker(run))
        time.sleep(1)
    lowered = sum(record.verdict != "invalid" for record in read_results(results)[1])
    cost = (cpu_seconds(resource.RUSAGE_CHILDREN) - before) / lowered
    figures = f"{time.monotonic() - started:.0f} s, {cost:.4f} CPU s each, {megabytes:.0f} MB a worker"
    print(f"{results.name}: {lowered} cases in {figures}", flush=True)
    return cost


class Meter:
    """A plugin that samples ExecuTorch's tests, and counts the models that each lowers."""

    def __init__(self, every):
        self.every, self.tests = every, []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = items[:: self.every]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        before = cpu_seconds()
        try:
            return (yield)
        finally:
            self.tests.append((cpu_seconds() - before, len(item.funcargs["test_runner"]._results)))


def theirs(every):
    load_sdk()  # its list of flows imports the QNN backend, which would otherwise download an SDK
    suite = Path(importlib.util.find_spec("executorch.backends.test.suite").origin).parent
    meter = Meter(every)
    selection = "-m", "flow_xnnpack", "-k", "not lstm", "-c", os.devnull, f"--rootdir={suite}", "-p", "no:cacheprovider"
    pytest.main([str(suite / "operators"), *selection, "-q", "--tb=no", "--disable-warnings"], plugins=[meter])
    seconds, lowered = map(sum, zip(*meter.tests[1:], strict=True))
    print(f"ExecuTorch's suite: {lowered} cases, {seconds / lowered:.3f} CPU s each", flush=True)
    return seconds / lowered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--every", type=int, default=1, help="run every N-th test of ExecuTorch's suite")
    parser.add_argument("--shard", default="1/1", help="run this part of our standard level")
    arguments = parser.parse_args()
    cache = arguments.results.resolve() / "cache"
    cache.mkdir(parents=True)
    cold, repeated = (ours(arguments.results / name, cache, arguments.shard) for name in ("cold", "repeated"))
    # One thread, as ours has, so that no idle thread's spinning is counted against it.
    torch.set_num_threads(1)
    stock = theirs(arguments.every)
    print(f"{stock / cold:.1f} times less CPU when cold, {stock / repeated:.0f} times less on a repeat")


if __name__ == "__main__":
    main()
