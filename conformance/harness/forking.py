"""The nursery itself. It only imports and forks, so no backend, model or case can leave a trace in it."""

import contextlib
import importlib
import inspect
import os
import socket
import sys
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from edge_cts.conformance.harness import dependencies
from edge_cts.conformance.harness.garbage import importing
from edge_cts.conformance.harness.nursery import READ_LATE, NewServer, Reap

# By name, since the collector must be off first. Each child would otherwise import what its job is made of.
_HARNESS = "server", "fingerprints", "latency.measuring"


def import_harness() -> None:
    with importing(), _without_source_lines():
        for name in _HARNESS:
            importlib.import_module(f"edge_cts.conformance.harness.{name}")


@contextlib.contextmanager
def _without_source_lines() -> Iterator[None]:
    """torch asks for the file and line of each operator that it registers, and by default is given the text too."""
    general = inspect.getframeinfo
    inspect.getframeinfo = lambda frame, context=0: general(frame, context)
    try:
        with modules_by_name():
            yield
    finally:
        inspect.getframeinfo = general


@contextlib.contextmanager
def modules_by_name() -> Iterator[None]:
    """It asks for the frame's module too, which `inspect` finds by resolving the path of every module's file."""
    general = inspect.getmodule

    def getmodule(value: object, _filename: str | None = None) -> ModuleType | None:
        named = sys.modules.get(value.f_globals.get("__name__", "")) if inspect.isframe(value) else None
        return named or general(value, _filename)

    inspect.getmodule = getmodule  # type: ignore[assignment]
    try:
        yield
    finally:
        inspect.getmodule = general


def run_nursery(control: socket.socket) -> NoReturn:
    """Its pipes close only as it exits, so a controller that finds them closed finds its status too."""
    try:
        import_harness()
        with importing(), _without_source_lines():
            importlib.import_module("torch._dynamo")  # torch.export needs it, and the controller does not
        while descriptors := socket.recv_fds(control, 1, 3)[1]:
            asker = Connection(descriptors[0])
            with contextlib.suppress(EOFError, ConnectionError):  # An interrupted controller leaves its request.
                asker.send("the descriptors have arrived")
                asker.send(_answer(asker.recv(), descriptors[1:], (asker, control)))
            asker.close()
            for descriptor in descriptors[1:]:
                os.close(descriptor)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _answer(request: NewServer | Reap, descriptors: list[int], own: tuple[Connection, socket.socket]) -> int | None:
    if isinstance(request, Reap):
        ended, status = os.waitpid(request.process_id, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None
    if _has_changed(request.unchanged_since_ns):
        return None
    if (process_id := os.fork()) == 0:
        for pipe in own:
            pipe.close()
        _become_server(request, *descriptors)
    return process_id


def _has_changed(since_ns: int | None) -> bool:
    """The cache takes a server to hold each file as it was when the server started."""
    if since_ns is None:
        return False
    changed_ns = 0
    for path in dependencies.files_used() or ():
        with contextlib.suppress(OSError):
            changed_ns = max(changed_ns, Path(path).stat().st_ctime_ns)
    return changed_ns >= since_ns


def _become_server(request: NewServer, connection: int, output: int) -> NoReturn:
    from edge_cts.conformance.harness.server import serve

    status = 1
    try:
        os.setsid()
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        os.set_inheritable(connection, False)
        _take_surroundings(request)
        serve(Connection(connection))
    except (EOFError, ConnectionError):
        status = 0
    except SystemExit as leaving:  # as Python itself would end
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        if not isinstance(leaving.code, int | None):
            print(leaving.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _take_surroundings(request: NewServer) -> None:
    for name in [name for name in os.environ if name.startswith(READ_LATE)]:
        del os.environ[name]
    os.environ.update(request.variables)
    if not any(value for name, value in os.environ.items() if name.lower().endswith("_proxy")):
        os.environ["no_proxy"] = "*"  # or a download asks macOS for its proxies, which crashes after a fork
    if request.folder:
        os.chdir(request.folder)
    sys.path[:] = request.path
    importlib.invalidate_caches()


if __name__ == "__main__":
    run_nursery(socket.socket(fileno=int(sys.argv[1])))
