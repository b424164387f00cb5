"""The known defects that the failure of a user's model resembles. docs/checking-a-model.md gives the rule."""

import contextlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from edge_cts.backends.registry import real_backend
from edge_cts.conformance.diagnosis.culprits import Part
from edge_cts.conformance.diagnosis.symptoms import Symptom
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.sources import CATALOGUE, Address, cases_in
from edge_cts.conformance.known_defects.culprits import StoredCulprit, inherited, stored_culprits
from edge_cts.conformance.known_defects.expectations import KnownDefect, shipped_defects, summaries
from edge_cts.reference.judging.operators import MOVEMENT
from edge_cts.reference.programs.queries import base_name
from edge_cts.reports.confirmations import Resemblance
from edge_cts.reports.records import Record, Verdict

_MOST_NAMED, _MOST_TRIED = 3, 6
_LEAST_SHARE = 0.1
_COSTLY = {"model", "opinfo"}  # to build
_INCIDENTAL = MOVEMENT | {"neg"}  # cases negate a result to give it another reader


@dataclass(frozen=True)
class _Example:
    """A case of a defect, all of whose operators the model has."""

    share: float  # of the cases with its operators, those that have the defect
    id: str
    operators: tuple[str, ...]

    @property
    def weight(self) -> tuple[float, int]:
        return self.share * len(self.operators), -len(self.id)


def with_resemblances(trials: Trials, record: Record, versions: Mapping[str, str]) -> Record:
    """A record that is no failure, or like none, is left as it is."""
    if not record.verdict.failed:
        return record
    shipped = shipped_defects()
    defects = [each for each in (*shipped, *inherited(shipped)) if each.backend == record.backend]
    culprits = stored_culprits().get(real_backend(record.backend), {})
    same_culprit = {each.cause: _agrees(culprits.get(each.cause), record) for each in defects}
    possible = (each for each in defects if each.holds_for(versions) and each.could_explain(record))
    fitting = [each for each in possible if same_culprit[each.cause] is not False]
    if not fitting:
        return record
    ranked = sorted(_examples(fitting, record.ops).items(), key=lambda item: item[1].weight, reverse=True)
    silent = record.verdict is Verdict.WRONG_RESULT
    found = _by_operators(ranked, same_culprit) if silent else _by_trying(trials, ranked, record)
    told = summaries(defects)
    resembles = [
        Resemblance(cause=cause, summary=told.get((record.backend, cause), ""), example=example.id, likeness=likeness)
        for cause, example, likeness in found
    ]
    return record.model_copy(update={"resembles": resembles[:_MOST_NAMED]})


def _agrees(stored: StoredCulprit | None, record: Record) -> bool | None:
    """Whether they have the same culprit, and for the partitioner the same rule. None unless both have one."""
    if not stored or {stored.culprit, record.culprit} & {None, Part.UNDETERMINED}:
        return None
    rules = {each.rule for each in (stored.confirmation, record.confirmation) if each and each.rule}
    return stored.culprit == record.culprit and len(rules) < 2


_Found = Iterator[tuple[str, _Example, str]]


def _by_operators(ranked: Sequence[tuple[str, _Example]], same_culprit: Mapping[str, bool | None]) -> _Found:
    """Wrong results all look alike, so an operator that is seldom wrong is no sign without the culprit."""
    for cause, example in ranked:
        shared = f"The model has the operators of its case {example.id}: {', '.join(example.operators)}."
        if same_culprit[cause]:
            yield cause, example, f"The culprit is the same. {shared}"
        elif example.share >= _LEAST_SHARE:
            yield cause, example, f"{shared} That is only a hint."


def _by_trying(trials: Trials, ranked: Sequence[tuple[str, _Example]], record: Record) -> _Found:
    for cause, example in ranked[:_MOST_TRIED]:
        if Symptom.of(record).shown_by(trials.attempt_variant(Address(example.id)).outcome):
            yield cause, example, f"Its case {example.id} fails in the same way."
            return


def _examples(defects: Sequence[KnownDefect], ops: Sequence[str]) -> dict[str, _Example]:
    """By cause, the one that says most for it."""
    cases = [case for case in cases_in(CATALOGUE).values() if case.level != "full" and not case.tags & _COSTLY]
    causes = {case.id: {each.cause for each in defects if each.lists(case.id)} for case in cases}
    operators = {case.id: _operators(case.id) for case in cases if causes[case.id] or case.core}
    alike = Counter(operators.values())
    failing = Counter((cause, own) for id, own in operators.items() for cause in causes[id])
    of_model, found = set(map(base_name, ops)), defaultdict(list)
    for id, own in operators.items():
        for cause in causes[id] if own and of_model.issuperset(own) else ():
            found[cause].append(_Example(failing[cause, own] / alike[own], id, own))
    return {cause: max(own, key=lambda each: each.weight) for cause, own in found.items()}


@cache
def _operators(id: str) -> tuple[str, ...]:
    """Those that compute, if it has any. In inference mode they are seen whole, as in an export but far sooner."""
    listing = _Listing()
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # a defect has other cases too
        model = cases_in(CATALOGUE)[id].model(0)
        # Dynamo would skip torch.cond under a dispatch mode, and remember that in every later export.
        with torch.inference_mode(), torch.compiler.set_stance("force_eager"), listing:
            model.module(*model.inputs[0])
        return tuple(sorted(listing.names - _INCIDENTAL or listing.names))
    return ()


class _Listing(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        self.names.add(base_name(str(func)))
        return func(*args, **kwargs or {})
