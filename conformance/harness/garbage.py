"""When Python's collector works. With torch loaded, one full collection takes half a second."""

import contextlib
import gc
from collections.abc import Iterator

_ALLOCATIONS_BETWEEN_COLLECTIONS = 500_000


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Nearly all that an import makes lasts. Frozen, it is never scanned, and a fork does not copy its pages."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def collect_seldom() -> None:
    """For a process that will not last. Tracing makes millions of short-lived objects."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
