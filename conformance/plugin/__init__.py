"""The pytest plugin. Other projects opt in with `-p edge_cts.conformance.plugin`."""

import contextlib
import sys
from pathlib import Path

import pytest

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.garbage import importing
from edge_cts.conformance.suites import OPTIONS


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("edge-cts").addoption
    add("--backend", action="append", metavar="B,..", help="names or module:Class (default: all that can run)")
    add("--backend-option", action="append", metavar="KEY=VALUE", help="such as soc=SM8550")
    add("--precision", action="append", metavar="P,..", help="default: each backend's first")
    targets = "host (default), native, qemu-aarch64:CPU, qemu-x86_64:CPU, ssh://user@host:port, adb://serial or yours"
    add("--target", action="append", metavar="T,..", help=targets)
    add("--runner", action="append", metavar="[TARGET=]PATH", help="your own build of the device runner")
    levels = "smoke", "standard", "full"
    add("--level", type=str.lower, choices=levels, default="smoke", help="how many cases (default: smoke)")
    add("--case", action="append", metavar="ID", help="run this case only, whatever its level")
    add("--cases", action="append", metavar="MODULE", help="add the cases of your own module or .py file")
    add("--lift-limits", action="store_true", help="also run what is beyond the limits that a backend declares")
    add("--shard", metavar="I/N", help="run the I-th of N parts, counting from 1")
    add("--seed", type=int, default=0, help="changes every case's data (default: 0)")
    add("--results", type=Path, metavar="DIR", help="default: a new folder in edge-cts-results/")
    add("--resume", action="store_true", help="continue the interrupted run in --results DIR")
    add("--save-failures", type=Path, metavar="DIR", help="keep each failure's program, inputs, outputs and log")
    add("--expectations", action="append", type=Path, metavar="FILE", help="your own known defects, in TOML")
    add("--write-expectations", type=Path, metavar="FILE", help="draft such a file from this run's failures")
    add("--in-process", action="store_true", help="no child processes, packing or cache, so that a debugger works")
    add("--no-pack", action="store_true", help="lower every case alone")
    add("--no-cache", action="store_true", help="neither read nor write lowered programs")
    add("--case-timeout", type=float, default=300, metavar="SECONDS", help="to lower, and again to run (default: 300)")
    add("--case-memory", type=int, default=8192, metavar="MB", help="resident memory of a case (default: 8192)")
    add("--threads", type=int, default=1, help="for latency, on both the backend and eager (default: 1)")
    add("--cores", default="fastest", metavar="LIST", help="for latency: fastest (the default), all, or such as 4-7")
    for option in OPTIONS:
        add(
            option, action="append", metavar="MODULE:NAME", help="check your own implementation in the real one's place"
        )


def _will_start_servers(config: pytest.Config) -> bool:
    option = config.option
    return bool(option.backend or option.case) and not (option.in_process or getattr(option, "tx", None))


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help or config.option.version:
        return
    # Late, so that --help needs no torch.
    if is_fresh := "torch" not in sys.modules:
        from edge_cts.conformance.harness import forking, nursery

        if _will_start_servers(config):
            nursery.start_nursery()
        forking.import_harness()
    with importing() if is_fresh else contextlib.nullcontext():
        from edge_cts.conformance.plugin.recording import Recorder
        from edge_cts.conformance.plugin.session import SuiteSession

    try:
        session = SuiteSession(config)
    except UsageError as error:
        pytest.exit(str(error), returncode=2)
    config.pluginmanager.register(session, "edge-cts-session")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(session), "edge-cts-recorder")
