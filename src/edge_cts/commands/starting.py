"""Starts a command so that torch is imported once, for the controller and all the backends' servers."""

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec

_Parameters = ParamSpec("_Parameters")
_RESTART = "_EDGE_CTS_RESTART"
_WITHOUT_SERVERS = {"--help", "-h", "--version", "--in-process", "--from"}
_WITH_BACKENDS: set[str] = set()  # the names of those commands


def with_backends(command: Callable[_Parameters, None]) -> Callable[_Parameters, None]:
    _WITH_BACKENDS.add(command.__name__)

    @functools.wraps(command)
    def started(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> None:
        if _RESTART in os.environ:
            _share_imports()
        command(*args, **kwargs)

    return started


def restart_for_servers() -> None:
    """Python reads its hash seed only as it starts. Call it first, since all work before it is done again."""
    has_servers = _WITH_BACKENDS.intersection(sys.argv[1:2]) and _is_the_whole_program()
    if (
        has_servers
        and _RESTART not in os.environ
        and _WITHOUT_SERVERS.isdisjoint(w.partition("=")[0] for w in sys.argv)
    ):
        from edge_cts.conformance.harness.nursery import SERVER_ENVIRONMENT

        note = json.dumps([time.time_ns(), {name: os.environ.get(name) for name in SERVER_ENVIRONMENT}])
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | SERVER_ENVIRONMENT | {_RESTART: note}
        )


def _is_the_whole_program() -> bool:
    """Under a debugger, another script or Python's own options, the nursery is started as a process of its own."""
    before = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    ours = before == ["-m", "edge_cts"] or [Path(word).name for word in before] == ["edge-cts"]
    return ours and "torch" not in sys.modules


def _share_imports() -> None:
    from edge_cts.conformance.harness import forking
    from edge_cts.conformance.harness.nursery import fork_nursery

    started_ns, users = json.loads(os.environ.pop(_RESTART))
    forking.import_harness()
    for name, value in users.items():  # for the compilers, runners and workers that the command starts
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    fork_nursery(forking.run_nursery, started_ns)
