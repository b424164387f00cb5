"""Recognizes a full disk, whichever write met it, so that it is told in one line and not as a traceback."""

import errno
import re

from edge_cts.reports.own_files import CannotWrite
from edge_cts.reports.records import Record, Verdict

# A child's error arrives as text. tempfile says the last of these when no folder takes its four bytes.
_FULL = re.compile(
    rf"\[Errno ({errno.ENOSPC}|{errno.EDQUOT}|{errno.EFBIG})\] .*|No usable temporary directory found in .*"
)


def full_disk(error: BaseException | None) -> str | None:
    """The line to show, if a full disk or quota is behind the error."""
    while error is not None:
        if found := _FULL.search(str(error)):
            return f"the disk is full: {found[0]}"
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return None


def refuse_if_disk_was_full(record: Record) -> None:
    """A compiler that had no room for its temporary files has earned no verdict."""
    if record.verdict is not Verdict.PASS and (found := _FULL.search(record.headline)):
        raise CannotWrite(f"the disk is full: {found[0]}")
