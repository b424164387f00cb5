"""Whether a failure goes when one reference takes the place of one part, in the otherwise real flow."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from edge_cts.conformance.diagnosis.claims import NOTHING_REFUSED, ReferenceRules
from edge_cts.conformance.diagnosis.substitutions import ReferenceBuilder, ReferencePass, real_flow
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.sources import Address, Variation
from edge_cts.reports.confirmations import Confirmation
from edge_cts.reports.records import Verdict


@dataclass(frozen=True)
class Finding:
    confirmation: Confirmation
    tried: bool = True  # there was a reference to put in, and something for it to do


class Confirmer:
    """For an address that fails. Each substitution costs one attempt, and one more is shared by all."""

    def __init__(self, trials: Trials, address: Address) -> None:
        self.trials, self.address = trials, address

    def of_pass(self, name: str) -> Finding:
        return self._in_place(name, ReferencePass(name, self.trials.references.get(name)))

    def of_builder(self, name: str) -> Finding:
        return self._in_place(name, ReferenceBuilder(name))

    def of_partitioner(self) -> Finding:
        """Here the node is meant to leave the delegate. One rule must be enough, and what is left must be right."""
        together = self.restrained
        withheld = together.facts.get("withheld", ())
        if not (rules := list(dict.fromkeys(reason for _, reason in withheld))):
            return _untried(_why_not(together) if together.outcome.verdict is Verdict.INVALID else NOTHING_REFUSED)
        if not _is_right(together):
            return _unconfirmed(f"With what the reference refuses left on the CPU, {_gives(together)}")
        for rule in rules:
            if len(rules) == 1 or _is_right(self._attempt(ReferenceRules(rule))):
                ops = " and ".join(op for op, reason in withheld if reason == rule)
                detail = f"The failure is gone with one rule of the reference, which refuses {ops} since {rule}."
                return self._unless_unsteady(Confirmation(confirmed=True, detail=detail, rule=rule))
        return _unconfirmed(f"No one rule is enough. The failure is gone with all of these: {'; '.join(rules)}.")

    @cached_property
    def restrained(self) -> Attempt:
        """With all rules of the reference partitioner."""
        return self._attempt(ReferenceRules())

    @cached_property
    def control(self) -> Attempt:
        """With nothing replaced."""
        return self._attempt(real_flow)

    def _in_place(self, name: str, substitution: Variation) -> Finding:
        attempt, opening = self._attempt(substitution), f"With the reference in the place of {name},"
        if attempt.outcome.verdict is Verdict.INVALID and not attempt.lowered:
            return _untried(_why_not(attempt))
        if not _is_right(attempt):
            return _unconfirmed(f"{opening} {_gives(attempt)}")
        if moved := _moved(self.control, attempt):
            return _unconfirmed(f"{opening} the failure is gone, but {moved}.")
        detail = f"{opening} the same operators are delegated and the results are right."
        return self._unless_unsteady(Confirmation(confirmed=True, detail=detail))

    def _unless_unsteady(self, confirmation: Confirmation) -> Finding:
        if self.control.outcome.verdict.failed:
            return Finding(confirmation)
        return Finding(Confirmation(confirmed=False, detail="The failure also goes with nothing replaced."), False)

    def _attempt(self, variation: Variation) -> Attempt:
        if self.address.given.program:
            return Attempt(Outcome(Verdict.INVALID, "the program is a file, and is not lowered here"))
        return self.trials.attempt_variant(replace(self.address, variation=variation))


def _is_right(attempt: Attempt) -> bool:
    return attempt.results is not None and attempt.outcome.verdict in (Verdict.PASS, Verdict.DECLINED)


def _moved(real: Attempt, substituted: Attempt) -> str:
    """How the substitution has changed what is delegated, if it may have."""
    assert substituted.part is not None
    before, after = real.facts.get("borders"), substituted.facts.get("borders", ())
    if not before:
        left = [node.op for node in substituted.part.nodes if not node.delegated]
        if left or not substituted.part.nodes:
            return f"{_listed(left) or 'all'} is left on the CPU, and the real flow fails before it shows what it takes"
    else:
        was, now = (Counter(call for _, outside in each for call in outside) for each in (before, after))
        if now - was:
            return f"{_listed(list(now - was))} is now left on the CPU"
        if was - now:
            return f"{_listed(list(was - now))} is no longer left on the CPU"
        if before != after:
            return "the graph is cut into other delegates"
    declined = substituted.part.declined
    if not substituted.part.delegated or declined not in ("", real.part and real.part.declined):
        return f"the case is declined ({declined})"
    return ""


def _listed(calls: Sequence[str]) -> str:
    names = list(dict.fromkeys(call.partition(" ")[0] for call in calls))
    return ", ".join(names[:3]) + (" and more" if names[3:] else "")


def _gives(attempt: Attempt) -> str:
    return f"it gives {attempt.outcome.verdict}: {attempt.outcome.headline}"


def _unconfirmed(detail: str) -> Finding:
    return Finding(Confirmation(confirmed=False, detail=detail))


def _why_not(attempt: Attempt) -> str:
    return attempt.outcome.headline.removeprefix("Inexpressible: ")


def _untried(why: str) -> Finding:
    return Finding(Confirmation(confirmed=False, detail=f"Nothing could be put in its place: {why}"), False)
