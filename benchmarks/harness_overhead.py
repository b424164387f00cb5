"""What the measuring loop adds to a model of about 1 ms, against a bare loop. Needs a quiet machine.

OMP_NUM_THREADS=1 python benchmarks/harness_overhead.py
"""

import itertools
import sys
import time
from statistics import median

import torch.nn.functional as F

from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.latency.blocks import block_request, time_block
from edge_cts.conformance.harness.latency.figures import median_interval
from edge_cts.conformance.operands import W, X, case

PAIRS, SECONDS, LIMIT = 150, 0.03, 1.02


def bare(program, inputs):
    """One input, no checks and no control."""
    times = [time.perf_counter()]
    while times[-1] - times[0] < SECONDS:
        program(*inputs)
        times.append(time.perf_counter())
    return median(end - start for start, end in itertools.pairwise(times))


def main():
    backend = adapter(BackendSpec("xnnpack"))
    layers = case(
        "two-layers", lambda x, a, b: F.linear(F.linear(x, a).relu(), b), X(64, 256), W(1024, 256), W(256, 1024)
    )
    lowered = pipeline.lower([layers], backend, "fp32", seed=0)
    program, request = backend.load(lowered.program), block_request(lowered, 1, 0, SECONDS)
    bares, reported, walls = [], [], []
    for pair in range(PAIRS):
        # Each goes first in half of the pairs.
        before = bare(program, lowered.calls[0]) if pair % 2 else None
        block = time_block(lambda: program, lowered.calls, request)
        bares.append(before or bare(program, lowered.calls[0]))
        reported.append(median(block.samples) / bares[-1])
        walls.append(block.scheduling.seconds / sum(block.samples))
    low, high = median_interval(reported)
    print(f"bare loop: {median(bares) * 1e3:.3f} ms a call")
    print(f"reported latency: {median(reported) - 1:+.2%} (95% interval {low - 1:+.2%} to {high - 1:+.2%})")
    print(f"checks and control, outside the clock: {median(walls) - 1:.1%} of the timed calls' time")
    return median(reported) < LIMIT


if __name__ == "__main__":
    sys.exit(not main())
