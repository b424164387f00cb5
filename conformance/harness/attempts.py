"""From a case's outcome to its record: what is excused, and what the detail tells of delegation."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.parts import Part
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.reference.judging.expected import Results
from edge_cts.reports.records import Record, Verdict


@dataclass(frozen=True)
class Attempt:
    """An outcome, with what led to it."""

    outcome: Outcome
    lowered: Lowered | None = None  # with this case's part only
    results: Results | None = None  # for each call, this case's outputs and then all of the program's inputs
    log: str = ""
    cached: bool = False  # the lowering came from the cache


def without_kernel(outcome: Outcome, no_kernel_message: str | None) -> Outcome | None:
    """A backend that runs everything itself declines an operator by saying that it has no kernel."""
    raised = outcome.verdict in (Verdict.LOWERING_ERROR, Verdict.LOAD_ERROR, Verdict.RUN_ERROR)
    if no_kernel_message and raised and (said := re.search(f"(?:{no_kernel_message}).*", outcome.detail)):
        return dataclasses.replace(outcome, verdict=Verdict.DECLINED, detail=f"no kernel: {said[0]}")
    return None


def after_first_try(outcome: Outcome, first: Outcome) -> Outcome:
    headline = first.detail.partition("\n")[0]
    note = f"A first try gave {first.verdict}, which a fresh runner did not repeat: {headline}"
    return dataclasses.replace(outcome, detail="\n".join(filter(None, (outcome.detail, note))))


def only_together(outcome: Outcome, ids: Iterable[str]) -> Outcome:
    headline, _, rest = outcome.detail.partition("\n")
    headline += f" (only in one program of {', '.join(ids)}; each passes alone)"
    return dataclasses.replace(outcome, detail="\n".join(filter(None, (headline, rest))))


def with_delegation(detail: str, part: Part) -> str:
    def names(delegated: bool) -> str:
        return ", ".join(dict.fromkeys(node.op for node in part.nodes if node.delegated == delegated)) or "nothing"

    headline, _, rest = detail.partition("\n")
    return "\n".join(filter(None, (headline, f"Delegated: {names(True)}. Left outside: {names(False)}.", rest)))


def record_of(outcome: Outcome, **identity: Any) -> Record:
    return Record(
        verdict=outcome.verdict,
        ops=list(outcome.ops),
        delegated=outcome.delegated,
        detail=outcome.detail,
        blame=(outcome.blame or "backend") if outcome.verdict.failed else None,
        metrics=outcome.metrics,
        **identity,
    )
