"""The lines below a failure's headline: the cause first, then the stack, then the rest of what was printed.

All that they quote is indented, which keeps it out of certificates.
"""

import re
from collections.abc import Iterable, Sequence

from edge_cts.conformance.harness.replies import Trouble

_TAIL_LINES, _CAUSE_LINES, _STACK_LINES, _LINE_LENGTH = 40, 6, 110, 500
_DEPRECATION = re.compile(r"^\S.*:\d+: (?:Future|(?:Pending)?Deprecation)Warning: .*(?:\n  \S.*)?", re.MULTILINE)
_NOISE = re.compile(
    r"""
    \s* [~^]* $                                    # blank, or a traceback's underlining
    | Extension\ modules:
    | \[WARNING\ .* \ is\ deprecated\b
    | (?: \s* \[ [#=>. ]{10,} ] \s* \d+% )+ \s* $   # progress bars: plain, tqdm's and rich's
    | .{0,80} \d+%\|[^|]*\| \ \S+/\S+ \ \[ .* ] \s* $
    | .{0,80} [━╸╺]{10}
    """,
    re.VERBOSE,
)
_ERROR = re.compile(
    r"""
    \W* (?: ERROR | FATAL | CRITICAL ) \b
    | (?: \S+\ )? (?i: error ):\s                  # a compiler's
    | [EF] \ ? \d[\d:. ]{10}                       # glog's, and ExecuTorch's on a device
    | \[ \w+ \. (?: cpp | cc | h ) : \d+ ]         # ExecuTorch's bindings, which give no level
    | terminate\ called | \s* what\(\):
    """,
    re.VERBOSE,
)
_PYTHON_LOG = re.compile(r"\[(?:DEBUG|INFO|WARNING) \d{4}-|(?:DEBUG|INFO|WARNING):|\S.*:\d+: \w*Warning: ")
_CRASH = "Fatal Python error: "


def below_headline(trouble: Trouble, log: str) -> str:
    printed, stack = _split_at_crash(_lines(log)) if trouble.kind.is_death else (_lines(log), [])
    *survived, last = _errors_by_stretch(printed)
    # Whatever a process printed last may be why it died, such as the C library's "free(): invalid pointer".
    cause = last or (printed[-1:] if trouble.kind.is_death else [])
    shown = printed[-_TAIL_LINES:]
    earlier = dict.fromkeys(errors[0] for errors in survived if errors and errors[0] not in shown)
    sections = (
        _quoted(_lines(trouble.rest_of_message)[:_CAUSE_LINES]),
        _quoted(cause[:_CAUSE_LINES], "Logged last:"),
        _quoted(stack or _lines(trouble.trace)[-_TAIL_LINES:], "Stack:"),
        _quoted([*earlier][-_CAUSE_LINES:], "Errors that it had got past:"),
        _quoted(shown if shown != cause[:_CAUSE_LINES] else [], "Output:"),
    )
    return "\n".join(filter(None, sections))


def logged_cause(log: str) -> str:
    """The first of the errors with which the log ends."""
    return next(iter(_errors_by_stretch(_lines(log))[-1]), "")


def native_output(log: str) -> str:
    return _quoted(_lines(log)[-_TAIL_LINES:], "Output:")


def _lines(text: str) -> list[str]:
    lines = (line[:_LINE_LENGTH] for line in text.splitlines())
    return [line for line in _DEPRECATION.sub("", "\n".join(lines)).split("\n") if not _NOISE.match(line)]


def _split_at_crash(lines: list[str]) -> tuple[list[str], list[str]]:
    """What was printed, and faulthandler's stack. That has the innermost frame first, and at most 100."""
    start = next((at for at in reversed(range(len(lines))[-_STACK_LINES:]) if _CRASH in lines[at]), len(lines))
    return lines[:start], lines[start:]


def _errors_by_stretch(lines: Iterable[str]) -> list[list[str]]:
    """Where Python logs again, it has got past the errors before: a partitioner's refusals are logged as errors."""
    stretches: list[list[str]] = [[]]
    for line in lines:
        if _ERROR.match(line):
            stretches[-1].append(line)
        elif stretches[-1] and _PYTHON_LOG.match(line):
            stretches.append([])
    return stretches


def _quoted(lines: Sequence[str], heading: str = "") -> str:
    return "\n".join(filter(None, (heading, *(f"  {line}" for line in lines)))) if lines else ""
