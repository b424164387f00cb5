"""Ways to reach a machine. Each can run a shell script and copy files; all else is shared."""

import os
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from edge_cts.backends.base import Unavailable

ANSWER_SECONDS = 30.0
_SLOWEST_BYTES_A_SECOND = 100_000


class ConnectionLost(Exception):
    """The machine or its runner stopped answering, which says nothing about a backend."""


class Machine(ABC):
    scratch = '"${TMPDIR:-/tmp}"'  # a shell word for where temporary folders go
    remedy = ""  # for when it cannot be reached

    @abstractmethod
    def command(self, script: str) -> list[str]:
        """Runs a POSIX shell script there, and passes its three streams through unchanged."""

    @abstractmethod
    def push(self, files: Mapping[str, Path], folder: str) -> None:
        """Copies each file into the folder, under the name that is its key."""

    def run(self, script: str, seconds: float | None = None) -> str:
        return _completed(self.command(script), seconds or ANSWER_SECONDS)


class ThisMachine(Machine):
    remedy = "set TMPDIR to a folder that you can write"

    def command(self, script: str) -> list[str]:
        return ["/bin/sh", "-c", script]

    def push(self, files: Mapping[str, Path], folder: str) -> None:
        for name, path in files.items():
            Path(folder, name).symlink_to(path.absolute())


class SshMachine(Machine):
    """The user's configuration, keys and known hosts apply. Nothing is ever asked, so an unknown host is refused."""

    def __init__(self, host: str, user: str | None, port: int | None) -> None:
        self._where = [*(["-l", user] if user else []), *(["-p", str(port)] if port else []), "--", host]
        shown = shlex.join(["ssh", *(word for word in self._where if word != "--"), "true"])
        self.remedy = f"make `{shown}` work without asking anything: a key, and the host in known_hosts"

    def command(self, script: str) -> list[str]:
        try:
            name, *words = shlex.split(os.environ.get("EDGE_CTS_SSH", "").strip() or "ssh")
        except ValueError as error:
            raise Unavailable(f"EDGE_CTS_SSH is no command: {error}", "correct its quoting") from error
        # A terminal would alter the bytes, and the others would clash with a command or with a second connection.
        plain = ["-T", "-oBatchMode=yes", "-oRemoteCommand=none", "-oClearAllForwardings=yes"]
        # The login shell need not be a POSIX one.
        return [installed(name, "openssh-client"), *words, *plain, *self._where, f"sh -c {shlex.quote(script)}"]

    def push(self, files: Mapping[str, Path], folder: str) -> None:
        with tempfile.TemporaryFile() as bundle:
            with tarfile.open(fileobj=bundle, mode="w", format=tarfile.GNU_FORMAT) as archive:
                for name, path in files.items():
                    entry = tarfile.TarInfo(name)
                    # tar warns of a time of 0, and a small BusyBox's has no -m to ignore it.
                    entry.size, entry.mtime = path.stat().st_size, int(time.time())
                    with path.open("rb") as content:
                        archive.addfile(entry, content)
            bundle.seek(0)
            _completed(self.command(f"cd {shlex.quote(folder)} && tar -xf -"), copying_seconds(files), bundle)


class AdbMachine(Machine):
    scratch = "/data/local/tmp"

    def __init__(self, serial: str) -> None:
        self._serial = serial
        self.remedy = f"connect and authorize the device, until `adb devices` lists {serial} as `device`"

    def command(self, script: str) -> list[str]:
        return self._adb("shell", "-T", script)

    def push(self, files: Mapping[str, Path], folder: str) -> None:
        for name, path in files.items():
            _completed(self._adb("push", str(path.resolve()), f"{folder}/{name}"), copying_seconds({name: path}))

    def _adb(self, *words: str) -> list[str]:
        return [installed("adb", "adb"), "-s", self._serial, *words]


def installed(program: str, package: str) -> str:
    if path := shutil.which(program):
        return path
    raise Unavailable(f"{program} is not installed", f"apt-get install {package}")


def last_words(output: bytes) -> str:
    lines = [line.strip() for line in output.decode(errors="replace").splitlines() if line.strip()]
    return " ".join(lines[-3:])[-600:].removesuffix(".")


def copying_seconds(files: Mapping[str, Path]) -> float:
    return ANSWER_SECONDS + sum(path.stat().st_size for path in files.values()) / _SLOWEST_BYTES_A_SECOND


def _completed(command: Sequence[str], seconds: float, given: IO[bytes] | None = None) -> str:
    # Files, since a pipe stays open as long as an adb server or an ssh master that the command has started.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            status = subprocess.call(
                command, stdin=given or subprocess.DEVNULL, stdout=output, stderr=errors, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise ConnectionLost(f"no answer within {seconds:.0f} s") from None
        output.seek(0)
        errors.seek(0)
        if status:
            said = last_words(errors.read()) or last_words(output.read())
            raise ConnectionLost(said or f"{Path(command[0]).name} exited with status {status}")
        return output.read().decode(errors="replace")
