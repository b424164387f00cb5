"""Ways round a failure: the reference backend, and the real one with as few nodes as possible left on the CPU.

A remedy is a flow that was seen to pass, with something delegated. The diagnosis only says what to try first.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from edge_cts.backends.inspection.remedy_inspector import Candidate
from edge_cts.conformance.diagnosis.confirming import Confirmer
from edge_cts.conformance.diagnosis.culprits import Diagnosis, Part
from edge_cts.conformance.diagnosis.remedy_flows import LeavingOut, by_reference, reference_backend_of, unchanged
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import own_work
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.latency.measuring import Contender, compare_programs
from edge_cts.conformance.harness.sources import Address, Variation
from edge_cts.reports.confirmations import Cost, Remedy
from edge_cts.reports.records import Record, Verdict

T = TypeVar("T")
MOST_ALONE, MOST_FLOWS = 5, 16  # operators that are left out one at a time, and such flows in all


@dataclass(frozen=True)
class Lead:
    diagnosis: Diagnosis
    first_wrong: str = ""  # the exported operator


@own_work("looking for a remedy")  # so that the caller keeps the record
def remedied(trials: Trials, address: Address, record: Record, lead: Lead, threads: int = 1) -> Record:
    """The record of a failure with its remedies. Its `detail` says what was tried in vain."""
    if not (reference_backend := trials.probe(reference_backend_of, address).value_or(None)):
        return record
    search = _Search(trials, address)
    if not search.failing.outcome.verdict.failed:
        return _noting(record, ["No remedy was looked for: the failure does not come each time."])
    found, in_vain = {}, []

    if _is_remedy(reference := search.attempt(by_reference)):
        found[f"Lower with {reference_backend}."] = reference
    else:
        in_vain.append(f"{reference_backend} {_gives(reference)}")
    if lead.diagnosis.part is not Part.FALLBACK:
        if flow := search.fewest_left_out(lead):
            found[f"Keep the partitioner from {flow}."] = search.tried[flow]
        else:
            in_vain += search.account()

    contender = Contender(trials.backend, trials.precision, trials.target, threads)
    attempts = [search.failing, *found.values()] if found else []
    without, *costs = compare_programs(trials.runner, address, contender, attempts) or [None]
    remedies = []
    for (summary, attempt), cost in zip(found.items(), costs, strict=True):
        if cost is None:
            in_vain.append(f"{summary} That passes at first, and fails while it is measured.")
            continue
        remedies.append(
            Remedy(
                summary=f"{summary} It passes, with {attempt.outcome.delegated:.0%} of the operators delegated.",
                script=attempt.facts["script"],
                cost=Cost.model_validate(cost),
                cost_without=None if without is None else Cost.model_validate(without),
            )
        )
    heading = "Also tried, in vain:" if remedies else "No remedy was found. Tried:"
    notes = [heading, *(f"  {each}" for each in in_vain)] if in_vain else []
    return _noting(record, notes).model_copy(update={"remedies": remedies})


class _Search:
    def __init__(self, trials: Trials, address: Address) -> None:
        self._trials, self._address = trials, address
        self.failing = self.attempt(unchanged)
        self._candidates = list(dict.fromkeys(self.failing.facts.get("candidates", ())))
        self.tried: dict[LeavingOut, Attempt] = {}

    def attempt(self, variation: Variation) -> Attempt:
        return self._trials.attempt_variant(replace(self._address, variation=variation))

    def fewest_left_out(self, lead: Lead) -> LeavingOut | None:
        """First the operators, and then which of their nodes."""
        ops = self._by_suspicion(lead)
        needed = next(([op] for op in ops[:MOST_ALONE] if self._is_right_without([op])), None)
        if needed is None and len(ops) > 1 and self._is_right_without(ops):
            needed = needed_among(ops, self._is_right_without)
        if needed and self._can_be_named(nodes := self._nodes_of(needed)) and len(nodes) > len(needed):
            needed_among(nodes, lambda some: self._is_right(LeavingOut(tuple(some), whole_operators=False)))
        remedies = [flow for flow, attempt in self.tried.items() if _is_remedy(attempt)]
        return min(remedies, key=lambda flow: len(flow.nodes), default=None)

    def account(self) -> list[str]:
        if not self._candidates:
            return ["No node can be left on the CPU: it fails before the partitioner takes any."]
        return [f"Leaving out {flow} {_gives(attempt)}" for flow, attempt in self.tried.items()]

    def _by_suspicion(self, lead: Lead) -> list[str]:
        """The blamed builder's, what the reference partitioner refuses, the first wrong one's, and then the rarest."""
        counts, found = Counter(node.op for node in self._candidates), lead.diagnosis
        lowered = self.failing.part.nodes if self.failing.part else ()
        wrong = {node.op for node in lowered if node.source == lead.first_wrong}
        refused: set[str] = set()
        if found.part is Part.PARTITIONER:
            refused = {op for op, _ in Confirmer(self._trials, self._address).restrained.facts.get("withheld", ())}
        return sorted(counts, key=lambda op: (op not in found.name, op not in refused, op not in wrong, counts[op]))

    def _can_be_named(self, nodes: Sequence[Candidate]) -> bool:
        """Not if they are decomposed once they are left out. Nor in a deep model, whose pieces are another graph."""
        parts = [attempt.part for attempt in self.tried.values() if attempt.part]
        on_cpu = {node.op for part in parts for node in part.nodes if not node.delegated}
        return all({node.op, node.target} & on_cpu for node in nodes) and not any(part.needs_pieces for part in parts)

    def _nodes_of(self, ops: Sequence[str]) -> list[Candidate]:
        return [node for node in self._candidates if node.op in ops]

    def _is_right_without(self, ops: Sequence[str]) -> bool:
        return self._is_right(LeavingOut(tuple(self._nodes_of(ops)), whole_operators=True))

    def _is_right(self, flow: LeavingOut) -> bool:
        """Even if nothing is delegated then, which is no remedy, but shows the way."""
        if flow not in self.tried and len(self.tried) < MOST_FLOWS:
            self.tried[flow] = self.attempt(flow)
        attempt = self.tried.get(flow)
        return bool(attempt and attempt.results and attempt.outcome.verdict in (Verdict.PASS, Verdict.DECLINED))


def needed_among(items: Sequence[T], suffices: Callable[[Sequence[T]], bool], kept: Sequence[T] = ()) -> list[T]:
    """By halving, those without which it does not suffice. All of them with `kept` do, and `kept` alone does not."""
    if len(items) == 1:
        return list(items)
    first, second = items[: len(items) // 2], items[len(items) // 2 :]
    if suffices([*kept, *first]):
        return needed_among(first, suffices, kept)
    later = needed_among(second, suffices, [*kept, *first])
    return later if suffices([*kept, *later]) else [*needed_among(first, suffices, [*kept, *later]), *later]


def _is_remedy(attempt: Attempt) -> bool:
    return attempt.outcome.verdict is Verdict.PASS and bool(attempt.outcome.delegated)


def _gives(attempt: Attempt) -> str:
    return f"gives {attempt.outcome.verdict}: {attempt.outcome.headline}"


def _noting(record: Record, lines: Sequence[str]) -> Record:
    return record.model_copy(update={"detail": "\n".join([record.detail, *lines])})
