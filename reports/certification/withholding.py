"""Keeps a vendor's paths, tracebacks and native output out of a certificate. The results folder has them all."""

import itertools
import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run

WITHHELD = "<path>"
LOG_INDENT = "    "  # of what a backend printed
_PATH = re.compile(
    r"""
    (?<=['"]) ~?/ [^'"\n]+ (?=['"])                                          # in quotes it may hold spaces
    | (?: file:// | (?<![\w)\]*/]) ~? | (?<=-[A-Z]) | (?=/home/|/Users/) )   # not in a/b or https://a, but in -I/a
      / [\w.~@+-] (?: [^\s'"`:,;()\[\]<>] | \ (?=[\w.-]+/) )*
    """,
    re.VERBOSE,
)
# The lines of a detail that the suite words. The others quote a traceback or native output.
_OUR_LINE = re.compile(r"Delegated: |call \d|A first try gave ")


def public_manifest(content: bytes) -> bytes:
    """As it was written, but for a home folder in an option and a profile's absolute path. The rest is the claim."""
    table = tomllib.loads(content.decode("utf-8-sig"))
    public = table | {"profiles": list(map(_without_its_folder, table["profiles"], itertools.count(1)))}
    if options := table.get("backend_options"):
        public["backend_options"] = {key: _from_home(value) for key, value in options.items()}
    return content if public == table else tomli_w.dumps(public).encode()


def _without_its_folder(profile: str, number: int) -> str:
    """With its number, since two files may have one name."""
    return f"{WITHHELD}{number}/{Path(profile.strip()).name}" if profile.strip().startswith(("/", "~")) else profile


def public_run(run: Run, claimed_options: Mapping[str, str]) -> Run:
    return Run.model_validate(_without_paths(run.model_dump(mode="json"), claimed_options))


def public_record(record: Record, claimed_options: Mapping[str, str]) -> Record:
    headline, *rest = record.detail.split("\n")
    fields = record.model_dump(mode="json") | {"detail": "\n".join([headline, *filter(_OUR_LINE.match, rest)])}
    if record.failure:
        fields["failure"] = record.failure.model_dump(mode="json", exclude={"origin", "logged"})
    if record.command:
        # A word of a command is a path to its end, whatever spaces it holds.
        words = (re.sub(r"(?s)(^|=)[~.]*/.*", rf"\1{WITHHELD}", word) for word in shlex.split(record.command))
        fields["command"] = shlex.join(words)
    # A target's name is part of the claim, whatever folder it holds.
    return Record.model_validate(_without_paths(fields, claimed_options) | {"target": record.target})


def public_log(log: bytes) -> bytes:
    return b"".join(line for line in log.splitlines(keepends=True) if not line.startswith(LOG_INDENT.encode()))


def local_options(recorded: Mapping[str, str]) -> dict[str, str]:
    """For a run on this machine: `~` is its home folder, and a default that was withheld is the adapter's own."""
    at_home = {key: re.sub(r"(?<![^:,= ])~(?=/|$)", lambda _: _home(), value) for key, value in recorded.items()}
    return {key: value for key, value in at_home.items() if WITHHELD not in value}


def _without_paths(value: Any, claimed_options: Mapping[str, str]) -> Any:
    match value:
        case dict():
            return {
                key: _from_home(each)
                if isinstance(each, str) and claimed_options.get(key) == each
                else _without_paths(each, claimed_options)
                for key, each in value.items()
            }
        case list():
            return [_without_paths(each, claimed_options) for each in value]
        case str():
            return _PATH.sub(WITHHELD, _from_home(value, "/home"))
    return value


def _from_home(text: str, mark: str = "~") -> str:
    """The run may have been made on another machine, with another home folder."""
    homes = "|".join(filter(None, (re.escape(_home()), r"/home/[^/\s:,'\"]+", r"/Users/[^/:,'\"\n]+", "/root")))
    return re.sub(rf"(?<![\w.])(?:{homes})(?![\w.-])", mark, text)


def _home() -> str:
    return str(Path.home()).rstrip(os.sep)
