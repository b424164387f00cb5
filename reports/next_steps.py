"""The commands to copy for a record. Results may be someone else's, so every word is quoted anew for the shell."""

import re
import shlex
from typing import NamedTuple

from edge_cts.reports.records import Record

_PLAIN = re.compile(r"[\w@%+=:,./ -]*", re.ASCII)  # shlex is slow, and most commands need no quotes
_LIFT = "--lift-limits"  # the one option without a value
_OF_REDUCE = (
    *("--backend", "--precision", "--target", "--runner", "--backend-option"),
    *("--import", "--cases", "--seed", "--after-pass"),
)


class Step(NamedTuple):
    name: str
    purpose: str
    command: str


def repeat_command(record: Record) -> str:
    words = _words(record)
    return " ".join(words) if _PLAIN.fullmatch(record.command or "") else shlex.join(words)


def next_steps(record: Record) -> list[Step]:
    """Those that apply to a failure. Both need the suite to lower one model or case by itself."""
    if not record.verdict.failed or record.is_check or record.only_in_pack:
        return []
    match _words(record):
        case [_, _, "--case", subject, *rest]:
            of_the_user = False
        case [_, _, subject, *rest]:
            of_the_user = True
        case _:
            return []
    flags, paired = [word for word in rest if word == _LIFT], [word for word in rest if word != _LIFT]
    options = list(zip(paired[::2], paired[1::2], strict=False))
    if any(name == "--program" for name, _ in options):
        return []
    steps = []
    if of_the_user and not record.culprit:
        command = shlex.join(["edge-cts", "check", subject, *rest, "--diagnose"])
        steps.append(Step("diagnose", "Name the culprit, and look for a remedy", command))
    # A smaller model has neither the recipe nor the data.
    if not (record.flow or (record.evaluation and record.blame == "quantizer")):
        kept = [word for option in options if option[0] in _OF_REDUCE for word in option]
        output = re.sub(r"\W+", "_", record.id) + "_small.py"
        command = shlex.join(["edge-cts", "reduce", subject, *kept, *flags, "--output", output])
        steps.append(Step("reduce", "Shrink it to a few lines for a bug report", command))
    return steps


def _words(record: Record) -> list[str]:
    """None of what is not a command of edge-cts that runs a case."""
    command = record.command or ""
    try:
        words = command.split() if _PLAIN.fullmatch(command) else shlex.split(command)
    except ValueError:
        return []
    return words if words[:2] in (["edge-cts", "run"], ["edge-cts", "check"], ["edge-cts", "bench"]) else []
