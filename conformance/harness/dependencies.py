"""The files that a process has used: what a cached lowering depends on."""

# An audit hook runs on every open, so it uses os.path, which is much cheaper than pathlib.
# ruff: noqa: PTH100, PTH113, PTH117, PTH123

import os
import shutil
import sys
from types import ModuleType
from typing import Any

_read: set[str] = set()
_written: set[str] = set()
_NOT_FILES = ("/proc/", "/sys/", "/dev/")


def watch() -> None:
    """From now on, note the files that Python code opens and the programs that it starts."""
    sys.addaudithook(_on_event)


def files_used() -> tuple[str, ...] | None:
    """Modules, native libraries, data files and programs, but none that the process made. None if it cannot tell."""
    modules = [each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType)]
    sources = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    try:
        with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
            mapped = {line[line.index("/") : -1] for line in maps if " r-xp " in line and "/" in line}
    except OSError:
        return None
    # A library that was replaced since it was loaded must count by its name, which is now another file's.
    libraries = {path.removesuffix(" (deleted)") for path in mapped}
    data = {path for path in _read - _written if not path.endswith(".pyc") and os.path.isfile(path)}
    paths = {path for path in sources if isinstance(path, str) and os.path.isabs(path)} | libraries | data
    return tuple(sorted(path for path in paths if not path.startswith(_NOT_FILES)))


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], str | os.PathLike):
        writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
        (_written if writes else _read).add(os.path.abspath(arguments[0]))
    elif event == "ctypes.dlopen" and isinstance(arguments[0], str | os.PathLike):
        # The memory map has only the file that a link led to, and the link may be pointed at another SDK.
        _read.add(os.path.abspath(arguments[0]))
    elif event == "subprocess.Popen":
        # The program, and any script that it is given.
        for word in arguments[1]:
            if isinstance(word, str | os.PathLike):
                _read.add(os.path.abspath(shutil.which(word) or word))
