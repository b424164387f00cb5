"""Diagnoses an example of each known cause of XNNPACK and QNN, and writes conformance/known_defects/culprits.json.

python tools/diagnose_defects.py [--backend B] [--again PATTERN ...]

Only causes that have no entry are run, and those whose name or culprit matches a pattern of --again, such as
'undetermined' or '*'. A cause that the installed ExecuTorch lacks is left as it is. Then run tools/defects_page.py.
"""

import argparse
import fnmatch
import importlib.metadata
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from models_of_checks import precision_of

from edge_cts.conformance.diagnosis.culprits import Part, diagnose
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.checks.rules import Check, checks_in
from edge_cts.conformance.harness.checks.running import run_check
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import HOST, Settings
from edge_cts.conformance.harness.sources import CATALOGUE, Address, cases_in
from edge_cts.conformance.known_defects.expectations import SHIPPED, KnownDefect, shipped_defects
from edge_cts.reports.records import Record

CULPRITS = SHIPPED / "culprits.json"
BACKENDS = ("xnnpack", "qnn")
MODULES = (CATALOGUE, str(Path(__file__).with_name("models_of_checks.py")))
TRIES = 3

Row = dict[str, str]


class Examiner:
    def __init__(self, stack: ExitStack) -> None:
        self.runner = cache(lambda after_pass: stack.enter_context(Runner(Settings(after_pass=after_pass))))

    def examine(self, entries: Sequence[KnownDefect]) -> Row:
        """A model that fails is diagnosed. Where that names nobody, a check of one part alone may."""
        row = next(filter(None, (self.from_model(*each) for each in list(models_of(entries))[:TRIES])), None)
        if row and row["culprit"] != Part.UNDETERMINED:
            return row
        nothing = {"culprit": Part.UNDETERMINED, "evidence": "No example fails here as a model, or names one part."}
        return next(filter(None, map(self.from_check, entries)), row or nothing)

    def from_model(self, entry: KnownDefect, address: Address) -> Row | None:
        runner = self.runner(entry.implementation if address.id.startswith("passes/const_prop/") else None)
        target = entry.targets[0] if entry.targets and not fnmatch.fnmatch(HOST, entry.targets[0]) else HOST
        own = precision_of(address.id)
        try:
            ((backend, precision),) = select(
                runner, [entry.backend], [own] if own else entry.precisions[:1], [target]
            ).pairs
        except UsageError as error:
            print(f"  {error}")
            return None
        trials = Trials(runner, backend, precision, target)
        record = trials.record(address, trials.attempt(address))
        # A check calls an invalid graph a wrong result. As a model, that may fail to load.
        if not record.verdict.failed or (address.module == CATALOGUE and record.verdict != entry.verdict):
            print(f"  {address.id} at {precision} gives {record.verdict}, not {entry.verdict}", flush=True)
            return None
        found = diagnose(trials, address, record)
        return _row(str(found.culprit), found.evidence, record)

    def from_check(self, entry: KnownDefect) -> Row | None:
        for check in _checks_of_one_part():
            row = check.row
            if entry.names(row.id, row.backend, row.precision) and check.implementation == entry.implementation:
                record = run_check(self.runner(None), check)
                evidence = f"A check of this part alone gives {record.verdict}: {record.headline}"
                return _row(_part_checked_by(check), evidence, record) if entry.explains(record) else None
        return None


def models_of(entries: Sequence[KnownDefect]) -> Iterator[tuple[KnownDefect, Address]]:
    """Each entry's first case that is a model, those of the catalogue first."""
    for module in MODULES:
        for entry in entries:
            matching = (id for pattern in entry.cases for id in fnmatch.filter(cases_in(module), pattern))
            if id := next(matching, None):
                yield entry, Address(id, module)


@cache
def _checks_of_one_part() -> list[Check]:
    return [*checks_in("edge_cts.conformance.test_transforms"), *checks_in("edge_cts.conformance.test_index_put")]


def _part_checked_by(check: Check) -> str:
    if check.row.kind == "lowering":
        return f"{Part.LOWERING} {check.implementation}"
    return f"{Part.PASS} {check.row.case.real.name}"


def _row(culprit: str, evidence: str, record: Record) -> Row:
    # Folders are this machine's.
    evidence = re.sub(r"/\S+/(?=\S)", "", evidence)
    return {"culprit": culprit, "evidence": evidence, "case": record.id, "variant": record.variant}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", choices=BACKENDS)
    parser.add_argument("--again", nargs="+", default=[], metavar="PATTERN")
    arguments = parser.parse_args()
    causes: dict[tuple[str, str], list[KnownDefect]] = defaultdict(list)
    for defect in shipped_defects():
        causes[defect.backend, defect.cause].append(defect)
    stored = json.loads(CULPRITS.read_text(encoding="utf-8"))
    found = {b: {cause: row for cause, row in stored.get(b, {}).items() if (b, cause) in causes} for b in BACKENDS}

    with ExitStack() as stack:
        examiner = Examiner(stack)
        installed = {"executorch": importlib.metadata.version("executorch")}
        for (backend, cause), of_any_version in causes.items():
            entries = [entry for entry in of_any_version if entry.holds_for(installed)]
            if not entries or backend not in BACKENDS or arguments.backend not in (None, backend):
                continue
            earlier = found[backend].get(cause)
            if not earlier or any(fnmatch.filter([cause, earlier["culprit"]], each) for each in arguments.again):
                found[backend][cause] = examiner.examine(entries)
                print(f"{backend} {cause}: {found[backend][cause]['culprit']}", flush=True)
            CULPRITS.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
