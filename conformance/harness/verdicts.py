"""Turns a job that raised, died or overran into a verdict, and decides whom a failure blames."""

import re

from edge_cts.conformance.checks import Outcome
from edge_cts.conformance.harness.isolation import Limits, Reply
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reports.records import Blame, Verdict

_ERRORS = {Stage.LOWER: Verdict.LOWERING_ERROR, Stage.LOAD: Verdict.LOAD_ERROR, Stage.RUN: Verdict.RUN_ERROR}
_DOING = {Stage.LOWER: "lowering", Stage.LOAD: "loading", Stage.RUN: "running"}
_LOG_LINES, _LINE_LENGTH = 40, 500


def outcome_of_trouble(reply: Reply, limits: Limits) -> Outcome:
    """Only what happens while the backend has control is charged to it."""
    doing = _DOING.get(reply.stage, "the suite was preparing or judging the case")
    if reply.timed_out:
        verdict, headline = Verdict.TIMEOUT, f"no answer within {limits.seconds:g} s while {doing}"
    elif reply.death:
        verdict, headline = Verdict.CRASH, f"{reply.death} while {doing}"
    else:
        verdict, headline = _ERRORS.get(reply.stage, Verdict.INVALID), reply.error
    if reply.stage not in _ERRORS or reply.error_type == "Inexpressible":
        verdict = Verdict.INVALID
    detail = "\n".join(filter(None, (headline, native_output(reply.log), _tail(reply.trace))))
    return Outcome(verdict, detail, reply.facts.get("ops", ()), reply.facts.get("delegated"))


def native_output(log: str) -> str:
    return f"Output:\n{_tail(log)}" if log.strip() else ""


def blame_after_fallback(ours: Outcome, fallback: Outcome, no_kernel_message: str | None) -> Blame:
    """`fallback` is the same case with no delegate."""
    if fallback.verdict is Verdict.PASS:
        return "backend"
    lacks_kernel = fallback.verdict is Verdict.DECLINED and no_kernel_message
    if lacks_kernel and re.search(str(no_kernel_message), ours.detail):
        return "fallback"
    return "fallback" if (ours.verdict, _symptom(ours)) == (fallback.verdict, _symptom(fallback)) else "unknown"


def _symptom(outcome: Outcome) -> str:
    headline = outcome.detail.partition("\n")[0]
    # Wrong in the same place; the values differ in their last bits where a neighbour was delegated.
    return headline.partition(":")[0] if outcome.verdict is Verdict.WRONG_RESULT else headline


def _tail(text: str) -> str:
    lines = [
        line[:_LINE_LENGTH] for line in text.splitlines() if line.strip() and not line.startswith("Extension modules:")
    ]
    return "\n".join(f"  {line}" for line in lines[-_LOG_LINES:])
