"""The controller's end of the nursery: a process that has imported torch, run nothing, and forks every server.

It imports no torch itself, so a command can read SERVER_ENVIRONMENT before that is loaded.
"""

import contextlib
import functools
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import cachetools
import psutil

from edge_cts.conformance.harness.output import OutputPipe

SERVER_ENVIRONMENT = {
    # A fork after torch has used two threads hangs.
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # On macOS a child would crash: in Accelerate's threads, or on first using a class of Objective-C.
    "VECLIB_MAXIMUM_THREADS": "1",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    "PYTHONHASHSEED": "0",  # fixes the order of sets in the backend's passes
    "PYTHONUNBUFFERED": "1",
    "HF_DEACTIVATE_ASYNC_LOAD": "1",  # after a fork, transformers' loading threads race to rebuild torch's pool
}
# Any other variable may have been read by the loader or by an import, so another value takes another nursery.
READ_LATE = ("PYTEST_", "EDGE_CTS_")


@dataclass(frozen=True)
class NewServer:
    """A request, with what the server would inherit if the controller started it now. The answer is its id."""

    path: list[str]
    folder: str | None
    variables: dict[str, str]  # those that are read late
    unchanged_since_ns: int | None  # the answer is None if a file that the nursery has loaded is newer


@dataclass(frozen=True)
class Reap:
    """A request. The answer is the server's exit status, or None while it runs."""

    process_id: int


class NurseryDied(Exception):
    def __init__(self, status: int, log: str) -> None:
        self.status, self.log = status, log


class Nursery:
    def __init__(self, control: socket.socket, output: OutputPipe, started_ns: int, end: Callable[[], int]) -> None:
        """`end` kills the process, and gives its status."""
        self._control, self._output, self.started_ns = control, output, started_ns
        self._end = end
        self._release = weakref.finalize(self, _release, os.getpid(), control, output, end)

    def ask(self, request: NewServer | Reap, descriptors: Sequence[int] = ()) -> Any:
        # Each request has its own pipe, so that after Ctrl-C no answer is taken for another's.
        ours, theirs = multiprocessing.Pipe()
        try:
            with ours:
                with theirs:
                    socket.send_fds(self._control, [b"?"], [theirs.fileno(), *descriptors])
                    self._receive(ours)  # macOS may lose a socket that its sender closes before it has arrived.
                ours.send(request)
                return self._receive(ours)
        except (EOFError, OSError) as error:
            raise NurseryDied(self._end(), self._output.text() if self._release.alive else "") from error

    def _receive(self, answers: Connection) -> Any:
        while answers not in (ready := wait([answers, self._control, self._output.fileno()])):
            if self._control in ready:
                raise EOFError("the nursery has gone")
            self._output.read()
        return answers.recv()


class Server:
    """A child of the nursery, which alone can learn how it ended."""

    def __init__(self, nursery: Nursery, process_id: int) -> None:
        self._nursery, self.process = nursery, psutil.Process(process_id)
        self._status: int | None = None

    def poll(self) -> int | None:
        """Its exit status, or None while it runs. If the nursery has been killed, that one's."""
        if self._status is None:
            try:
                self._status = self._nursery.ask(Reap(self.process.pid))
            except NurseryDied as death:
                self._status = death.status
        return self._status


_nurseries = cachetools.LRUCache[object, Nursery](2)
_starting = threading.Lock()


def new_server(connection: int, output: int) -> Server:
    """One that is as good as a new Python. Raises NurseryDied if none can start."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(READ_LATE)}
    folder = None
    with contextlib.suppress(FileNotFoundError):
        folder = str(Path.cwd())

    def child_of(nursery: Nursery, since_ns: int | None) -> Any:
        return nursery.ask(NewServer(sys.path, folder, variables, since_ns), [connection, output])

    with _starting:
        if nursery := _nurseries.get(_surroundings()):
            with contextlib.suppress(NurseryDied):
                if process_id := child_of(nursery, nursery.started_ns):
                    return Server(nursery, process_id)
        nursery = _nurseries[_surroundings()] = _spawned()
        return Server(nursery, child_of(nursery, None))


def start_nursery() -> None:
    """It then imports torch while this process does."""
    with _starting:
        if _surroundings() not in _nurseries:
            _nurseries[_surroundings()] = _spawned()


def fork_nursery(run: Callable[[socket.socket], None], started_ns: int) -> None:
    """For a process that was started in SERVER_ENVIRONMENT and has only imported. It spares importing all again."""
    (ours, theirs), output = socket.socketpair(), OutputPipe()
    if (process_id := os.fork()) == 0:
        try:
            os.setsid()
            ours.close()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            for stream in (1, 2):
                os.dup2(output.writer.fileno(), stream)
            output.close()
            os.environ.update(SERVER_ENVIRONMENT)
            del sys.argv[1:]
            run(theirs)
        finally:
            os._exit(1)
    theirs.close()

    @functools.cache
    def end() -> int:
        os.kill(process_id, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])

    _nurseries[_surroundings()] = Nursery(ours, output, started_ns, end)


def _spawned() -> Nursery:
    (ours, theirs), output, started_ns = socket.socketpair(), OutputPipe(), time.time_ns()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "edge_cts.conformance.harness.forking", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=output.writer.fileno(),
            stderr=subprocess.STDOUT,
            env=os.environ | SERVER_ENVIRONMENT,
            start_new_session=True,  # Ctrl-C reaches the controller alone, which then closes the servers
        )

    def end() -> int:
        process.kill()
        return process.wait()

    return Nursery(ours, output, started_ns, end)


def _surroundings() -> object:
    variables = frozenset(item for item in os.environ.items() if not item[0].startswith(READ_LATE))
    return os.getpid(), sys.executable, variables


def _release(owner: int, control: socket.socket, output: OutputPipe, end: Callable[[], int]) -> None:
    if os.getpid() == owner:
        end()
    control.close()
    output.close()
