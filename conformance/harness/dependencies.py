"""The files that a process has used: what a cached lowering depends on."""

# An audit hook runs on every open, so it uses os.path, which is much cheaper than pathlib.
# ruff: noqa: PTH100, PTH117

import itertools
import os
import shutil
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from edge_cts.conformance.harness.native_libraries import loaded_libraries

_read: set[str] = set()
_written: set[str] = set()
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_EVENTS = frozenset({"open", "ctypes.dlopen", "subprocess.Popen"})
_MARK = f"{__name__}.inherited"  # in sys.modules, after those that the server has loaded
# Their files, as one string, since a child copies the page of each object that it so much as looks at.
_inherited_files = ""


def watch() -> None:
    """From now on, note the files that Python code opens and the programs that it starts."""
    sys.addaudithook(_on_event)


def note_modules() -> None:
    """For a server, whose children then look only at the modules that they load themselves."""
    global _inherited_files
    _inherited_files = "\0".join([_inherited_files, *_files_of(_later_modules())])
    sys.modules[_MARK] = sys.modules.pop(_MARK, ModuleType(_MARK))


def files_used() -> tuple[str, ...] | None:
    """Modules, native libraries, data files and programs, but none that the process made. None if it cannot tell."""
    try:
        libraries = loaded_libraries()
    except OSError:
        return None
    data = set(filter(os.path.isfile, _read - _written))
    paths = {*_inherited_files.split("\0"), *_files_of(_later_modules()), *libraries, *data}
    return tuple(sorted(path for path in paths if path and not path.startswith(_NOT_FILES)))


def _later_modules() -> list[str]:
    """Those that were put in after the mark. A module that is loaded again moves to the end."""
    return list(itertools.takewhile(_MARK.__ne__, reversed(sys.modules)))


def _files_of(names: Iterable[str]) -> list[str]:
    modules = (each for each in map(sys.modules.get, names) if issubclass(type(each), ModuleType))
    sources = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    return [path for path in sources if isinstance(path, str) and os.path.isabs(path)]


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:  # Each call of id() is one.
        return
    if event == "open" and isinstance(arguments[0], str | os.PathLike):
        writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (path := os.path.abspath(arguments[0])).endswith(".pyc"):
            (_written if writes else _read).add(path)
    elif event == "ctypes.dlopen" and isinstance(arguments[0], str | os.PathLike):
        # The memory map has only the file that a link led to, and the link may be pointed at another SDK.
        _read.add(os.path.abspath(arguments[0]))
    elif event == "subprocess.Popen":
        # The program, and any script that it is given.
        for word in arguments[1]:
            if isinstance(word, str | os.PathLike):
                _read.add(os.path.abspath(shutil.which(word) or word))
