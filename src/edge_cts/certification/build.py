"""Tells one build of a backend from another that has the same version number, so that their records never mix."""

import hashlib
import importlib.metadata
import inspect
from pathlib import Path

from edge_cts.conformance.harness.adapters import BackendSpec, adapter

_LENGTH = 16


def build_digests(spec: BackendSpec) -> dict[str, str]:
    """Of the adapter's source, and of the files of each of its `packages`. Call it in a child process."""
    backend = adapter(spec)
    modules = dict.fromkeys(map(inspect.getmodule, type(backend).__mro__))
    sources = (getattr(module, "__file__", None) for module in modules if module and module.__name__ != "abc")
    digests = {"adapter": _digest(b"".join(Path(source).read_bytes() for source in sources if source))}
    for name in backend.packages:
        for distribution in importlib.metadata.distributions(name=name):
            digests.setdefault(name, _digest(_installed_files(distribution)))
    return digests


def _installed_files(distribution: importlib.metadata.Distribution) -> bytes:
    """The checksums that the installer recorded, without those that depend on how and where it was installed."""
    recorded = (file for file in distribution.files or () if file.hash and file.suffix not in (".pyc", ".pth"))
    own = (file for file in recorded if not file.parts[0].endswith(("..", ".dist-info")))
    return "\n".join(sorted(f"{file} {file.hash and file.hash.value}" for file in own)).encode()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_LENGTH]
