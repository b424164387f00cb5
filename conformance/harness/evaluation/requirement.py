"""What an evaluation does to a verdict. It can lift the floor on SQNR, and no other rule."""

import dataclasses

from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.reference.judging.faults import Fault, FaultKind
from edge_cts.reports.evaluations import Evaluation, Standing
from edge_cts.reports.failures import Failure
from edge_cts.reports.records import Blame, Verdict


def is_due(attempt: Attempt) -> bool:
    """The accuracy of a program that is wrong says nothing."""
    outcome = attempt.outcome
    return bool(attempt.part and attempt.part.has_task and attempt.results and _may_be_right(outcome))


def with_evaluation(attempt: Attempt, found: Evaluation | Outcome) -> Attempt:
    lowered, part = attempt.lowered, attempt.part
    assert lowered is not None and part is not None and attempt.results is not None
    if isinstance(found, Outcome):
        # No fallback is tried on all the data, and a quantized graph may do the same.
        blame: Blame = "backend" if part.delegated == 1 and not part.accuracy else "unknown"
        metrics = attempt.outcome.metrics
        outcome = part.outcome(found.verdict, found.detail, blame=blame, failure=found.failure, metrics=metrics)
        return dataclasses.replace(attempt, outcome=outcome, results=None)
    if found.standing is not Standing.MET or not part.accuracy:
        return dataclasses.replace(attempt, evaluation=found)
    part = dataclasses.replace(part, accuracy=dataclasses.replace(part.accuracy, requirement_met=True))
    lowered = dataclasses.replace(lowered, parts=[part])
    outcome = pipeline.conclude(lowered, part, attempt.results)
    return dataclasses.replace(attempt, outcome=outcome, lowered=lowered, evaluation=found)


def held_to_requirement(attempt: Attempt) -> Attempt:
    """Comes last, since a fault of the program itself matters more."""
    found, outcome, part = attempt.evaluation, attempt.outcome, attempt.part
    if not (found and part) or found.standing in (None, Standing.MET):
        return attempt
    only_noisy = _may_be_right(outcome) and not (
        outcome.verdict.failed and part.accuracy and part.accuracy.graph_is_healthy
    )
    if found.standing is Standing.MISSED and only_noisy:
        blame: Blame = "quantizer" if part.accuracy and part.accuracy.graph_sqnr_db is not None else "unknown"
        failure = Failure.of(Fault(FaultKind.NOISE, found.shortfall))
        missed = part.outcome(
            Verdict.WRONG_RESULT, failure.message, blame=blame, failure=failure, metrics=outcome.metrics
        )
        outcome = missed.with_last_line(outcome.detail)
    elif outcome.verdict is Verdict.PASS:
        outcome = dataclasses.replace(outcome, verdict=Verdict.INVALID, detail=found.shortfall)
    else:
        outcome = outcome.with_note(f"Also, {found.shortfall}.")
    return dataclasses.replace(attempt, outcome=outcome)


def _may_be_right(outcome: Outcome) -> bool:
    return not outcome.verdict.failed or bool(outcome.failure and outcome.failure.kind is FaultKind.NOISE)
