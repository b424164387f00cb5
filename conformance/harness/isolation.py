"""Runs jobs in children of a fork server, so that a crash or a hang costs one job."""

import contextlib
import errno
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Protocol, TypeVar

import psutil

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.errors import UsageError, root_cause
from edge_cts.conformance.harness import stages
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
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, job: Callable[[], T], limits: Limits, start_method: str | None = "fork") -> Reply[T]:
        if self._process is None:
            self._start()
        try:
            self._connection.send((pickle.dumps(job), limits, start_method))
            while self._connection not in wait([self._connection, self._output.fileno()]):
                self._output.read()
            reply: Reply[bytes] = self._connection.recv()
        except (EOFError, OSError):
            assert self._process is not None
            while self._process.poll() is None:
                wait([self._output.fileno()], POLL_SECONDS)
                self._output.read()
            death, log = death_of(self._process.wait()), self._output.text()
            self.close()
            return Reply(death, log=log)
        return reply.holding(reply.trouble or pickle.loads(reply.value))

    def close(self) -> None:
        if self._process is None:
            return
        with contextlib.suppress(psutil.Error):
            server = psutil.Process(self._process.pid)
            # Suspended, it cannot fork between the listing and the killing.
            server.suspend()
            for process in server.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self._process.kill()
        self._process.wait()
        self._process = None
        self._connection.close()
        self._output.close()

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self._output = OutputPipe()
        # A fork after torch has used two threads hangs. The hash seed fixes the order of sets in the backend's passes.
        environment = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        environment |= {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "edge_cts.conformance.harness.server", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._output.writer.fileno(),
                stderr=subprocess.STDOUT,
                env=os.environ | environment,
                start_new_session=True,  # Ctrl-C reaches the controller alone, which then closes the server
            )
        self._connection.send(sys.path)


def death_of(status: int) -> Trouble:
    if status >= 0:
        return Trouble(Ending.DIED, f"the process exited with status {status}")
    kind = Ending.KILLED if -status == signal.SIGKILL else Ending.DIED
    return Trouble(kind, f"the process was killed by {signal.Signals(-status).name}")
