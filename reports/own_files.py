"""Tells the files that edge-cts wrote from everyone else's, by their content, and replaces only its own."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

_HEAD_BYTES = 2**16
_LARGEST_DOCUMENT = 2**25


class CannotWrite(Exception):
    """Shown as one line, with exit status 2."""


@dataclass(frozen=True)
class FileKind:
    name: str
    recognizes: Callable[[Path], bool]

    def holds(self, path: Path) -> bool:
        try:
            return path.is_file() and self.recognizes(path)
        except (OSError, ValueError, RecursionError):
            return False


def _starts_with(pattern: str) -> Callable[[Path], bool]:
    def recognizes(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern.encode(), file.read(_HEAD_BYTES), re.DOTALL))

    return recognizes


def _has_keys(*keys: str, in_first_line: bool = False) -> Callable[[Path], bool]:
    def recognizes(path: Path) -> bool:
        with path.open("rb") as file:
            document = json.loads((file.readline if in_first_line else file.read)(_LARGEST_DOCUMENT))
        return isinstance(document, dict) and document.keys() >= set(keys)

    return recognizes


_RECORD_KEYS = "id", "kind", "backend", "verdict"

HTML = FileKind("an HTML report", _starts_with(r'\s*<!doctype html>.*<p class="provenance"><b>edge-cts</b>'))
MARKDOWN = FileKind("a Markdown report", _starts_with(r"# edge-cts: (can I ship\?|scoreboard)\n"))
JUNIT = FileKind("a JUnit report", _starts_with(r'<\?xml [^>]*>\n<testsuites name="edge-cts" '))
CSV = FileKind("a CSV report", _starts_with('"id","kind","backend","precision","target","implementation",'))
JSON = FileKind("a JSON report", _starts_with(r'\{"format_version":\d+,"answers":\['))
PYTEST_JUNIT = FileKind("a --junitxml file", _starts_with(r'<\?xml [^>]*><testsuites( name="pytest tests")?>'))
BENCHMARKS = FileKind("a file of benchmarks", _starts_with(r'\{\n "machine_info": .*\n "commit_info": \{\},\n'))
RUN = FileKind("the description of a run", _has_keys("suite_version", "started", "seed"))
RECORD = FileKind("a record", _has_keys(*_RECORD_KEYS))
_WHOLE_RECORDS = FileKind("records", _has_keys(*_RECORD_KEYS, in_first_line=True))
# A run may have been killed within its first line.
RECORDS = FileKind(
    "a file of records",
    lambda path: (
        _WHOLE_RECORDS.holds(path) or (RUN.holds(path.with_name("run.json")) and _starts_with(r'\{"id":[^\n]*\Z')(path))
    ),
)


def is_replaceable(path: Path, kind: FileKind) -> bool:
    """An empty file, such as mktemp makes, holds nothing to lose."""
    return not os.path.lexists(path) or kind.holds(path) or (path.is_file() and not path.stat().st_size)


def refuse_unless_replaceable(path: Path, kind: FileKind) -> None:
    if not (_is_stream(path) or is_replaceable(path, kind)):
        raise CannotWrite(f"{path} exists, and is not {kind.name} that edge-cts wrote; move it, or name another place")


def write_own(path: Path, kind: FileKind, content: bytes) -> None:
    """Replaces only an earlier file of that kind, and leaves it whole if the new one cannot be written."""
    try:
        refuse_unless_replaceable(path, kind)
        if _is_stream(path):
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content)
    except OSError as error:
        raise CannotWrite(f"cannot write {path}: {error.strerror}") from error


def free_name(path: Path, is_ours: Callable[[Path], bool]) -> Path:
    """`path`, or if something of another's has that name, the first of name@2, name@3, ... that nothing such has."""
    names = (path.with_stem(f"{path.stem}@{number}") if number > 1 else path for number in count(1))
    return next(name for name in names if not os.path.lexists(name) or is_ours(name))


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".edge-cts-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
