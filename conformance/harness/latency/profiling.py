"""Time by operator, inside and outside the delegate, from ExecuTorch's ETDump, which only a child may read."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from edge_cts.backends.targets.blocks import BlockRequest
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.latency.blocks import using_threads
from edge_cts.conformance.harness.latency.cores import pinned
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.reference.programs.running import cloned
from edge_cts.reports.timings import OperatorTime

_KERNEL = "native_call_"
_REST_OF_DELEGATE, _BETWEEN = "(rest of the delegate calls)", "(runtime, between operators)"
_MOST_PASSES, _SECONDS = 5, 2.0
_Row = tuple[str, bool]  # an operator, and whether it is inside a delegate


def passes_to_profile(request: BlockRequest, seconds_a_pass: float) -> int:
    """The first call is cold and is left out. A model with state makes only the calls that were judged."""
    return 1 if request.reload else min(max(int(_SECONDS / seconds_a_pass), 2), _MOST_PASSES)


def record_on_host(spec: BackendSpec, lowered: Lowered, request: BlockRequest, passes: int) -> bytes:
    from edge_cts.backends.pte_runtime import LoadedProgram

    with pinned(request.cores), using_threads(adapter(spec).set_threads, request.threads):
        program = LoadedProgram(lowered.program, trace=True)
        for inputs in lowered.calls * passes:
            program(*cloned(inputs))
        return program.etdump()


def operator_times(etdump: bytes, calls_a_pass: int, timed: Sequence[int]) -> list[OperatorTime]:
    """Slowest first. Each time is the median over the profiled calls."""
    from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

    runs = [run for run in deserialize_from_etdump_flatcc(etdump).run_data if run.name == "Execute"]
    times: dict[_Row, list[float]] = defaultdict(list)
    calls: Counter[_Row] = Counter()
    for index, run in enumerate(runs):
        if index and index % calls_a_pass in timed:
            nanoseconds, counts = _by_operator(event.profile_event for event in run.events if event.profile_event)
            calls |= counts
            for row, total in nanoseconds.items():
                times[row].append(max(total, 0) / 1e6)
    rows = [
        OperatorTime(operator=row[0], delegated=row[1], calls=calls[row], ms=median(ms)) for row, ms in times.items()
    ]
    return sorted(rows, key=lambda row: -row.ms)


def _by_operator(events: Iterable[Any]) -> tuple[Counter[_Row], Counter[_Row]]:
    """Nanoseconds and calls. Events nest, so each one's time is taken off the row of the one that holds it."""
    nanoseconds: Counter[_Row] = Counter()
    counts: Counter[_Row] = Counter()
    rest, between = (_REST_OF_DELEGATE, True), (_BETWEEN, False)
    for event in events:
        if event.name == "Method::execute":
            key, holder = between, None
        elif event.name == "DELEGATE_CALL":
            key, holder = rest, between
        elif event.name and event.name.startswith(_KERNEL):
            key, holder = (event.name.removeprefix(_KERNEL), False), between
        elif not event.name:
            name = event.delegate_debug_id_str or f"operator {event.delegate_debug_id_int}"
            key, holder = (re.sub(r" #\d+$", "", name), True), rest
        else:
            continue
        counts[key] += 1
        nanoseconds[key] += event.end_time - event.start_time
        if holder:
            nanoseconds[holder] -= event.end_time - event.start_time
    return nanoseconds, counts
