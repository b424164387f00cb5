"""What a process prints. Its head and its tail are kept, and nothing of it touches the disk."""

import contextlib
import multiprocessing
import os
import time

HEAD_BYTES, TAIL_BYTES = 50_000, 200_000
_LARGEST_PIPE, _TRICKLE = 2**20, 2**15
_GATHERING_SECONDS = 0.0005


class Excerpt:
    def __init__(self) -> None:
        self._kept, self._dropped = bytearray(), 0

    def add(self, more: bytes) -> None:
        self._kept += more
        if (excess := len(self._kept) - HEAD_BYTES - TAIL_BYTES) > 0:
            del self._kept[HEAD_BYTES : HEAD_BYTES + excess]
            self._dropped += excess

    def __str__(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[:HEAD_BYTES] + gap + self._kept[HEAD_BYTES:]).decode(errors="replace")


def shortened(text: str) -> str:
    excerpt = Excerpt()
    excerpt.add(text.encode(errors="replace"))
    return str(excerpt)


class OutputPipe:
    """Its owner waits on it and reads, or the process that has `writer` blocks. `writer` stays open here too."""

    def __init__(self) -> None:
        self._reader, self.writer = multiprocessing.Pipe(duplex=False)
        os.set_blocking(self.fileno(), False)
        self._excerpt = Excerpt()

    def fileno(self) -> int:
        return self._reader.fileno()

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            more = os.read(self.fileno(), _LARGEST_PIPE)
            self._excerpt.add(more)
            if len(more) < _TRICKLE:  # To wake this process for every line would slow the writer towards its timeout.
                time.sleep(_GATHERING_SECONDS)

    def text(self) -> str:
        self.read()
        return str(self._excerpt)

    def close(self) -> None:
        self._reader.close()
        self.writer.close()
