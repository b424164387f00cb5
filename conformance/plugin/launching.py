"""Runs the installed suite under pytest, as `edge-cts run` does. With --help, it needs no torch."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from edge_cts import conformance
from edge_cts.conformance.plugin.workers import PLUGIN
from edge_cts.reports.status import Status

if TYPE_CHECKING:
    from edge_cts.conformance.plugin.recording import Recorder


class _Listener:
    """A pytest plugin that gets hold of the suite's recorder."""

    recorder: "Recorder | None" = None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.recorder = session.config.pluginmanager.get_plugin("edge-cts-recorder")


def run_suite(arguments: Sequence[str]) -> tuple[Status, str]:
    """Gives the exit status, and the last line to print."""
    suite = Path(conformance.__file__).parent
    # No configuration of the project around the current folder applies.
    isolated = ["-c", os.devnull, f"--rootdir={suite}", "--noconftest", "-p", "no:cacheprovider"]
    # The plugin is imported already, so pytest would warn that it cannot rewrite its asserts.
    imports = ["--import-mode=importlib", "--assert=plain", "-p", PLUGIN]
    # ExecuTorch's dependency brings this plugin, which is slow to import and has only fixtures for its own tests.
    imports += ["-p", "no:hydra_pytest"]
    modules = map(str, sorted(suite.glob("test_*.py")))
    status = pytest.main([*isolated, *imports, *modules, *arguments], plugins=[listener := _Listener()])
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        print("edge-cts: the selection holds no case", file=sys.stderr)
    if listener.recorder is None:  # as with --help, or a wrong option
        return Status.PROVEN if status == pytest.ExitCode.OK else Status.ERROR, ""
    return listener.recorder.conclusion(status)
