"""Runs jobs in children of a fork server, so that a crash or a hang costs one job."""

import contextlib
import errno
import multiprocessing
import pickle
import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from typing import Protocol, TypeVar

import psutil

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.errors import UsageError, first_line, root_cause
from edge_cts.conformance.harness import pickling, stages
from edge_cts.conformance.harness.nursery import NurseryDied, Server, new_server
from edge_cts.conformance.harness.origins import makes_case_invalid
from edge_cts.conformance.harness.output import OutputPipe
from edge_cts.conformance.harness.replies import Reply, Trouble
from edge_cts.conformance.harness.stages import Facts
from edge_cts.reports.failures import Ending, Stage

T = TypeVar("T")
POLL_SECONDS = 0.05
JUDGING_PATIENCE = 10  # times the limit on seconds


@dataclass(frozen=True)
class Limits:
    seconds: float = 120
    megabytes: int = 8192


class Executor(Protocol):
    def call(self, job: Callable[[], T], limits: Limits, start_method: str | None = "fork") -> Reply[T]:
        """With no start method, the job runs in the server itself, and later children inherit what it loaded."""

    def close(self) -> None: ...


def attempt(job: Callable[[], T], on_stage: stages.Listener | None = None) -> Reply[T]:
    reached, known = Stage.PREPARE, Facts()

    def note(stage: Stage, facts: Facts) -> None:
        nonlocal reached
        reached = stage
        known.update(facts)
        if on_stage:
            on_stage(stage, facts)

    stages.listen(note)
    try:
        result: T | Trouble = job()
    except Exception as error:
        result = Trouble.of(error, makes_case_invalid(error, reached), _refusal(error))
    finally:
        stages.listen(None)
    return Reply(result, reached, known)


def _refusal(error: Exception) -> UsageError | Unavailable | None:
    cause = root_cause(error)
    if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
        return UsageError(f"cannot write {cause.filename or 'a temporary file'}: {cause.strerror}")
    return error if isinstance(error, UsageError | Unavailable) else None


class InProcess:
    """For a debugger: no child, no limits, and no protection."""

    def call(self, job: Callable[[], T], limits: Limits, start_method: str | None = "fork") -> Reply[T]:
        return attempt(job)

    def close(self) -> None:
        pass


class ForkServer:
    """The controller's end of a server. It is started on first use, and again if it has died."""

    def __init__(self) -> None:
        self._server: Server | None = None

    def call(self, job: Callable[[], T], limits: Limits, start_method: str | None = "fork") -> Reply[T]:
        try:
            server = self._server or self._start()
        except NurseryDied as death:
            return Reply(death_of(death.status), log=death.log)
        try:
            self._connection.send((pickling.dumps(job), limits, start_method))
            while self._connection not in wait([self._connection, self._output.fileno()]):
                self._output.read()
            reply: Reply[bytes] = self._connection.recv()
        except (EOFError, OSError):
            status, log = self._wait_for(server), self._output.text()
            self.close()
            return Reply(death_of(status), log=log)
        if reply.trouble and not start_method:
            reply = replace(reply, log=self._output.text())
        return reply.holding(reply.trouble or pickle.loads(reply.value))

    def close(self) -> None:
        if self._server is None:
            return
        server, family = self._server, []
        with contextlib.suppress(psutil.Error):
            # Suspended, it cannot fork between the listing and the killing.
            server.process.suspend()
            family = server.process.children(recursive=True)
        for process in (*family, server.process):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._wait_for(server)
        self._server = None
        self._connection.close()
        self._output.close()

    def _start(self) -> Server:
        self._connection, theirs = multiprocessing.Pipe()
        self._output = OutputPipe()
        with theirs:
            self._server = new_server(theirs.fileno(), self._output.writer.fileno())
        return self._server

    def _wait_for(self, server: Server) -> int:
        while (status := server.poll()) is None:
            wait([self._output.fileno()], POLL_SECONDS)
            self._output.read()
        return status


def require_view_of_processes() -> None:
    """Without it no limit on memory would hold, and a stopped run would leave its children behind."""
    try:
        psutil.Process().memory_info()
        psutil.virtual_memory()
    except (psutil.Error, OSError) as error:
        remedy = "mount /proc, and let this user read it" if psutil.LINUX else "run it outside the sandbox"
        cause = f"this system hides the memory of processes, which the suite must watch ({first_line(error)})"
        raise UsageError(f"{cause}. To mend it: {remedy}") from error


def death_of(status: int) -> Trouble:
    if status >= 0:
        return Trouble(Ending.DIED, f"the process exited with status {status}")
    kind = Ending.KILLED if -status == signal.SIGKILL else Ending.DIED
    return Trouble(kind, f"the process was killed by {signal.Signals(-status).name}")
