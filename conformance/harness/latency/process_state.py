"""What Linux says of this process's memory and of its wait for a core. Elsewhere these figures are missing."""

import contextlib
import ctypes
import random
import re
import time
from pathlib import Path

import numpy as np

from edge_cts.backends.targets.blocks import Scheduling

_SELF = Path("/proc/self")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_MMAP_THRESHOLD = 32 * 2**20


def settle_allocator() -> None:
    """Give back the free pages that a fork inherits, and fix the thresholds that glibc otherwise moves.

    They decide whether each call pays page faults for its outputs, and would depend on what the server did before.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_MMAP_THRESHOLD)


def heap_padding() -> object:
    """Hold on to it. It moves later allocations by random amounts, and touches no page.

    Every fork would otherwise inherit one layout, whose luck with alignment and cache sets is worth several percent.
    """
    sizes = random.Random()
    return [
        np.empty(sizes.randrange(2**power, 2 ** (power + 1)), np.uint8) for power in range(10, 21) for _ in range(4)
    ]


class MemoryWatch:
    """The most memory that the process has taken since this was made, without the pages of shared libraries."""

    def __init__(self) -> None:
        self._before: int | None = None
        with contextlib.suppress(OSError, KeyError):
            (_SELF / "clear_refs").write_text("5")  # resets the peak
            self._before = _status()["RssAnon"]

    def peak_bytes(self) -> int | None:
        if self._before is None:
            return None
        status = _status()
        return max(status["VmHWM"] - status["RssFile"] - self._before, 0)


def _status() -> dict[str, int]:
    lines = re.findall(r"^(\w+):\s+(\d+) kB", (_SELF / "status").read_text(), re.MULTILINE)
    return {name: int(kilobytes) * 1024 for name, kilobytes in lines}


def scheduling_now() -> Scheduling:
    try:
        _, waited_ns, slices = (_SELF / "schedstat").read_text().split()
    except OSError:
        return Scheduling()
    return Scheduling(time.perf_counter(), int(waited_ns) / 1e9, int(slices))
