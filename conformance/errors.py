"""Mistakes of the caller, which are not verdicts."""


class UsageError(Exception):
    """Shown as one line, with exit status 2."""


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__
