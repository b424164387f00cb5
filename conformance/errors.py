"""Mistakes of the caller, which are not verdicts."""


class UsageError(Exception):
    """Shown as one line, with exit status 2."""


class SuiteError(Exception):
    """The suite's own code raised, died or ran out of memory. That is no verdict on a case or a backend."""


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


def root_cause(error: BaseException) -> BaseException:
    """Pass managers wrap the exception that says what is wrong in one that only names the pass."""
    while type(error) is Exception and isinstance(error.__cause__, Exception):
        error = error.__cause__
    return error
