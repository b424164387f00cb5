"""Keeps lowered programs and their expected outputs on disk. Programs are always executed again.

An entry names every file that the process had used when it was made, and serves only while none of them has changed.
Whatever is wrong with the store is a miss.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pickle
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import diskcache
import torch

from edge_cts.backends.cache_folder import cache_folder
from edge_cts.conformance.harness import pickling
from edge_cts.conformance.harness.replies import Reply

SIZE_LIMIT = 2 * 2**30
_ENTRY_LIMIT = 64 * 2**20
_LOCK_SECONDS = 3
# Any other variable might steer a backend, so it is part of the key.
_IRRELEVANT_VARIABLES = ("PYTEST_", "SSH_", "TERM", "XDG_SESSION", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "MAKE", "_")


class LoweringCache:
    def __init__(self) -> None:
        self._store: diskcache.Cache | None = None
        with self._as_a_miss():
            self._store = _open(cache_folder() / "lowered")
        variables = sorted(item for item in os.environ.items() if not item[0].startswith(_IRRELEVANT_VARIABLES))
        system = os.uname().version  # macOS's own libraries have no files, by which an update would show
        self._context = _digest((variables, sys.executable, torch.backends.cpu.get_cpu_capability(), system))
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._unchanged: dict[str, bool] = {}
        # Most entries name the same thousands of files.
        self._manifest = functools.lru_cache(maxsize=32)(self._manifest_of)

    def get(self, request: object) -> Reply[Any] | None:
        if self._store is None:
            return None
        key = self._key(request)
        with self._as_a_miss():
            manifest, checksum, pickled = self._store.get(key, ("", b"", b""))
            if manifest not in self._unchanged:
                files = self._store.get(manifest)
                self._unchanged[manifest] = files is not None and self._manifest(files)[0] == manifest
            if self._unchanged[manifest] and _checksum(key, manifest, pickled) == checksum:
                reply: Reply[Any] = pickle.loads(pickled)
                return dataclasses.replace(reply, cached=True)
        return None

    def put(self, request: object, reply: Reply[object], files: Sequence[str], started_ns: int) -> None:
        if self._store is None:
            return
        key, pickled = self._key(request), pickling.dumps(reply)
        manifest, changed_ns = self._manifest(tuple(files))
        # A file that was edited after the server started may be older in its memory than on disk.
        if len(pickled) > _ENTRY_LIMIT or changed_ns >= started_ns:
            return
        with self._as_a_miss():
            if not self._unchanged.get(manifest):
                self._unchanged[manifest] = self._store.set(manifest, tuple(files))
            self._store.set(key, (manifest, _checksum(key, manifest, pickled), pickled))

    @contextlib.contextmanager
    def _as_a_miss(self) -> Iterator[None]:
        # A damaged pickle can raise anything.
        with contextlib.suppress(Exception):
            try:
                yield
            except diskcache.Timeout:
                self._store = None  # or every case would wait for the lock

    def _key(self, request: object) -> str:
        return _digest((request, sys.path, self._context))

    def _manifest_of(self, files: tuple[str, ...]) -> tuple[str, int]:
        """With the time of the latest change."""
        self._stamps |= {path: _stamp(Path(path)) for path in files if path not in self._stamps}
        stamps = [self._stamps[path] for path in files]
        return _digest((files, stamps)), max((stamp[0] for stamp in stamps), default=0)


def _open(folder: Path) -> diskcache.Cache:
    if (database := folder / diskcache.core.DBNAME).exists():
        # While it opens, diskcache waits a minute for a lock, whatever it is told.
        with contextlib.closing(sqlite3.connect(database, timeout=_LOCK_SECONDS)) as probe:
            probe.execute("BEGIN IMMEDIATE")
    return diskcache.Cache(folder, _LOCK_SECONDS, size_limit=SIZE_LIMIT, eviction_policy="least-recently-used")


def _checksum(key: str, manifest: str, pickled: bytes) -> bytes:
    return hashlib.sha256(f"{key}{manifest}".encode() + pickled).digest()


def _stamp(path: Path) -> tuple[int, ...]:
    """The change time comes first. Unlike the modification time, no tool can set it back."""
    try:
        status = path.stat()
    except OSError:
        return (0,)
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
