"""Recognizes a full disk, whichever write met it, so that it is told in one line and not as a traceback."""

import errno
import os
import re

# A child's error arrives as text. tempfile has words of its own for when no folder takes its four bytes.
_SIGNS = *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "No usable temporary directory"
_LINE = re.compile(f"^.*({'|'.join(map(re.escape, _SIGNS))}).*", re.MULTILINE)


def full_disk(error: BaseException | None) -> str | None:
    """The line to show, if a full disk or quota is behind the error."""
    while error is not None:
        if found := _LINE.search(str(error)):
            return f"the disk is full: {found[0]}"
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return None
