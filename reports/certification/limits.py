"""How large a certificate may be. It is someone else's file, and what is parsed takes many times its own size."""

import re
from collections.abc import Iterator, Mapping

from edge_cts.reports.certification import certificate as files
from edge_cts.reports.certification.archive import SIGNATURE
from edge_cts.reports.runs import RECORDS_FILE, RUN_FILE, Run

MOST_RECORDS, MOST_VALUES = 20_000, 1_000_000
_KILOBYTES = {
    RECORDS_FILE: 16 * 1024,
    files.LATENCY_FILE: 1024,
    files.STATEMENT_FILE: 256,
    RUN_FILE: 256,
    SIGNATURE: 64,
}
_LONGEST_RECORD = 256 * 1024
_LONGEST_LIST = 256  # characters: the face repeats them for each profile, target and precision


def oversized(members: Mapping[str, bytes]) -> Iterator[str]:
    """Found without parsing anything."""
    for name, kilobytes in _KILOBYTES.items():
        if len(members.get(name, b"")) > kilobytes * 1024:
            limit = f"{kilobytes // 1024} MB" if kilobytes >= 1024 else f"{kilobytes} KB"
            yield f"{name} is too large: the limit is {limit}"
    for name in (RECORDS_FILE, files.LATENCY_FILE):
        content = members.get(name, b"")
        if content.count(b"\n") > MOST_RECORDS:
            yield f"{name} is too large: the limit is {MOST_RECORDS:,} records"
        # Each value of a list or an object follows one of these.
        elif sum(map(content.count, (b",", b"[", b"{"))) > MOST_VALUES:
            yield f"{name} is too large: the limit is {MOST_VALUES:,} values"
        elif re.search(rb"(?m)^.{%d}" % (_LONGEST_RECORD + 1), content):
            yield f"{name} is too large: the limit is {_LONGEST_RECORD // 1024} KB for a record"


def overlong_declarations(run: Run) -> Iterator[str]:
    allowances = [info.allowances for info in run.backends.values()]
    allowances += [info.allowances for info in run.targets.values()]
    for kind, lists in (("allowances", allowances), ("limits", [info.limits for info in run.backends.values()])):
        if any(len(", ".join(each)) > _LONGEST_LIST for each in lists):
            yield f"{RUN_FILE} is too large: the limit is {_LONGEST_LIST} characters for a list of {kind}"
