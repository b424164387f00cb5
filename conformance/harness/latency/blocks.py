"""Times a block on the host. The device runner has a twin of this loop."""

import contextlib
import ctypes
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from edge_cts.backends.targets.blocks import Block, BlockRequest
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.latency.process_state import (
    MemoryWatch,
    heap_padding,
    scheduling_now,
    settle_allocator,
)
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reference.judging.expected import Array, Value
from edge_cts.reference.programs.running import cloned

Calls = Sequence[Sequence[Any]]
Load = Callable[[], Callable[..., Any]]
_CONTROL_PERIOD = 0.005
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


def block_request(lowered: Lowered, threads: int, warmup_seconds: float, seconds: float) -> BlockRequest:
    """Calls of one shape are timed, or the percentiles would describe a mixture."""
    (part,) = lowered.parts
    shapes = [[getattr(value, "shape", None) for value in call] for call in lowered.calls]
    # A model with state is timed in its steady step, and never in the call that follows a load.
    first, shape = (1, shapes[-1]) if part.stateful else (0, shapes[0])
    timed = [call for call in range(first, len(shapes)) if shapes[call] == shape]
    return BlockRequest(threads, timed, warmup_seconds, seconds, part.stateful, bool(part.expectation.updated_inputs))


@contextlib.contextmanager
def using_threads(set_threads: Callable[[int], None], count: int) -> Iterator[None]:
    """With --in-process there is no child to take the setting with it."""
    set_threads(count)
    try:
        yield
    finally:
        set_threads(1)


def time_block(load: Load, calls: Calls, request: BlockRequest, checked: bool = True) -> Block:
    """Load, make every call once, warm up, and then time the calls in turn, checking what each gives."""
    clock = time.perf_counter
    settle_allocator()
    _padding, given = heap_padding(), cloned(calls)
    memory = MemoryWatch()
    stages.enter(Stage.LOAD)
    start = clock()
    program = load()
    load_seconds = clock() - start
    stages.enter(Stage.RUN)

    with torch.no_grad():
        warm_at = (start := clock()) + request.warmup_seconds
        outputs = program(*given[0])
        first_call = clock() - start
        first_pass = [cloned(tree_leaves(outputs))] + [cloned(tree_leaves(program(*inputs))) for inputs in given[1:]]
        peak_bytes = memory.peak_bytes()
        results = [_values([*outputs, *tree_leaves(inputs)]) for outputs, inputs in zip(first_pass, given, strict=True)]
        watch = _OutputWatch(first_pass, given, request.updates_inputs)
        control = _Control()

        def passes(program: Callable[..., Any] | None) -> Iterator[float]:
            while True:
                if request.reload or program is None:
                    program = None  # never two in memory
                    program = load()
                for call in range(len(calls)) if request.reload else request.timed:
                    inputs = cloned(calls[call]) if request.updates_inputs else given[call]
                    start = clock()
                    outputs = program(*inputs)
                    seconds = clock() - start
                    if checked:
                        watch.see(call, outputs, inputs)
                    del outputs
                    if call in request.timed:
                        yield seconds

        timed_calls = passes(program)
        del program
        while clock() < warm_at:
            next(timed_calls)
        samples: list[float] = []
        before = scheduling_now()
        deadline = clock() + request.seconds
        # Loading may take longer than a round, and the steps after it need not cost the same.
        fewest = len(request.timed) if request.reload else 1
        while (now := clock()) < deadline or len(samples) < fewest:
            if now >= control.due:
                control.run()
            samples.append(next(timed_calls))
        scheduling = scheduling_now().since(before)
        control.run()
    return Block(
        load_seconds, first_call, samples, control.seconds, control.NAME, scheduling, peak_bytes, results, watch.odd()
    )


class _Control:
    """Fixed work that allocates nothing and owes nothing to torch or the backend: it feels the machine alone."""

    NAME = f"numpy {np.__version__}"

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.due = 0.0
        # On a page boundary, so that its time does not depend on where the allocator puts it.
        room = np.ones(2 * 64 * 64 + 1024, np.float32)
        self._matrix, self._product = room[-room.ctypes.data % 4096 // 4 :][: 2 * 64 * 64].reshape(2, 64, 64)

    def run(self) -> None:
        self._multiply(1)  # into the cache
        start = time.perf_counter()
        self._multiply(6)
        end = time.perf_counter()
        self.seconds.append(end - start)
        self.due = end + _CONTROL_PERIOD

    def _multiply(self, times: int) -> None:
        for _ in range(times):
            np.dot(self._matrix, self._matrix, out=self._product)


class _OutputWatch:
    """Holds each call to the bytes that it gave at first. Others may be right too, so the furthest is kept to judge."""

    def __init__(self, outputs: Calls, inputs: Calls, with_inputs: bool) -> None:
        self._with_inputs = with_inputs
        self._first = [cloned(self._watched(*call)) for call in zip(outputs, inputs, strict=True)]
        self._furthest: dict[int, tuple[float, list[Value]]] = {}

    def see(self, call: int, outputs: Any, inputs: Sequence[Any]) -> None:
        first, got = self._first[call], self._watched(outputs, inputs)
        if len(got) == len(first) and all(map(_same_bytes, got, first)):
            return
        got, distance = tree_leaves(got), math.inf
        if len(got) == len(first):
            distance = max(map(_distance, map(_array, got), map(_array, first)), default=0)
        if call not in self._furthest or distance > self._furthest[call][0]:
            self._furthest[call] = distance, _values(tree_leaves((outputs, inputs)))

    def odd(self) -> list[tuple[int, list[Value]]]:
        return [(call, values) for call, (_, values) in self._furthest.items()]

    def _watched(self, outputs: Any, inputs: Sequence[Any]) -> list[Any]:
        listed = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        return listed + tree_leaves(inputs) if self._with_inputs else listed


def _same_bytes(got: Any, first: Any) -> bool:
    """`first` is a clone, and so dense. More code than this, run between calls, would cool the caches for the next."""
    if not (isinstance(got, torch.Tensor) and isinstance(first, torch.Tensor)):
        return type(got) is type(first) and bool(got == first)
    alike = got.is_cpu and (got.dtype, got.shape, got.stride()) == (first.dtype, first.shape, first.stride())
    return alike and not _memcmp(got.data_ptr(), first.data_ptr(), first.nbytes)


def _array(value: Any) -> Array:
    """A view for numpy to work on. torch would wake its threads, to spin beside the backend's."""
    plain = isinstance(value, torch.Tensor) and value.dtype != torch.bfloat16
    return value.numpy(force=True) if plain else Value.of(value).array


def _distance(got: Array, first: Array) -> float:
    if (got.shape, got.dtype) != (first.shape, first.dtype):
        return math.inf
    with np.errstate(all="ignore"):
        changed = (got != first) & ((got == got) | (first == first))
        if not changed.any():
            return 0.0
        wide = np.result_type(first, np.float64)
        scale = np.abs(first[np.isfinite(first)].astype(wide)).max(initial=0)
        distance = float(np.abs(got[changed].astype(wide) - first[changed]).max() / scale)
    return math.inf if math.isnan(distance) else distance


def _values(leaves: Sequence[Any]) -> list[Value]:
    return [Value.of(leaf) for leaf in leaves]
