"""What a run is told, whichever command starts it."""

import importlib.metadata
import os
import platform
import shlex
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil
import torch

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.isolation import Limits
from edge_cts.conformance.harness.sources import CATALOGUE, WORKLOADS, Address
from edge_cts.reports.runs import Run

HOST = "host"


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

    def __post_init__(self) -> None:
        if self.seed < 0 or not self.limits.seconds > 0 or self.limits.megabytes <= 0:
            raise UsageError("--seed may not be negative, and --case-timeout and --case-memory must be positive")

    def conditions(self) -> dict[str, Any]:
        """The limits that decide verdicts, which --resume must find unchanged."""
        limits = {"--case-timeout": self.limits.seconds, "--case-memory": self.limits.megabytes}
        return limits | ({"--in-process": True} if self.in_process else {})

    def target_options(self, target: str) -> list[str]:
        """The words that choose a target, for `command`."""
        runner = ["--runner", str(self.runners[target])] if target in self.runners else []
        return [] if target == HOST else ["--target", target, *runner]

    def command(self, address: Address, backend: str, options: dict[str, str], *selection: str) -> str:
        """The one command that repeats a case."""
        words = ["edge-cts", "check", address.model] if address.model else ["edge-cts", "run", "--case", address.id]
        words += ["--backend", backend, *selection]
        words += [word for key, value in options.items() for word in ("--backend-option", f"{key}={value}")]
        words += ["--cases", address.module] if address.module not in (CATALOGUE, WORKLOADS, None) else []
        words += ["--seed", str(self.seed)] if self.seed else []
        words += ["--after-pass", self.after_pass] if self.after_pass else []
        return shlex.join(map(str, words))


def new_run(settings: Settings, options: dict[str, Any]) -> Run:
    packages = {name: importlib.metadata.version(name) for name in ("torch", "executorch", "numpy")}
    run = Run(
        suite_version=importlib.metadata.version("edge-cts"),
        started=datetime.now(UTC),
        seed=settings.seed,
        options=options | {"backend_options": settings.backend_options},
        versions={"python": platform.python_version(), **packages},
        machine={
            "system": platform.platform(),
            "architecture": platform.machine(),
            "instruction_set": torch.backends.cpu.get_cpu_capability(),
            "cores": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
        },
    )
    return run.model_copy(update={"conditions": settings.conditions()})


def default_results_folder() -> Path:
    return Path("edge-cts-results", f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}")


def ensure_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}") from error
