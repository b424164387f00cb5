"""Times a program beside eager PyTorch, in one child, at one thread count, with its outputs checked."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from edge_cts.conformance.harness import pipeline, stages
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.isolation import Reply
from edge_cts.conformance.harness.pipeline import Lowered, Results
from edge_cts.conformance.harness.preparation import fresh
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.sources import Address

_SECONDS = 0.5
_MIN_SAMPLES, _MAX_SAMPLES = 5, 200


@dataclass(frozen=True)
class Timing:
    """Seconds for each call. An emulator's are not set beside eager's, so `eager` is then empty."""

    threads: int
    backend: list[float]
    eager: list[float]
    results: Results  # of the program that was timed, at this thread count

    def metrics(self) -> dict[str, float]:
        ours = statistics.median(self.backend) * 1e3
        if not self.eager:
            return {"threads": self.threads, "emulated_ms": ours}
        eager = statistics.median(self.eager) * 1e3
        return {"threads": self.threads, "latency_ms": ours, "eager_ms": eager, "speedup": eager / ours}


def time_program(process: BackendProcess, address: Address, lowered: Lowered, seed: int, threads: int) -> Reply:
    """The reply's value is a Timing."""
    return process.call(partial(_time, process.spec, address, dataclasses.replace(lowered, parts=[]), seed, threads))


def _time(spec: BackendSpec, address: Address, lowered: Lowered, seed: int, threads: int) -> Timing:
    backend = adapter(spec)
    # Eager runs as the model was written, in float32: what a user would do without the backend.
    model = address.case().model(seed)
    stages.enter(Stage.LOAD)
    backend.set_threads(threads)
    program = backend.load(lowered.program)
    stages.enter(Stage.RUN)
    results = pipeline.call_program(program, lowered.calls)
    contenders: list[tuple[Any, Any]] = [(program, lowered.calls[0])]
    contenders += [] if backend.emulated else [(model.module, model.inputs[0])]
    samples: list[list[float]] = [[], []]
    deadline = time.monotonic() + _SECONDS
    # An emulator can take a minute a call, and its time is no latency.
    burst = 1 if backend.emulated else _MIN_SAMPLES
    with torch.no_grad():
        while not samples[0] or (time.monotonic() < deadline and len(samples[0]) < _MAX_SAMPLES):
            for (function, inputs), taken in zip(contenders, samples, strict=False):
                taken += _burst(function, inputs, burst)
    return Timing(threads, samples[0], samples[1], results)


def _burst(function: Callable[..., Any], inputs: Sequence[Any], count: int) -> list[float]:
    """The first call is not counted: it refills the caches that the other contender has used."""
    seconds = []
    for given in [fresh(inputs) for _ in range(count + 1)]:
        start = time.perf_counter()
        function(*given)
        seconds.append(time.perf_counter() - start)
    return seconds[1:]
