"""Latency of a few layers and models: timed by the core of `bench`, whose samples are handed to pytest-benchmark."""

from collections.abc import Sequence
from typing import Any

import pytest

from edge_cts.conformance.plugin.plan import Execution
from edge_cts.conformance.plugin.session import Conclude, SuiteSession


class ReplayClock:
    """pytest-benchmark's timer: each round that it "times" advances by one of the child's samples."""

    def __init__(self) -> None:
        self.now = 0.0

    def read(self) -> float:
        return self.now

    def replay(self, benchmark: Any, samples: Sequence[float]) -> None:
        pending = list(samples)

        def one_round() -> None:
            self.now += pending.pop() if pending else 0

        benchmark.pedantic(one_round, rounds=len(samples))


CLOCK = ReplayClock()


# A right result on an emulator passes, and has no samples to hand over.
@pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")
@pytest.mark.benchmark(timer=CLOCK.read)
@pytest.mark.parametrize("contender", ["backend", "eager"])
def test_latency(
    suite: SuiteSession, timed_execution: Execution, contender: str, benchmark: Any, conclude: Conclude
) -> None:
    record, timing = suite.measure(timed_execution)
    samples = getattr(timing, contender, None)
    if samples:
        # Kernels that stand in for a backend's own get a table where they are ranked against eager alone.
        benchmark.group = f"{record.id}, stand-in kernels for {record.variant}" if record.emulated else record.id
        benchmark.extra_info |= {"emulated": record.emulated, "threads": record.metrics["threads"]}
        benchmark.extra_info |= record.metrics if contender == "backend" else {}
        CLOCK.replay(benchmark, samples)
    if contender == "backend":
        conclude(record)
    elif not samples:
        pytest.skip("eager PyTorch is timed on the host only, beside right results that no emulator gave")
