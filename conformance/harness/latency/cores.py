"""Which cores a measurement runs on. Left to itself, a scheduler moves it between fast and slow ones."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import psutil

from edge_cts.backends.targets.building import OWN_RUNNER
from edge_cts.backends.targets.device import OTHER_CORES
from edge_cts.backends.targets.resources import Core, core_list, core_numbers
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.settings import ALL_CORES, FASTEST_CORES

_ALIKE = 0.95  # a core with this share of another's speed is of its kind


@dataclass(frozen=True)
class Pinning:
    cores: Sequence[int] = ()  # none, if it may run on any
    notes: Sequence[str] = ()


def choose_cores(choice: str, cores: Sequence[Core], threads: int, can_pin: bool = True) -> Pinning:
    """`choice` is that of --cores. Raises ValueError if it names cores that cannot be had."""
    if choice == ALL_CORES:
        return Pinning()
    chosen, notes = _fastest(cores, threads) if choice == FASTEST_CORES else (_named(choice, cores, threads), [])
    if len(chosen) == len(cores):
        return Pinning((), notes)
    if can_pin:
        return Pinning(chosen, [f"timed on {_called(chosen)}", *notes])
    if choice != FASTEST_CORES:
        raise ValueError(f"this build of the runner cannot pin. To mend it: {OWN_RUNNER}")
    return Pinning((), ["not pinned, so it may have run on slow cores: this build of the runner cannot pin"])


def _named(choice: str, cores: Sequence[Core], threads: int) -> list[int]:
    chosen, usable = core_numbers(choice), [core.number for core in cores if core.usable]
    if not usable:
        raise ValueError("its system lists no cores to pin to; only Linux and Android do")
    if lacking := set(chosen) - set(usable):
        raise ValueError(f"it can use {_called(usable)}, and not {core_list(lacking)}")
    if threads > len(chosen):
        raise ValueError(f"{threads} threads would wait for each other on so few")
    return chosen


def _fastest(cores: Sequence[Core], threads: int) -> tuple[list[int], list[str]]:
    """Whole kinds of core, from the fastest down, until each thread has a physical core."""
    kinds: list[list[Core]] = []
    for core in sorted((core for core in cores if core.speed), key=lambda core: -core.speed):
        if not kinds or core.speed < _ALIKE * kinds[-1][0].speed:
            kinds.append([])
        kinds[-1].append(core)
    if len(kinds) < 2 or not any(core.usable for core in cores):
        return [core.number for core in cores], []
    chosen: list[Core] = []
    passed_over, kinds_used = [], 0
    for kind in kinds:
        if len({core.physical for core in chosen}) < threads:
            chosen += [core for core in kind if core.usable]
            passed_over += [core.number for core in kind if not core.usable]
            kinds_used += any(core.usable for core in kind)
    notes = [f"{_called(passed_over)} could not be used: offline, or outside its cpuset"] if passed_over else []
    notes += [f"{threads} threads need slower cores too"] if kinds_used > 1 else []
    return sorted(core.number for core in chosen), notes


def _called(numbers: Sequence[int]) -> str:
    return f"{'cores' if len(numbers) > 1 else 'core'} {core_list(numbers)}"


@contextlib.contextmanager
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Holds this process to them, and frees it again, since with --in-process it lives on."""
    if not cores:
        yield
        return
    before = os.sched_getaffinity(0)
    _move_threads(set(cores))
    try:
        yield
        if not os.sched_getaffinity(0) <= set(cores):
            raise UsageError(f"the process was moved off {_called(cores)} while it was timed; {OTHER_CORES}")
    finally:
        _move_threads(before)


def _move_threads(cores: set[int]) -> None:
    for thread in psutil.Process().threads():
        try:
            os.sched_setaffinity(thread.id, cores)
        except ProcessLookupError:  # it has just ended
            continue
        except OSError as error:
            raise UsageError(f"cannot pin to {_called(sorted(cores))}: {error.strerror}; {OTHER_CORES}") from error
