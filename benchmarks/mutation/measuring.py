"""Runs trials: once to learn which lines each reaches, and then with each mutant on one of those lines."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.reports.records import Verdict
from mutation.level import Level
from mutation.mutants import Mutant
from mutation.store import Effect, Finding, Reach, Store, Trial
from mutation.summary import line_of

T = TypeVar("T")


def trials_left(level: Level, store: Store, match: re.Pattern[str], core_only: bool) -> Iterator[Trial]:
    """The checks, then the core subset at each precision, then the rest."""
    yield from (each for each in level.checks() if match.search(str(each)) and str(each) not in store.reach)
    done = {(each.trial.precision, name) for each in store.reach.values() for name in each.trial.names}
    for core in (True,) if core_only else (True, False):
        wanted = defaultdict(list)
        for precision, id in level.cases():
            if cases_in(CATALOGUE)[id].core == core and match.search(f"{precision} {id}"):
                wanted[precision] += [] if (precision, id) in done else [id]
        for precision, ids in wanted.items():
            yield from level.packed(precision, ids)


def record_reach(level: Level, store: Store, trial: Trial) -> None:
    server, before = level.server, level.server.seconds
    server.reached.clear()
    observe = level.program if trial.precision else level.result
    store.originals[_key(observe, trial)] = observe(trial)
    store.reach[str(trial)] = Reach(trial, frozenset(server.reached), server.seconds - before)
    if not server.at_start <= (known := store.reach[""].lines if "" in store.reach else frozenset()):
        store.reach[""] = Reach(Trial(("",)), known | server.at_start, 0.0)


def hunt(level: Level, store: Store, mutant: Mutant, reaches: Sequence[Reach], seconds: float) -> None:
    """Until it is caught, or has met trials that together take so long to lower. Earlier runs count."""
    findings, spent = store.findings.get(mutant.id, {}), 0.0
    for reach in _in_order(mutant, reaches):
        if spent >= seconds or any(each.effect is Effect.CAUGHT for each in findings.values()):
            return
        if str(reach.trial) not in findings:
            findings[str(reach.trial)] = _finding(level, store, mutant, reach.trial)
            store.findings[mutant.id] = findings
        spent += reach.seconds


def _in_order(mutant: Mutant, reaches: Sequence[Reach]) -> Iterator[Reach]:
    """Trials that take one path through the mutant's file are much alike, so the cheapest of each path come first."""
    line, paths = line_of(mutant), defaultdict(list)
    for reach in sorted(reaches, key=lambda reach: reach.seconds):
        if line in reach.lines:
            path = frozenset(each for each in reach.lines if each[0] == mutant.file)
            paths[path, _subject(reach.trial)].append(reach)
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*paths.values())))


def _subject(trial: Trial) -> object:
    """Checks of different subjects watch different stages of a lowering."""
    return trial.precision or re.findall(r"lowerings/|passes/\w+", trial.names[0])[0]


def _finding(level: Level, store: Store, mutant: Mutant, trial: Trial) -> Finding:
    def mutated(observe: Callable[[Trial], T], trial: Trial) -> T:
        level.server.mutant = mutant
        try:
            return observe(trial)
        finally:
            level.server.mutant = None

    def original(observe: Callable[[Trial], T], trial: Trial) -> T:
        if _key(observe, trial) not in store.originals:
            store.originals[_key(observe, trial)] = observe(trial)
        return store.originals[_key(observe, trial)]

    if trial.precision and mutated(level.program, trial) == original(level.program, trial):
        return Finding(Effect.NONE)
    found, suspects = Finding(Effect.OTHER_PROGRAM if trial.precision else Effect.NONE), level.suspects(trial)
    while alone := mutated(lambda _: next(suspects, None), trial):
        after, before = mutated(level.result, alone), original(level.result, alone)
        detail = f"{alone}: {before.verdict} becomes {after.verdict}: {after.headline}"
        if after.fails_the_run and not before.fails_the_run:
            return Finding(Effect.CAUGHT, detail)
        if after.verdict != before.verdict:
            declined = (before.verdict, after.verdict) == (Verdict.PASS, Verdict.DECLINED)
            found = Finding(max(found.effect, Effect.DECLINED if declined else Effect.OTHER_PROGRAM), detail)
    return found


def _key(observe: Callable[[Trial], object], trial: Trial) -> str:
    return f"{observe.__name__} {trial}"
