"""Runs jobs in children of a fork server, so that a crash or a hang costs one job."""

import contextlib
import errno
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any, Protocol

import psutil

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.errors import UsageError, first_line, root_cause
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.origins import makes_case_invalid
from edge_cts.conformance.harness.output import OutputPipe, shortened
from edge_cts.conformance.harness.stages import Stage

Job = Callable[[], Any]
POLL_SECONDS = 0.05
OVER_MEMORY = "the process was stopped for using more than"  # as the device runner says it too


JUDGING_PATIENCE = 10  # times the limit on seconds


@dataclass(frozen=True)
class Limits:
    seconds: float = 120
    megabytes: int = 8192


@dataclass
class Reply:
    """How a job ended. At most one of `error`, `death` and `timed_out` is set."""

    value: Any = None
    stage: Stage = Stage.PREPARE
    facts: dict[str, Any] = field(default_factory=dict)
    error: str = ""  # the first line of an exception
    error_type: str = ""
    trace: str = ""
    of_the_case: bool = False  # the exception came from the case or model itself
    refusal: UsageError | Unavailable | None = None
    death: str = ""
    timed_out: bool = False
    log: str = ""
    cached: bool = False

    @property
    def ok(self) -> bool:
        return not (self.error or self.death or self.timed_out)

    @property
    def out_of_memory(self) -> bool:
        """SIGKILL comes from outside the process, as a rule from a system that is short of memory."""
        return self.error_type == "MemoryError" or self.death.startswith(OVER_MEMORY) or self.death.endswith("SIGKILL")


class Executor(Protocol):
    def call(self, job: Job, limits: Limits, start_method: str | None = "fork") -> Reply:
        """With no start method, the job runs in the server itself, and later children inherit what it loaded."""

    def close(self) -> None: ...


def attempt(job: Job, on_stage: stages.Listener | None = None) -> Reply:
    reply = Reply()

    def note(stage: Stage | None, facts: dict[str, Any]) -> None:
        reply.stage = stage or reply.stage
        reply.facts |= facts
        if on_stage:
            on_stage(reply.stage, facts)

    stages.listen(note)
    try:
        reply.value = job()
    except Exception as error:
        cause = root_cause(error)
        reply.error, reply.error_type = first_line(cause), type(cause).__name__
        reply.trace = shortened("".join(traceback.format_exception(error, limit=-6)))
        reply.of_the_case = makes_case_invalid(error, reply.stage)
        reply.refusal = error if isinstance(error, UsageError | Unavailable) else None
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            reply.refusal = UsageError(f"cannot write {cause.filename or 'a temporary file'}: {cause.strerror}")
    finally:
        stages.listen(None)
    return reply


class InProcess:
    """For a debugger: no child, no limits, and no protection."""

    def call(self, job: Job, limits: Limits, start_method: str | None = "fork") -> Reply:
        return attempt(job)

    def close(self) -> None:
        pass


class ForkServer:
    """The controller's end of a server. It is started on first use, and again if it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, job: Job, limits: Limits, start_method: str | None = "fork") -> Reply:
        if self._process is None:
            self._start()
        try:
            self._connection.send((pickle.dumps(job), limits, start_method))
            while self._connection not in wait([self._connection, self._output.fileno()]):
                self._output.read()
            reply: Reply = self._connection.recv()
        except (EOFError, OSError):
            assert self._process is not None
            while self._process.poll() is None:
                wait([self._output.fileno()], POLL_SECONDS)
                self._output.read()
            reply = Reply(death=describe_exit(self._process.wait()), log=self._output.text())
            self.close()
            return reply
        reply.value = pickle.loads(reply.value) if reply.ok else None
        return reply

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


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    return f"the process was killed by {signal.Signals(-status).name}"
