"""A vendor's own target: what it implements, and how it is found."""

import contextlib
import pkgutil
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from edge_cts.backends.base import Unavailable
from edge_cts.backends.targets.machines import ConnectionLost, Machine, copying_seconds

__all__ = ["OwnTarget"]

ENTRY_POINT_GROUP = "edge_cts.targets"
_OURS = re.compile(r"(host|native|ssh|adb|qemu-[^:]*)(:.*)?", re.IGNORECASE)
_CLASS = re.compile(r"[^\W\d][\w.]*:[^\W\d]\w*")


class OwnTarget(ABC):
    """A way to a machine that has a POSIX shell. The suite runs its device runner there.

    It is built in the suite's own process, and often, so building one must reach no machine.
    """

    folder: str = ""  # where the runner's temporary folder is made; by default $TMPDIR or /tmp
    launcher: Sequence[str] = ()  # the words that go before the runner's, such as a simulator's
    architecture: str = ""  # of the runner, if that is not what `uname -m` says
    emulator: str = ""  # its name, if the processor is not a real one
    remedy: str = ""  # for when it cannot be reached

    def __init__(self, address: str) -> None:
        """`address` is what follows :// in the target's name. Raise ValueError for a bad one."""
        self.address = address

    @abstractmethod
    def command(self, script: str) -> Sequence[str]:
        """The words of a command that runs a shell script there, and passes its three streams through unchanged."""

    @abstractmethod
    def push(self, files: Mapping[str, Path], folder: str) -> None:
        """Copy each file into the folder, under the name that is its key."""


class OwnMachine(Machine):
    """Whatever a vendor's target raises is trouble with the target, and never a verdict or an error of the suite."""

    def __init__(self, target: OwnTarget, provider: str) -> None:
        self.target, self.provider = target, provider
        self.remedy = target.remedy or f"see that the command() of {provider} reaches it"

    def command(self, script: str) -> list[str]:
        with self._calling("command"):
            if not (_are_words(words := self.target.command(script)) and words):
                raise TypeError(f"it must give a list of strings, not {words!r:.80}")
            return list(words)

    def push(self, files: Mapping[str, Path], folder: str) -> None:
        try:
            with self._calling("push"):
                _in_time(lambda: self.target.push(files, folder), copying_seconds(files))
        except Unavailable as error:  # A copy that fails is tried again, as over ssh.
            raise ConnectionLost(error.cause) from error

    @contextlib.contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        try:
            yield
        except (Unavailable, ConnectionLost):
            raise
        except Exception as error:
            raise Unavailable(f"{method}() raised {_told(error)}", f"correct {self.provider}") from error


def _in_time(push: Callable[[], None], seconds: float) -> None:
    """In a daemon thread, since a pool would wait at exit for one that hangs."""
    done = Future[None]()

    def run() -> None:
        try:
            push()
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([done], seconds).done:
        raise ConnectionLost(f"push() did not return within {seconds:.0f} s")
    done.result()


def installed_targets() -> dict[str, EntryPoint]:
    """None takes the place of one of ours. Listing them imports none of them."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    return {entry.name: entry for entry in sorted(entries, key=lambda e: e.name) if not _OURS.fullmatch(entry.name)}


def own_machine(name: str) -> OwnMachine | None:
    """For NAME or module:Class, with or without ://address. None if it is neither. Raises ValueError."""
    kind, _, address = name.partition("://")
    entry = installed_targets().get(kind)
    if entry is None and (_OURS.fullmatch(kind) or not _CLASS.fullmatch(kind)):
        return None
    if ":" in address.rpartition("@")[0]:
        raise ValueError("a password would be stored with the results; let the target read it from elsewhere")
    place = entry.value if entry else kind
    package = f" of {entry.dist.name} {entry.dist.version}" if entry and entry.dist else ""
    return OwnMachine(_built(place, address), place + package)


def _built(place: str, address: str) -> OwnTarget:
    try:
        found = pkgutil.resolve_name(place)
    except Exception as error:
        raise ValueError(f"cannot import {place}: {_told(error)}") from error
    if not (isinstance(found, type) and issubclass(found, OwnTarget)):
        raise ValueError(f"{place} is not a subclass of {__name__}.OwnTarget")
    try:
        target = found(address)
    except (ValueError, Unavailable) as error:
        raise ValueError(str(error)) from error
    except Exception as error:
        raise ValueError(f"cannot build {place}: {_told(error)}") from error
    if not _are_words(target.launcher):
        raise ValueError(f"the launcher of {place} must be a list of strings, not {target.launcher!r:.80}")
    for attribute in ("folder", "architecture", "emulator", "remedy"):
        if not isinstance(value := getattr(target, attribute), str):
            raise ValueError(f"the {attribute} of {place} must be a string, not {value!r:.80}")
    return target


def _are_words(words: object) -> bool:
    return isinstance(words, list | tuple) and all(isinstance(word, str) for word in words)


def _told(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0].removesuffix(".")
