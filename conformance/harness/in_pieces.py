"""A deep model's verdict, from that of its own program and that of a program of its pieces."""

import dataclasses

from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.reports.records import Verdict


def is_due(whole: Attempt) -> bool:
    """A model that its quantizer has ruined may hold a fault of the backend too."""
    open_question = not whole.outcome.verdict.failed or whole.outcome.blame == "quantizer"
    return bool(whole.part and whole.results and whole.part.needs_pieces and open_question)


def combined(whole: Attempt, pieces: Attempt) -> Attempt:
    assert whole.lowered is not None and whole.results is not None
    found, outcome = pieces.outcome, whole.outcome
    used = max(each.metrics.get("bound_used", 0) for each in (found, outcome))
    metrics = outcome.metrics | {"bound_used": used}
    if found.verdict is Verdict.WRONG_RESULT:
        note = "Each piece of the model was given the reference's values. In the whole, rounding hides this."
        ruined = f"The quantizer is at fault too: {outcome.detail}" if outcome.verdict.failed else ""
        found = found.with_last_line(note).with_last_line(ruined)
        outcome = dataclasses.replace(found, ops=outcome.ops, delegated=outcome.delegated, metrics=metrics)
    elif pieces.results is not None and found.verdict in (Verdict.PASS, Verdict.DECLINED):
        part = dataclasses.replace(whole.lowered.parts[0], right_in_pieces=True)
        lowered = dataclasses.replace(whole.lowered, parts=[part])
        outcome = dataclasses.replace(pipeline.conclude(lowered, part, whole.results), metrics=metrics)
        whole = dataclasses.replace(whole, lowered=lowered)
    elif outcome.verdict is Verdict.PASS:
        why = f"rounding could hide a wrong layer, and the model cannot be judged in pieces ({found.verdict})"
        outcome = dataclasses.replace(outcome, verdict=Verdict.INVALID, detail=f"{why}: {found.detail}")
    return dataclasses.replace(whole, outcome=outcome, log=whole.log + pieces.log)
