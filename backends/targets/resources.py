"""The cores and the memory that a machine's kernel lists. Where it is not Linux, both are unknown."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edge_cts.backends.targets.machines import Machine

_CPUS = "/sys/devices/system/cpu"
_SPEEDS = "cpu_capacity", "cpufreq/cpuinfo_max_freq"  # the better measure first
_SIBLINGS = "topology/thread_siblings_list"
_SCRIPT = (
    f"grep -H . {_CPUS}/online {' '.join(f'{_CPUS}/cpu[0-9]*/{name}' for name in (*_SPEEDS, _SIBLINGS))} 2>/dev/null; "
    "grep -H -e ^MemTotal: -e ^Cpus_allowed_list: /proc/meminfo /proc/self/status 2>/dev/null; true"
)


@dataclass(frozen=True)
class Core:
    number: int
    usable: bool  # it is online, and a process that is started there may run on it
    speed: int  # in a unit of this machine's own; 0 if it does not say
    physical: int  # the same for the hardware threads of one core


@dataclass(frozen=True)
class Resources:
    cores: Sequence[Core] = ()
    megabytes: int | None = None

    def spare_megabytes(self, system: str) -> int | None:
        """What one process may take. It follows the total and not what is free now, so that a verdict repeats."""
        return self.megabytes and int(self.megabytes * (0.75 if system == "android" else 0.9))


def resources_of(machine: Machine) -> Resources:
    """Raises ConnectionLost if it cannot be reached."""
    answer = machine.run(_SCRIPT)

    def fact(name: str) -> str:
        found = re.search(rf"{name}:\s*(\d[\d,-]*)", answer)
        return found[1] if found else ""

    def by_core(name: str) -> dict[int, int]:
        return {int(core): int(value) for core, value in re.findall(rf"/cpu(\d+)/{name}:(\d+)", answer)}

    lists = [set(core_numbers(text)) for text in (fact("/online"), fact("Cpus_allowed_list")) if text]
    usable = set.intersection(*lists) if lists else set()
    # A kernel that was not told how its cores differ gives them all one capacity.
    telling = (each for each in map(by_core, _SPEEDS) if usable <= each.keys() and len(set(each.values())) > 1)
    speeds, siblings = next(telling, {}), by_core(_SIBLINGS)
    numbers = sorted({*usable, *speeds, *siblings})
    cores = [Core(each, each in usable, speeds.get(each, 0), siblings.get(each, each)) for each in numbers]
    return Resources(cores, int(fact("MemTotal") or 0) // 1024 or None)


def core_numbers(text: str) -> list[int]:
    """Reads a list as Linux writes it, such as `0,4-7`. Raises ValueError."""
    numbers: set[int] = set()
    for part in text.split(","):
        bounds = re.fullmatch(r"\s*([0-9]{1,4})\s*(?:-\s*([0-9]{1,4})\s*)?", part)
        if not bounds or not (span := range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)):
            raise ValueError(f"{text!r} is no list of cores")
        numbers.update(span)
    return sorted(numbers)


def core_list(numbers: Iterable[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
