"""The fork server: one single-threaded process, which forks a child for each job and watches it."""

import contextlib
import ctypes
import dataclasses
import faulthandler
import gc
import math
import multiprocessing
import os
import pickle
import re
import resource
import signal
import time
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from edge_cts.conformance.harness import dependencies, pickling
from edge_cts.conformance.harness.garbage import collect_seldom
from edge_cts.conformance.harness.isolation import JUDGING_PATIENCE, POLL_SECONDS, Limits, attempt, death_of
from edge_cts.conformance.harness.output import OutputPipe
from edge_cts.conformance.harness.replies import Reply, Trouble
from edge_cts.conformance.harness.stages import Facts, Listener
from edge_cts.reports.failures import Ending, Stage

# A crash's stack goes on through all that forked the child, which would push the backend's last words out of a record.
_FRAMES_OF_THE_FORK = re.compile(r'^  File ".*/harness/server\.py", line \d+ in _child\n(  File .*\n)*', re.MULTILINE)


def serve(controller: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    dependencies.watch()
    collect_seldom()
    while True:
        job, limits, start_method = controller.recv()
        controller.send(_in_child(job, limits, start_method, controller) if start_method else _in_server(job, limits))


def _run(job: bytes, on_stage: Listener | None = None) -> Reply[bytes]:
    # The value stays pickled on its way through the server, which must not load what it names.
    return attempt(lambda: pickling.dumps(pickle.loads(job)()), on_stage)


def _in_server(job: bytes, limits: Limits) -> Reply[bytes]:
    signal.alarm(math.ceil(limits.seconds))
    reply = _run(job)
    signal.alarm(0)
    dependencies.note_modules()
    # Frozen objects are not scanned again, so children neither pay for them nor copy their pages.
    gc.collect()
    gc.freeze()
    return reply


def _in_child(job: bytes, limits: Limits, start_method: str, controller: Connection) -> Reply[bytes]:
    context: Any = multiprocessing.get_context(start_method)
    ours, theirs = context.Pipe(duplex=False)
    with contextlib.closing(OutputPipe()) as output, ours:
        child = context.Process(target=_child, args=(job, theirs, output.writer, controller))
        child.start()
        theirs.close()
        try:
            reply = _watch(child, ours, output, controller, limits)
        finally:
            # The group holds whatever the child has started. macOS refuses the signal to one that has ended.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()
            child.join()
        return dataclasses.replace(reply, log=_FRAMES_OF_THE_FORK.sub("", output.text()))


def _child(job: bytes, server: Connection, output: Connection, controller: Connection) -> None:
    os.setpgid(0, 0)
    controller.close()
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    faulthandler.enable(all_threads=False)
    reply = _run(job, lambda stage, facts: server.send((stage, facts)))
    ctypes.CDLL(None).fflush(None)
    server.send(reply)
    os._exit(0)


def _watch(
    child: Any, messages: Connection, output: OutputPipe, controller: Connection, limits: Limits
) -> Reply[bytes]:
    deadline, process = time.monotonic() + limits.seconds, psutil.Process(child.pid)
    stage, facts = Stage.PREPARE, Facts()
    while True:
        ready = wait([messages, controller, output.fileno()], POLL_SECONDS)
        output.read()
        if controller in ready:
            raise EOFError("the controller has gone")
        if messages in ready:
            try:
                message = messages.recv()
            except (EOFError, OSError):
                child.join(POLL_SECONDS)
            else:
                if isinstance(message, Reply):
                    return message
                if (stage is Stage.JUDGE) != (message[0] is Stage.JUDGE):
                    # Working out bounds takes many runs of the model, and none of that time is the backend's.
                    patience = JUDGING_PATIENCE if message[0] is Stage.JUDGE else 1
                    deadline = time.monotonic() + patience * limits.seconds
                stage = message[0]
                facts |= message[1]
                continue
        if not child.is_alive() and (messages in ready or not messages.poll()):
            return Reply(death_of(child.exitcode), stage, facts)
        if _megabytes(process) > limits.megabytes:
            stopped = f"the process was stopped for using more than {limits.megabytes} MB"
            return Reply(Trouble(Ending.OVER_MEMORY, stopped), stage, facts)
        if time.monotonic() > deadline:
            return Reply(Trouble(Ending.TIMED_OUT), stage, facts)


def _megabytes(process: psutil.Process) -> float:
    with contextlib.suppress(psutil.Error):
        return float(process.memory_info().rss) / 2**20
    return 0.0
