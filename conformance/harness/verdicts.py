"""Turns a job that raised, died or overran into a verdict, and decides whom a failure blames."""

import re

from edge_cts.conformance.errors import SuiteError, own_work
from edge_cts.conformance.harness.agreement import same_values
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.isolation import JUDGING_PATIENCE, OVER_MEMORY, Limits, Reply
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reports.records import Blame, Verdict

_ERRORS = {Stage.LOWER: Verdict.LOWERING_ERROR, Stage.LOAD: Verdict.LOAD_ERROR, Stage.RUN: Verdict.RUN_ERROR}
_DOING = {
    Stage.PREPARE: "preparing the case",
    Stage.APPROACH: "lowering, outside the pass",
    Stage.LOWER: "lowering",
    Stage.LOAD: "loading",
    Stage.RUN: "running",
    Stage.JUDGE: "judging the case",
}
_LOG_LINES, _LINE_LENGTH = 40, 500


def outcome_of_trouble(reply: Reply, limits: Limits) -> Outcome:
    """Only what happens while the backend has control is charged to it. Raises SuiteError for the suite's own."""
    doing = _DOING[reply.stage]
    if reply.stage in (Stage.PREPARE, Stage.JUDGE) and not reply.of_the_case:
        headline = f"the suite failed while {doing}: {_own_trouble(reply, limits)}"
        raise SuiteError("\n".join(filter(None, (headline, _tail(reply.trace), native_output(reply.log)))))
    if reply.timed_out:
        verdict, headline = Verdict.TIMEOUT, f"no answer within {limits.seconds:g} s while {doing}"
    elif reply.death:
        verdict, headline = Verdict.CRASH, f"{reply.death} while {doing}"
    else:
        verdict, headline = _ERRORS.get(reply.stage, Verdict.INVALID), reply.error
    if not is_the_backends(reply):
        verdict = Verdict.INVALID
    detail = "\n".join(filter(None, (headline, native_output(reply.log), _tail(reply.trace))))
    return Outcome(verdict, detail, reply.facts.get("ops", ()), reply.facts.get("delegated"), reply.facts.get("blame"))


def is_the_backends(trouble: Reply) -> bool:
    return trouble.stage in _ERRORS and trouble.error_type != "Inexpressible"


def _own_trouble(reply: Reply, limits: Limits) -> str:
    if reply.timed_out:
        seconds = limits.seconds * (JUDGING_PATIENCE if reply.stage is Stage.JUDGE else 1)
        return f"no answer within {seconds:g} s; raise --case-timeout"
    return f"{reply.death}; raise --case-memory" if reply.death.startswith(OVER_MEMORY) else reply.death or reply.error


def native_output(log: str) -> str:
    return f"Output:\n{_tail(log)}" if log.strip() else ""


def blame_after_fallback(ours: Attempt, fallback: Attempt, no_kernel_message: str | None) -> Blame:
    """`fallback` is the same case with no delegate."""
    verdict, theirs = ours.outcome.verdict, fallback.outcome.verdict
    if theirs is Verdict.PASS:
        return "backend"
    alike = (verdict, _symptom(ours.outcome)) == (theirs, _symptom(fallback.outcome))
    if verdict is Verdict.WRONG_RESULT:
        with own_work("comparing the results with and without the delegate"):
            return "fallback" if alike and same_values(ours, fallback) else "unknown"
    lacks_kernel = (
        theirs is Verdict.DECLINED and no_kernel_message and re.search(no_kernel_message, ours.outcome.detail)
    )
    return "fallback" if alike or lacks_kernel else "unknown"


def _symptom(outcome: Outcome) -> str:
    headline = outcome.detail.partition("\n")[0]
    # Wrong in the same place. The figures that follow differ in their last digits where a neighbour was delegated.
    return headline.partition(":")[0] if outcome.verdict is Verdict.WRONG_RESULT else headline


def _tail(text: str) -> str:
    lines = [
        line[:_LINE_LENGTH] for line in text.splitlines() if line.strip() and not line.startswith("Extension modules:")
    ]
    return "\n".join(f"  {line}" for line in lines[-_LOG_LINES:])
