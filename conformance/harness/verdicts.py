"""Turns a job that raised, died or overran into a verdict."""

from edge_cts.backends.base import Inexpressible
from edge_cts.conformance.errors import SuiteError
from edge_cts.conformance.harness.details import below_headline, logged_cause
from edge_cts.conformance.harness.details import native_output as native_output
from edge_cts.conformance.harness.isolation import JUDGING_PATIENCE, Limits
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.replies import Reply, Trouble
from edge_cts.reports.failures import Ending, Failure, Stage
from edge_cts.reports.records import Verdict

_ERRORS = {Stage.LOWER: Verdict.LOWERING_ERROR, Stage.LOAD: Verdict.LOAD_ERROR, Stage.RUN: Verdict.RUN_ERROR}
_DOING = {
    Stage.PREPARE: "preparing the case",
    Stage.APPROACH: "lowering, outside the pass",
    Stage.LOWER: "lowering",
    Stage.LOAD: "loading",
    Stage.RUN: "running",
    Stage.JUDGE: "judging the case",
}


def outcome_of_trouble(reply: Reply[object], limits: Limits) -> Outcome:
    """Only what happens while the backend has control is charged to it. Raises SuiteError for the suite's own."""
    trouble, stage, facts = reply.trouble, reply.stage, reply.facts
    assert trouble is not None
    doing, below = _DOING[stage], below_headline(trouble, reply.log)
    if stage in (Stage.PREPARE, Stage.JUDGE) and not trouble.of_the_case:
        headline = f"the suite failed while {doing}: {_own_trouble(trouble, stage, limits)}"
        raise SuiteError("\n".join(filter(None, (headline, below))))
    if trouble.kind is Ending.RAISED:
        verdict = _ERRORS.get(stage, Verdict.INVALID)
        printed, cause = f"{native_output(reply.log)}\n{trouble.trace}", logged_cause(reply.log)
        failure = Failure.raised(stage, trouble.message, trouble.exception, trouble.raised_at, printed, cause)
    else:
        verdict = Verdict.CRASH if trouble.kind.is_death else Verdict.TIMEOUT
        how = trouble.message if trouble.kind.is_death else f"no answer within {limits.seconds:g} s"
        failure = Failure(stage=stage, kind=trouble.kind, message=f"{how} while {doing}")
    refused = trouble.is_a(Inexpressible)  # Its message says all.
    detail = failure.message if refused else "\n".join(filter(None, (failure.message, below)))
    ops, delegated = facts.get("ops", ()), facts.get("delegated")
    if not is_the_backends(reply):
        return Outcome(Verdict.INVALID, detail, ops, delegated)
    return Outcome(verdict, detail, ops, delegated, facts.get("blame"), failure=failure)


def is_the_backends(reply: Reply[object]) -> bool:
    return reply.trouble is not None and reply.stage in _ERRORS and not reply.trouble.is_a(Inexpressible)


def _own_trouble(trouble: Trouble, stage: Stage, limits: Limits) -> str:
    if trouble.kind is Ending.TIMED_OUT:
        seconds = limits.seconds * (JUDGING_PATIENCE if stage is Stage.JUDGE else 1)
        return f"no answer within {seconds:g} s; raise --case-timeout"
    return f"{trouble.message}; raise --case-memory" if trouble.kind is Ending.OVER_MEMORY else trouble.message
