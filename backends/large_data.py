"""Above one size, copies of a model's weights are worth the time that it takes to avoid or free them."""

import ctypes
import gc

LARGE = 64 * 2**20  # bytes


def free_copies(size: int) -> None:
    """Of data with this many bytes. A copy of a graph module is a cycle, and a child collects those seldom."""
    if size > LARGE:
        gc.collect()
        libc = ctypes.CDLL(None)
        if hasattr(libc, "malloc_trim"):  # glibc keeps what is freed in the middle of its heap
            libc.malloc_trim(0)
