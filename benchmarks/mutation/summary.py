"""The figures, from the store alone."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence, Set

from slipcover import Slipcover

from mutation.mutants import Mutant
from mutation.sources import PARTS, Evidence, Line, files_in, functions_in, text_of
from mutation.store import Effect, Finding, Store

CAUGHT, SET_ASIDE, NOT_TRIED = "caught", "set aside", "not tried"
_FATES = {
    Effect.NONE: "survived, and changed nothing that was tried",
    Effect.OTHER_PROGRAM: "survived, with another program or verdict",
    Effect.DECLINED: "survived, with a pass turned into declined",
    Effect.CAUGHT: CAUGHT,
}


@functools.cache
def lines_of(file: str, in_functions: bool = False) -> frozenset[Line]:
    """Those that have code. What lies outside functions is run by any import."""
    module = compile(text_of(file), file, "exec", dont_inherit=True)
    codes = functions_in(module) if in_functions else [module]
    return frozenset((file, number) for code in codes for number in Slipcover.lines_from_code(code))


def line_of(mutant: Mutant) -> Line:
    """A constant may have been folded into the line before."""
    return max(line for line in lines_of(mutant.file) if line[1] <= mutant.line)


def coverage(backend: str, store: Store, evidence: Evidence, in_detail: bool) -> Iterator[str]:
    reached, trials = store.reached(), [each.trial for key, each in store.reach.items() if key]
    if refuted := sorted(reached & evidence.unreachable.keys()):
        raise SystemExit(f"{refuted[0][0]}:{refuted[0][1]} is listed as unreachable, and was reached")
    cases = Counter(precision for precision, _ in {(t.precision, name) for t in trials for name in t.names})
    counts = [f"{count} cases at {precision}" if precision else f"{count} checks" for precision, count in cases.items()]
    yield f"Measured: {', '.join(sorted(counts)) or 'nothing'}."
    for part, folder in PARTS[backend].items():
        yield f"{part}: {_covered(files_in(folder), reached, evidence)}"
    yield f"all: {_covered(files_in(*PARTS[backend].values()), reached, evidence)}"
    for file in files_in(*PARTS[backend].values()) if in_detail else ():
        if missed := list(_spans(lines_of(file), reached | evidence.unreachable.keys())):
            yield f"  {file}: {' '.join(missed)}"


def fates(mutants: Sequence[Mutant], store: Store, evidence: Evidence, in_detail: bool) -> Iterator[str]:
    reaching = Counter(line for key, each in store.reach.items() if key for line in each.lines)
    counts: Counter[str] = Counter()
    for mutant in mutants:
        findings, line = store.findings.get(mutant.id, {}), line_of(mutant)
        fate, why = _fate(mutant, list(findings.values()), reaching[line] > 0, evidence)
        counts[fate] += 1
        if in_detail:
            tried = f"{len(findings)} of {reaching[line]} trials"
            yield f"  {mutant.id} `{mutant.before}` to `{mutant.after}`: {fate} ({tried}). {why}"
    yield from (f"{count} {fate}" for fate, count in counts.most_common())
    counted, compared = len(mutants) - counts[SET_ASIDE], counts[CAUGHT] + counts[_FATES[Effect.DECLINED]]
    yield f"{_share(counts[CAUGHT], counted)} fail a run; {_share(compared, counted)} fail a run or `edge-cts compare`"


def _covered(files: Sequence[str], reached: Set[Line], evidence: Evidence) -> str:
    lines, inner = ({line for file in files for line in lines_of(file, inside)} for inside in (False, True))
    kinds = {"lines": lines, "in functions": inner}
    kinds |= {"not shown to be unreachable": lines - evidence.unreachable.keys()} if evidence.unreachable else {}
    return "; ".join(f"{_share(len(each & reached), len(each))} {name}" for name, each in kinds.items())


def _fate(mutant: Mutant, findings: Sequence[Finding], reached: bool, evidence: Evidence) -> tuple[str, str]:
    worst = max(findings, key=lambda each: each.effect, default=None)
    if reason := evidence.equivalent.get(mutant.id) or evidence.unreachable.get(line_of(mutant)):
        if worst and worst.effect >= Effect.DECLINED:
            raise SystemExit(f"{mutant.id} is set aside, and yet: {worst.detail}")
        return SET_ASIDE, reason
    if worst:
        return _FATES[worst.effect], worst.detail
    return NOT_TRIED if reached else "survived, on a line that nothing reached", ""


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.1%})"


def _spans(lines: Set[Line], covered: Set[Line]) -> Iterator[str]:
    for is_covered, run in itertools.groupby(sorted(lines), covered.__contains__):
        if not is_covered:
            numbers = [number for _, number in run]
            yield f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])
