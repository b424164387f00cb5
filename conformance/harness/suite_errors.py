"""Lets a command go on with its other models after the suite's own code has failed on one."""

import contextlib
import sys
from collections.abc import Iterator

from edge_cts.conformance.errors import SuiteError
from edge_cts.reports.full_disk import full_disk
from edge_cts.reports.status import Status
from edge_cts.reports.text import clipped, printable


class SuiteErrors:
    def __init__(self) -> None:
        self.subjects: list[str] = []
        self._shown: set[str] = set()

    @contextlib.contextmanager
    def noted(self, subject: str) -> Iterator[None]:
        """Shows a SuiteError and swallows it. A full disk would fail the rest too, so it ends the command."""
        try:
            yield
        except SuiteError as error:
            if full_disk(error):
                raise
            self.subjects.append(subject)
            text = "the same error as before" if str(error) in self._shown else str(error)
            self._shown.add(str(error))
            _say(f"the suite's own code failed on {subject}: {text}")

    def conclude(self) -> Status:
        """The last line of a command that has noted any."""
        subjects = clipped(", ".join(dict.fromkeys(self.subjects)), 200)
        _say(f"the run is incomplete: the suite's own code failed on {subjects}, which says nothing of the backend")
        return Status.ERROR


def _say(text: str) -> None:
    print(f"edge-cts: {printable(text)}", file=sys.stderr)
