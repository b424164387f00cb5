"""A deep model's verdict, from that of its own program and those of programs of its pieces."""

import dataclasses
from collections.abc import Callable

from edge_cts.conformance.errors import own_work
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.reference.judging.shares import Share
from edge_cts.reports.records import Verdict


def judged(whole: Attempt, attempt_of: Callable[[Share], Attempt]) -> Attempt:
    """`attempt_of` lowers, runs and judges some of the pieces."""
    if not (whole.part and is_due(whole)):
        return whole
    if whole.part.stateful or whole.part.expectation.updated_inputs:
        pieces = attempt_of(Share.EVERY_CALL)
        if not _is_wrong(pieces) and (pieces.part is None or pieces.part.needs_pieces):
            pieces = _worse(pieces, attempt_of(Share.FIRST_CALL))
    else:
        pieces = attempt_of(Share.ALL)
    with own_work("judging the case"):
        return combined(whole, pieces)


def is_due(whole: Attempt) -> bool:
    """A model that its quantizer has ruined may hold a fault of the backend too."""
    open_question = not whole.outcome.verdict.failed or whole.outcome.blame == "quantizer"
    return bool(whole.part and whole.results and whole.part.needs_pieces and open_question)


def combined(whole: Attempt, pieces: Attempt) -> Attempt:
    assert whole.lowered is not None and whole.results is not None
    found, outcome = pieces.outcome, whole.outcome
    metrics = outcome.metrics | _bound_used(whole, pieces)
    if _is_wrong(pieces):
        note = "Each piece of the model was given the reference's values. In the whole, rounding hides this."
        ruined = f"The quantizer is at fault too: {outcome.detail}" if outcome.verdict.failed else ""
        found = found.with_last_line(note).with_last_line(ruined)
        outcome = dataclasses.replace(found, ops=outcome.ops, delegated=outcome.delegated, metrics=metrics)
    elif _is_right(pieces):
        part = dataclasses.replace(whole.lowered.parts[0], right_in_pieces=True)
        lowered = dataclasses.replace(whole.lowered, parts=[part])
        outcome = dataclasses.replace(pipeline.conclude(lowered, part, whole.results), metrics=metrics)
        whole = dataclasses.replace(whole, lowered=lowered)
    elif outcome.verdict is Verdict.PASS:
        cause = "they show state that starts undefined" if found.verdict is Verdict.WRONG_RESULT else found.verdict
        why = f"rounding could hide a wrong layer, and the model cannot be judged in pieces ({cause})"
        outcome = dataclasses.replace(outcome, verdict=Verdict.INVALID, detail=f"{why}: {found.detail}")
    return dataclasses.replace(whole, outcome=outcome, log=whole.log + pieces.log)


def _is_right(pieces: Attempt) -> bool:
    return pieces.results is not None and pieces.outcome.verdict in (Verdict.PASS, Verdict.DECLINED)


def _is_wrong(pieces: Attempt) -> bool:
    """Leftovers in state that the model masks are no fault, and cannot be told from one."""
    undefined = pieces.lowered and pieces.lowered.program.undefined_state
    return pieces.outcome.verdict is Verdict.WRONG_RESULT and not undefined


def _worse(first: Attempt, second: Attempt) -> Attempt:
    worse = second if _is_right(first) or _is_wrong(second) else first
    outcome = dataclasses.replace(worse.outcome, metrics=_bound_used(first, second))
    return dataclasses.replace(worse, outcome=outcome, log=first.log + second.log)


def _bound_used(*attempts: Attempt) -> dict[str, float]:
    return {"bound_used": max(each.outcome.metrics.get("bound_used", 0) for each in attempts)}
