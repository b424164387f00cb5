"""Keeps lowered programs and their expected outputs on disk. Programs are always executed again.

An entry names every file that the process had used when it was made, and serves only while none of them has changed.
"""

import hashlib
import os
import pickle
import sqlite3
import sys
from collections.abc import Sequence
from pathlib import Path

import diskcache
import torch

from edge_cts.backends.cache_folder import cache_folder
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.isolation import Reply

SIZE_LIMIT = 2 * 2**30
_ENTRY_LIMIT = 64 * 2**20
# Any other variable might steer a backend, so it is part of the key.
_IRRELEVANT_VARIABLES = ("PYTEST_", "SSH_", "TERM", "XDG_SESSION", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "MAKE", "_")


class LoweringCache:
    def __init__(self) -> None:
        folder = cache_folder() / "lowered"
        try:
            self._store = diskcache.Cache(folder, size_limit=SIZE_LIMIT, eviction_policy="least-recently-used")
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"cannot use the cache in {folder}: {error}; remove it, or pass --no-cache") from error
        variables = sorted(item for item in os.environ.items() if not item[0].startswith(_IRRELEVANT_VARIABLES))
        self._context = (variables, sys.path, sys.executable, torch.backends.cpu.get_cpu_capability())
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._unchanged: dict[str, bool] = {}

    def get(self, request: object) -> Reply | None:
        manifest, checksum, pickled = self._store.get(_digest((request, self._context)), ("", b"", b""))
        if manifest not in self._unchanged:
            files = self._store.get(manifest)
            self._unchanged[manifest] = files is not None and self._manifest(files) == manifest
        if not self._unchanged[manifest] or hashlib.sha256(pickled).digest() != checksum:
            return None
        reply: Reply = pickle.loads(pickled)
        return reply

    def put(self, request: object, reply: Reply, files: Sequence[str], started_ns: int) -> None:
        manifest, pickled = self._manifest(files), pickle.dumps(reply)
        # A file that was edited after the server started may be older in its memory than on disk.
        if len(pickled) > _ENTRY_LIMIT or any(self._stamps[path][0] >= started_ns for path in files):
            return
        self._store.add(manifest, tuple(files))
        self._store.set(_digest((request, self._context)), (manifest, hashlib.sha256(pickled).digest(), pickled))

    def _manifest(self, files: Sequence[str]) -> str:
        self._stamps |= {path: _stamp(Path(path)) for path in files if path not in self._stamps}
        return _digest([(path, self._stamps[path]) for path in files])


def _stamp(path: Path) -> tuple[int, ...]:
    """The change time comes first. Unlike the modification time, no tool can set it back."""
    try:
        status = path.stat()
    except OSError:
        return (0,)
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
