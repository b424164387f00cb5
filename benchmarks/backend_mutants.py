"""How much of a real backend's Python the standard level runs, and how many small changes to it the level catches.

python benchmarks/backend_mutants.py DIR reach [--backend qnn] [--match REGEX] [--core] [--minutes M]
python benchmarks/backend_mutants.py DIR mutate [--match REGEX] [--seconds S] [--minutes M]
python benchmarks/backend_mutants.py DIR report [--backend qnn] [--details]

`reach` notes the lines that each check and each pack of cases runs. `mutate` gives each mutant to the trials that reach
its line. A mutant is a changed copy of one function in a child's memory, so the installed backend is never written to.
Each step goes on from what DIR holds, and after a part of the level its figures are lower bounds. Use another DIR once
the suite's verdicts have changed.
"""

import argparse
import importlib.metadata
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from mutation import summary
from mutation.mutants import Mutant, drawn, mutants_of
from mutation.sources import PARTS, evidence_for, files_in, text_of
from mutation.store import Store

T = TypeVar("T")


def measure(options: argparse.Namespace, store: Store, mutants: list[Mutant]) -> None:
    from mutation import measuring
    from mutation.level import Level

    from edge_cts.conformance.harness.runner import Runner
    from edge_cts.conformance.harness.settings import Settings

    with Runner(Settings(use_cache=False)) as runner:
        level = Level(runner, options.backend)

        def in_time(work: Iterable[T]) -> Iterator[T]:
            for each in work:
                if level.server.seconds >= 60 * options.minutes:
                    print("The time is up. Run it again to go on.")
                    return
                yield each

        if options.step == "reach":
            for trial in in_time(measuring.trials_left(level, store, options.match, options.core)):
                measuring.record_reach(level, store, trial)
        else:
            reaches = [r for r in store.reach.values() if level.holds(r.trial) and options.match.search(str(r.trial))]
            for mutant in in_time(mutants):
                measuring.hunt(level, store, mutant, reaches, options.seconds)
        print(f"The trials took {level.server.seconds:.0f} CPU s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("step", choices=["reach", "mutate", "report"])
    parser.add_argument("--backend", choices=list(PARTS), default="xnnpack")
    parser.add_argument("--match", type=re.compile, default="", help="only these checks, and these 'PRECISION ID'")
    parser.add_argument("--core", action="store_true", help="of the cases, only the core subset")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="of CPU, after which it stops")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="of CPU, for the trials of one mutant")
    parser.add_argument("--mutants", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0, help="of the draw of mutants")
    parser.add_argument("--details", action="store_true", help="list the lines that were missed, and each mutant")
    options = parser.parse_args()
    if sys.version_info[:2] != (3, 11):
        parser.error("it needs Python 3.11: on later ones SlipCover reports a line only once for all trials")

    store = Store(options.folder / f"{options.backend}-{importlib.metadata.version('executorch')}")
    evidence, files = evidence_for(options.backend), files_in(*PARTS[options.backend].values())
    mutants = drawn((each for file in files for each in mutants_of(file, text_of(file))), options.mutants, options.seed)
    if options.step != "report":
        measure(options, store, mutants)
    print(*summary.coverage(options.backend, store, evidence, options.details), sep="\n")
    if store.findings:
        print(*summary.fates(mutants, store, evidence, options.details), sep="\n")


if __name__ == "__main__":
    main()
