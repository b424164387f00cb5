"""The native libraries that this process has loaded. psutil lists them on Linux only."""

import ctypes
import os
from pathlib import Path

_libc = ctypes.CDLL(None)


def loaded_libraries() -> set[str]:
    return _by_dyld() if hasattr(_libc, "_dyld_image_count") else _by_memory_map()


def _by_dyld() -> set[str]:
    """On macOS. The system's own have names here, but no files."""
    name_of = _libc._dyld_get_image_name
    name_of.restype = ctypes.c_char_p
    return {os.fsdecode(name) for name in map(name_of, range(_libc._dyld_image_count())) if name}


def _by_memory_map() -> set[str]:
    with Path("/proc/self/maps").open(encoding="utf-8", errors="surrogateescape") as maps:
        mapped = {line[line.index("/") : -1] for line in maps if " r-xp " in line and "/" in line}
    # A library that was replaced since it was loaded must count by its name, which is now another file's.
    return {path.removesuffix(" (deleted)") for path in mapped}
