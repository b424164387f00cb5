"""Diagnoses an example of each known cause of XNNPACK and QNN, and writes conformance/known_defects/culprits.json.

python tools/diagnose_defects.py [--backend B] [--again PATTERN ...] [--confirm PATTERN ...] [--dry-run]

Only causes that have no entry are diagnosed, and those that match a pattern of --again. For those that match one of
--confirm, the stored culprit is only put to the test, which costs far less. A pattern is held against a cause's name,
its culprit and whether that is confirmed: 'rank0', 'pass *', 'undetermined', 'not confirmed', '*'.
A cause that the installed ExecuTorch lacks is left as it is. Then run tools/defects_page.py.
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

from models_of_checks import MODEL_OF, precision_of

from edge_cts.conformance.diagnosis.checks import confirm_by_check
from edge_cts.conformance.diagnosis.confirming import Confirmer
from edge_cts.conformance.diagnosis.culprits import Diagnosis, Part, confirm, diagnose
from edge_cts.conformance.diagnosis.substitutions import ReferenceBuilder, ReferencePass
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.checks.rules import Check, checks_in
from edge_cts.conformance.harness.checks.running import run_check
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import select
from edge_cts.conformance.harness.settings import HOST, Settings
from edge_cts.conformance.harness.sources import CATALOGUE, Address, cases_in
from edge_cts.conformance.known_defects.culprits import CULPRITS, TABLE, StoredCulprit, stored_culprits
from edge_cts.conformance.known_defects.expectations import KnownDefect, shipped_defects
from edge_cts.conformance.suites.transforms import REFERENCE_PASSES
from edge_cts.reports.confirmations import Confirmation

BACKENDS = ("xnnpack", "qnn")
OF_CHECKS = str(Path(__file__).with_name("models_of_checks.py"))
MODULES = (CATALOGUE, OF_CHECKS)
TRIES = 3
REPLACEABLE = (Part.PASS, Part.LOWERING, Part.PARTITIONER)


class Examiner:
    def __init__(self, stack: ExitStack) -> None:
        self.runner = cache(lambda after_pass: stack.enter_context(Runner(Settings(after_pass=after_pass))))

    def examine(self, entries: Sequence[KnownDefect]) -> StoredCulprit:
        """A model that fails is diagnosed. Where that names nobody, a check of one part alone may."""
        row = next(filter(None, (self.from_model(*each) for each in list(models_of(entries))[:TRIES])), None)
        if row and row.culprit != Part.UNDETERMINED:
            return row
        evidence = "No example fails here as a model, or names one part."
        nothing = StoredCulprit(culprit=Part.UNDETERMINED, evidence=evidence)
        return next(filter(None, map(self.from_check, entries)), row or nothing)

    def from_model(self, entry: KnownDefect, address: Address) -> StoredCulprit | None:
        target = entry.targets[0] if entry.targets and not fnmatch.fnmatch(HOST, entry.targets[0]) else HOST
        own = precision_of(address.id)
        if not (trials := self.trials(entry, address, [own] if own else entry.precisions[:1], target)):
            return None
        record = trials.record(address, trials.attempt(address))
        # A check calls an invalid graph a wrong result. As a model, that may fail to load.
        if not record.verdict.failed or (address.module == CATALOGUE and record.verdict != entry.verdict):
            print(f"  {address.id} at {trials.precision} gives {record.verdict}, not {entry.verdict}", flush=True)
            return None
        return _row(diagnose(trials, address, record), record.id, record.variant)

    def from_check(self, entry: KnownDefect) -> StoredCulprit | None:
        for check in _checks_of_one_part():
            row = check.row
            if entry.names(row.id, row.backend, row.precision) and check.implementation == entry.implementation:
                if not entry.explains(record := run_check(self.runner(None), check)):
                    return None
                evidence = f"A check of this part alone gives {record.verdict}: {record.headline}"
                found = Diagnosis.of_culprit(_part_checked_by(check), evidence)
                return _row(found, record.id, record.variant, self.confirm_check(entry, check, found))
        return None

    def confirm(self, entries: Sequence[KnownDefect], stored: StoredCulprit) -> StoredCulprit:
        found = Diagnosis.of_culprit(stored.culprit, stored.evidence)
        if found.part not in REPLACEABLE:
            return stored
        entry = next((each for each in entries if any(fnmatch.fnmatch(stored.case, c) for c in each.cases)), entries[0])
        if check := next((each for each in _checks_of_one_part() if _is_example(each, stored)), None):
            return _row(found, stored.case, stored.variant, self.confirm_check(entry, check, found))
        _, precision, target = stored.variant.split()
        address = Address(stored.case, next(module for module in MODULES if stored.case in cases_in(module)))
        if not (trials := self.trials(entry, address, [precision], target)):
            return stored
        confirmer = Confirmer(trials, address)
        if not (outcome := confirmer.control.outcome).verdict.failed:
            gone = Confirmation(confirmed=False, detail=f"The example gives {outcome.verdict} as it is.")
            return _row(found, stored.case, stored.variant, gone)
        return _row(confirm(confirmer, found), stored.case, stored.variant)

    def confirm_check(self, entry: KnownDefect, check: Check, found: Diagnosis) -> Confirmation:
        """On the real kernels if the check's model fails there and is mended, and otherwise by the check itself."""
        name, row, of_pass = found.name, check.row, found.part is Part.PASS
        address = Address(MODEL_OF + row.id if of_pass else row.id, OF_CHECKS)
        precisions = [row.precision] if row.precision else row.case.at.split()[:1]
        trials = self.trials(entry, address, precisions, HOST) if not of_pass or row.case.flow == "usual" else None
        on_kernels = None
        if trials and (confirmer := Confirmer(trials, address)).control.outcome.verdict.failed:
            on_kernels = (confirmer.of_pass if of_pass else confirmer.of_builder)(name).confirmation
            if on_kernels.confirmed or not of_pass:
                return on_kernels
        substitution = ReferencePass(name, REFERENCE_PASSES.get(name)) if of_pass else ReferenceBuilder(name)
        by_check = confirm_by_check(self.runner(None), check, substitution)
        also = f" As a model it is not confirmed. {on_kernels.detail}" if on_kernels else ""
        return by_check.model_copy(update={"detail": by_check.detail + also})

    def trials(self, entry: KnownDefect, address: Address, precisions: Sequence[str], target: str) -> Trials | None:
        runner = self.runner(entry.implementation if address.id.startswith("passes/const_prop/") else None)
        try:
            ((backend, precision),) = select(runner, [entry.backend], precisions, [target]).pairs
        except UsageError as error:
            print(f"  {error}")
            return None
        return Trials(runner, backend, precision, target, REFERENCE_PASSES)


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


def _is_example(check: Check, stored: StoredCulprit) -> bool:
    row = check.row
    variant = filter(None, (row.backend, row.precision, row.target, check.implementation))
    return row.id == stored.case and [*variant] == stored.variant.split()


def _part_checked_by(check: Check) -> str:
    if check.row.kind == "lowering":
        return f"{Part.LOWERING} {check.implementation}"
    return f"{Part.PASS} {check.row.case.real.name}"


def _row(found: Diagnosis, case: str, variant: str, confirmation: Confirmation | None = None) -> StoredCulprit:
    if confirmation := confirmation or found.confirmation:
        confirmation = confirmation.model_copy(update={"detail": _without_folders(confirmation.detail)})
    evidence = _without_folders(found.evidence)
    return StoredCulprit(
        culprit=str(found.culprit), evidence=evidence, case=case, variant=variant, confirmation=confirmation
    )


def _without_folders(text: str) -> str:
    """They are this machine's."""
    return re.sub(r"(?<!\w)/\S+/(?=\S)", "", text)


def _matches(cause: str, row: StoredCulprit, patterns: Sequence[str]) -> bool:
    standing = row.confirmation.standing if row.confirmation else "not confirmed"
    return any(fnmatch.filter([cause, row.culprit, standing], each) for each in patterns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", choices=BACKENDS)
    parser.add_argument("--again", nargs="+", default=[], metavar="PATTERN")
    parser.add_argument("--confirm", nargs="+", default=[], metavar="PATTERN")
    parser.add_argument("--dry-run", action="store_true", help="print what is found, and write nothing")
    arguments = parser.parse_args()
    causes: dict[tuple[str, str], list[KnownDefect]] = defaultdict(list)
    for defect in shipped_defects():
        causes[defect.backend, defect.cause].append(defect)
    stored = stored_culprits()
    found = {b: {cause: row for cause, row in stored.get(b, {}).items() if (b, cause) in causes} for b in BACKENDS}

    with ExitStack() as stack:
        examiner = Examiner(stack)
        installed = {"executorch": importlib.metadata.version("executorch")}
        for (backend, cause), of_any_version in causes.items():
            entries = [entry for entry in of_any_version if entry.holds_for(installed)]
            if not entries or backend not in BACKENDS or arguments.backend not in (None, backend):
                continue
            row = earlier = found[backend].get(cause)
            if not earlier or _matches(cause, earlier, arguments.again):
                row = found[backend][cause] = examiner.examine(entries)
            elif _matches(cause, earlier, arguments.confirm):
                row = found[backend][cause] = examiner.confirm(entries, earlier)
            if row and row is not earlier:
                print(f"{backend} {cause}: {row.culprit}. {row.confirmation or ''}", flush=True)
            if not arguments.dry_run:
                table = TABLE.dump_python(found, exclude_defaults=True)
                CULPRITS.write_text(json.dumps(table, indent=1, sort_keys=True) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
