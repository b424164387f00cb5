"""The backend, precision and options that --program stands for. The file is read in a child."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from edge_cts.backends.registry import BASELINE_BACKEND, known_backends
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.backend_process import BackendProcess
from edge_cts.conformance.harness.processes import Processes
from edge_cts.conformance.harness.programs.opening import Summary, backend_of, summarize
from edge_cts.conformance.models.given import Given

T = TypeVar("T")


def choose(
    processes: Processes, given: Given, backends: Sequence[str], precisions: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Refuses names that contradict the file. The options that it was compiled with join the run's."""
    likely = [*backends, next(iter(known_backends())), BASELINE_BACKEND]
    reader = next((name for name in likely if not processes.probe([name])), None)
    if reader is None:
        raise UsageError(f"{given.program} cannot be read, since ExecuTorch does not start; run edge-cts doctor")
    chosen = _read(processes.process(reader), given, partial(backend_of, given, backends))
    for name, error in processes.probe(chosen).items():
        raise UsageError(f"{given.program} is for the backend {name}, which is unavailable: {error}")
    summary, stated = summary_of(processes, given, chosen[0]), processes.settings.backend_options
    if len(precisions) > 1 or not set(precisions) <= set(summary.precisions):
        found = f"{given.program} is a program at {' or '.join(summary.precisions)}"
        raise UsageError(f"{found}, and --precision says {', '.join(precisions)}; leave that out")
    for key, value in summary.options.items():
        if stated.get(key, value) != value:
            raise UsageError(f"{given.program} is compiled for {key}={value}, and --backend-option says {stated[key]}")
        if processes.process(chosen[0]).info.options.get(key, value) != value:
            stated[key] = value
    return chosen, list(precisions or summary.precisions[:1])


def summary_of(processes: Processes, given: Given, backend: str) -> Summary:
    process = processes.process(backend)
    return _read(process, given, partial(summarize, given, process.spec))


def _read(process: BackendProcess, given: Given, job: Callable[[], T]) -> T:
    if not (reply := process.call(job)).ok:
        raise UsageError(f"{given.program}: cannot read it, so it may be damaged: {reply.why}")
    return reply.value
