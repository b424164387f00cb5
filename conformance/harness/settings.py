"""What a run is told, whichever command starts it."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_cts.backends.targets.resources import core_list, core_numbers
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.sources import CATALOGUE, WORKLOADS, Address

HOST = "host"
FASTEST_CORES, ALL_CORES = "fastest", "all"


def parse_cores(text: str) -> str:
    """--cores, in its one spelling."""
    if (word := text.strip().lower()) in (FASTEST_CORES, ALL_CORES):
        return word
    try:
        return core_list(core_numbers(text))
    except ValueError:
        raise UsageError(f"--cores takes {FASTEST_CORES}, {ALL_CORES} or a list such as 0,4-7, not {text!r}") from None


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    backend_options: dict[str, str] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    in_process: bool = False
    save_failures: Path | None = None
    after_pass: str | None = None
    use_cache: bool = False
    runners: dict[str, Path] = field(default_factory=dict)  # by target, a vendor's own device runner
    imports: tuple[str, ...] = ()
    lift_limits: bool = False  # those that a backend declares
    cores: str = FASTEST_CORES  # on which latency is measured
    repeated_by: str | None = None  # the command that repeats a case, if `run` or `check` would not

    def __post_init__(self) -> None:
        if self.seed < 0 or not self.limits.seconds > 0 or self.limits.megabytes <= 0:
            raise UsageError("--seed may not be negative, and --case-timeout and --case-memory must be positive")

    def conditions(self) -> dict[str, Any]:
        """What decides verdicts and times, which --resume must find unchanged."""
        limits: dict[str, Any] = {"--case-timeout": self.limits.seconds, "--case-memory": self.limits.megabytes}
        limits |= {} if self.cores == FASTEST_CORES else {"--cores": self.cores}
        return limits | ({"--in-process": True} if self.in_process else {})

    def target_options(self, target: str) -> list[str]:
        """The words that choose a target, for `command`."""
        runner = ["--runner", str(self.runners[target])] if target in self.runners else []
        return [] if target == HOST else ["--target", target, *runner]

    def command(self, address: Address, backend: str, options: dict[str, str], *selection: str) -> str:
        """The one command that repeats a case."""
        usual, *subject = (
            ["check", address.model, *address.given.words()] if address.model else ["run", "--case", address.id]
        )
        words = ["edge-cts", self.repeated_by or usual, *subject, "--backend", backend, *selection]
        words += [word for key, value in options.items() for word in ("--backend-option", f"{key}={value}")]
        words += ["--cases", address.module] if address.module not in (CATALOGUE, WORKLOADS, None) else []
        words += ["--seed", str(self.seed)] if self.seed else []
        words += ["--after-pass", self.after_pass] if self.after_pass else []
        words += ["--lift-limits"] if self.lift_limits else []
        return shlex.join(map(str, words))
