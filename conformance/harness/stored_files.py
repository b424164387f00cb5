"""Keeps a large program on disk. Sent through pipes, it would be held several times by each process on its way."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path


class StoredFiles(Mapping[str, bytes]):
    """Stands for `Program.files`, and pickles as a path."""

    def __init__(self, files: Mapping[str, bytes], within: str) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=within))
        self._paths = {name: self._folder / str(number) for number, name in enumerate(files)}
        for name, path in self._paths.items():
            path.write_bytes(files[name])

    def remove_with_this_object(self) -> None:
        """For the one process that outlives all its readers."""
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def __getitem__(self, name: str) -> bytes:
        return self._paths[name].read_bytes()

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)
