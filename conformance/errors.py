"""What goes wrong without being a backend's fault: in the call, in a case, or in the suite."""

import contextlib
import traceback
from collections.abc import Iterator


class UsageError(Exception):
    """Shown as one line, with exit status 2."""


class SuiteError(Exception):
    """The suite's own code raised, died or ran out of memory. That is no verdict on a case or a backend."""


class InvalidCase(ValueError):
    """The suite has found something wrong with the case or model itself. The verdict is `invalid`."""


@contextlib.contextmanager
def own_work(doing: str) -> Iterator[None]:
    """For what the suite does outside a child: an exception there becomes a SuiteError."""
    try:
        yield
    except (UsageError, SuiteError):
        raise
    except Exception as error:
        trace = "".join(traceback.format_exception(error)).rstrip()
        raise SuiteError(f"the suite failed while {doing}: {first_line(error)}\n{trace}") from error


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


def root_cause(error: BaseException) -> BaseException:
    """Pass managers wrap the exception that says what is wrong in one that only names the pass."""
    while type(error) is Exception and isinstance(error.__cause__, Exception):
        error = error.__cause__
    return error
