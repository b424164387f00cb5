"""One runner on one machine, from copying its files there to removing them."""

import contextlib
import os
import secrets
import selectors
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from edge_cts.backends.base import Unavailable
from edge_cts.backends.targets import machines
from edge_cts.backends.targets.building import OWN_RUNNER, RUNNER
from edge_cts.backends.targets.machines import ConnectionLost, last_words
from edge_cts.backends.targets.protocol import GREETING, HEADER, VERSION, Kind
from edge_cts.backends.targets.target import Target

_CLOSING_SECONDS = 10
_CHUNK = 2**20  # also the most that a login script may print
# adbd hands down a score that shields a process, so that the kernel would kill all else before a runaway worker.
_OOM_SCORE = "/proc/$$/oom_score_adj"
_RESET_OOM_SCORE = f"{{ grep -q ^- {_OOM_SCORE} && echo 0 >{_OOM_SCORE}; }} 2>/dev/null"


class Connection:
    """Every method but `close` may raise ConnectionLost. Close it then; it can be opened again."""

    def __init__(
        self, target: Target, files: Mapping[str, Path], environment: Mapping[str, str], emulator_args: Sequence[str]
    ) -> None:
        self._target, self._files, self._environment, self._emulator_args = target, files, environment, emulator_args
        self._process: subprocess.Popen[bytes] | None = None
        self._folders: list[str] = []  # on the machine, and perhaps not removed yet
        self._received = bytearray()
        self.hello: dict[str, str] = {}

    @property
    def is_open(self) -> bool:
        return self._process is not None

    def open(self) -> None:
        machine = self._target.machine
        path = f"{self._target.description.scratch.rstrip('/')}/edge-cts-{secrets.token_hex(8)}"
        folder, stale = shlex.quote(path), self._removal()
        self._folders.append(path)
        machine.run(f"{stale}; mkdir -m 700 -- {folder}")
        self._folders = [path]
        machine.push(self._files, path)
        settings = "".join(f" {shlex.quote(f'{name}={value}')}" for name, value in self._environment.items())
        runner = shlex.join([*self._target.launcher, *self._emulator_args, f"./{RUNNER}"])
        # The runner ends with its input, and the folder goes with it, even if this process is killed.
        steps = [
            f"cd {folder} || exit",
            f"trap {shlex.quote(f'cd /; {self._removal()}')} EXIT",
            "trap 'exit 1' HUP INT TERM PIPE",
            f"[ -x {RUNNER} ] || chmod +x {RUNNER}",
            _RESET_OOM_SCORE,
            f'export LD_LIBRARY_PATH=".${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"{settings}',
            runner,
        ]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            machine.command("; ".join(steps)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            start_new_session=True,  # Ctrl-C reaches this process alone, which then closes the connection
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)
        self._greet()

    def request(self, kind: Kind, payload: bytes = b"") -> tuple[Kind, bytes, str]:
        """The reply, and what the worker printed meanwhile."""
        for part in (HEADER.pack(kind.value, len(payload)), payload):
            unsent = memoryview(part)
            while unsent:
                unsent = unsent[self._transfer(unsent) :]
        printed = ""
        while True:
            answer, content = self._frame()
            if answer is Kind.OUTPUT:
                printed += content.decode(errors="replace")
            elif answer is not Kind.HEARTBEAT:
                return answer, content, printed

    def close(self, lost: bool = False) -> None:
        """After a loss the machine is not asked again: the next `open` or `close` removes what is left."""
        if process := self._process:
            self._process = None
            self._input.close()
            self._received.clear()
            # Left to end by itself, its shell removes the folder. With its output closed, a busy runner ends too.
            if lost:
                self._output.close()
            try:
                if process.wait(1 if lost else _CLOSING_SECONDS) == 0 and not lost:
                    self._folders.clear()
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS's, if only zombies are left
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            self._output.close()
            self._errors.close()
        if self._folders and not lost:
            with contextlib.suppress(ConnectionLost):
                self._target.machine.run(self._removal(), _CLOSING_SECONDS)
            self._folders.clear()

    def _removal(self) -> str:
        return shlex.join(["rm", "-rf", "--", *self._folders]) if self._folders else "true"

    def _greet(self) -> None:
        deadline = time.monotonic() + machines.ANSWER_SECONDS
        while (start := self._received.find(GREETING)) < 0 or (end := self._received.find(b"\n", start)) < 0:
            if len(self._received) > _CHUNK or time.monotonic() > deadline:
                raise ConnectionLost("what it prints is not the greeting of a device runner")
            self._transfer()
        version = self._received[start + len(GREETING) : end].decode(errors="replace")
        if version != str(VERSION):
            raise Unavailable(f"the runner speaks protocol {version[:20]!r}, and this edge-cts '{VERSION}'", OWN_RUNNER)
        del self._received[: end + 1]
        lines = self._frame()[1].decode(errors="replace").splitlines()
        self.hello = {key: value for key, _, value in (line.partition("=") for line in lines)}

    def _frame(self) -> tuple[Kind, bytes]:
        kind, size = HEADER.unpack(self._take(HEADER.size))
        if kind not in list(Kind):
            raise ConnectionLost("it sent something that is not the protocol")
        return Kind(kind), self._take(size)

    def _take(self, size: int) -> bytes:
        while len(self._received) < size:
            self._transfer()
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken

    def _transfer(self, unsent: memoryview | None = None) -> int:
        """Waits until some bytes have gone either way, and gives the number sent. A busy runner sends heartbeats."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            if unsent:
                selector.register(self._input, selectors.EVENT_WRITE)
            ready = [key.fileobj for key, _ in selector.select(machines.ANSWER_SECONDS)]
        if not ready:
            raise ConnectionLost(f"no sign of life for {machines.ANSWER_SECONDS:.0f} s")
        with contextlib.suppress(ConnectionError):
            if self._output not in ready:
                return self._input.write(unsent or b"") or 0
            if chunk := self._output.read(_CHUNK):
                self._received += chunk
                return 0
        raise ConnectionLost(self._last_words())

    def _last_words(self) -> str:
        assert self._process
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._errors.seek(0)
        status = self._process.returncode
        return last_words(self._errors.read()) or "it ended" + (f" with status {status}" if status is not None else "")
