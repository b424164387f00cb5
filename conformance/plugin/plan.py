"""Which cases and checks a run holds, and which of them share a program."""

import dataclasses
import fnmatch
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from edge_cts.conformance.case import Case, Level
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.checks.rules import Check, all_checks
from edge_cts.conformance.harness.packing import PACK_SIZE
from edge_cts.conformance.harness.selection import Selection, unknown
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import CATALOGUE, WORKLOADS, Address, cases_in
from edge_cts.conformance.known_defects.expectations import KnownDefect
from edge_cts.reports.records import Kind
from edge_cts.reports.writing import RecordKey

LEVELS: tuple[Level, ...] = get_args(Level)


@dataclass(frozen=True)
class Execution:
    address: Address
    backend: str
    precision: str
    pack: str | None = None
    target: str = HOST

    @property
    def label(self) -> str:
        return f"{self.backend}-{self.precision}-{self.target}-{self.address.id}"

    @property
    def anywhere(self) -> "Execution":
        """The same for all targets, which share a lowering."""
        return dataclasses.replace(self, target=HOST)

    @property
    def group(self) -> str:
        """What shares a program stays on one worker."""
        return self.pack or f"{_plain(self.backend)}-{self.precision}-{self.address.id}"

    def key(self, kind: Kind) -> RecordKey:
        return self.address.id, kind, self.backend, self.precision, self.target, None


@dataclass(frozen=True)
class Plan:
    level: Level
    only: Sequence[str]  # the ids given with --case
    own_modules: Sequence[str]
    precisions: Sequence[str]
    implementations: dict[str, list[str]]  # by the suite's option
    pack: bool
    targets: Sequence[str] = ()

    def cases(self) -> list[tuple[Address, Case]]:
        """At least those that are wanted. Several keep the catalogue's order, which is their order in a pack."""
        if len(self.only) == 1 and not self.own_modules and (only := self.only[0]) in cases_in(CATALOGUE):
            return [(Address(only), cases_in(CATALOGUE)[only])]
        found: dict[str, tuple[Address, Case]] = {}
        for module in (CATALOGUE, *self.own_modules):
            for case in cases_in(module).values():
                if case.id in found:
                    raise UsageError(f"--cases {module}: the id {case.id} is taken by {found[case.id][0].module}")
                found[case.id] = Address(case.id, module), case
        return list(found.values())

    def validate(self) -> None:
        ids = [case.id for _, case in self.cases()] if self.only or self.own_modules else []
        if missing := set(self.only) - set(ids):
            ids += [*cases_in(WORKLOADS), *(check.row.id for check in all_checks(self.implementations))]
            for name in missing - set(ids):
                raise unknown("case", name, dict.fromkeys(ids))
        for option, names in self.implementations.items():
            if short := [name for name in names if ":" not in name]:
                known = dict.fromkeys(check.implementation for check in all_checks() if check.rule.option == option)
                for name in set(short) - known.keys():
                    raise unknown(f"{option} implementation", name, [*known, "module:name"])

    def executions(self, selection: Selection, defects: Sequence[KnownDefect]) -> Iterator[Execution]:
        cases = self.cases()
        for backend, precision in selection.pairs:
            info = selection.backends[backend]
            row = info.precision_row(precision)
            slow = info.slow_to_lower or row.quantized
            targets = selection.targets_of(backend)
            relevant = [each for each in defects if _on_any(each, targets)]
            # A few cases that are chosen by name stay together, since that is how a failure of several is repeated.
            few = 0 < len(self.only) <= PACK_SIZE
            packer = _Packer(backend, precision, None if few else info.fallback, relevant)
            for address, case in cases:
                # Whoever adds cases of their own wants them run, at any level.
                level = "smoke" if address.module != CATALOGUE else "full" if slow and not case.core else case.level
                if not (case.applies_to(row) and self._wants(case.id, level)):
                    continue
                shares = self.pack and info.packs and case.packable
                pack = packer.place(case.id) if shares else None
                yield from (Execution(address, backend, precision, pack, target) for target in targets)

    def workloads(self) -> list[Address]:
        return [
            Address(case.id, WORKLOADS) for case in cases_in(WORKLOADS).values() if self._wants(case.id, case.level)
        ]

    @property
    def may_hold_checks(self) -> bool:
        return not self.only or any(name.startswith(("passes/", "lowerings/")) for name in self.only)

    def holds(self, check: Check, selection: Selection) -> bool:
        row = check.row
        at_precision = not self.precisions or row.precision in (None, *self.precisions)
        chosen = row.backend in selection.backends and row.target in (None, *(self.targets or [HOST]))
        return chosen and at_precision and self._wants(row.id, row.level)

    def _wants(self, case_id: str, level: Level) -> bool:
        return case_id in self.only if self.only else LEVELS.index(level) <= LEVELS.index(self.level)


class _Packer:
    """Deals cases into packs, keeping those that are known to break one away from the others."""

    def __init__(self, backend: str, precision: str, fallback: str | None, defects: Sequence[KnownDefect]) -> None:
        self.backend, self.precision = backend, precision
        own = [defect for defect in defects if defect.backend == backend]
        errors = [defect for defect in defects if defect.verdict != "wrong-result" and _holds_at(defect, "fp32")]
        of_fallback = [defect for defect in errors if defect.backend == fallback]
        self.is_kept_out = _names_any(
            *(defect for defect in own if _holds_at(defect, precision)),
            # What raises at fp32 is likely to at another precision, and to find it in a pack takes three more packs.
            *(defect for defect in errors if defect.backend == backend),
            *(defect for defect in of_fallback if defect.verdict == "lowering-error"),
        )
        self.is_unrunnable = _names_any(*of_fallback)
        self.dealt: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    def place(self, case_id: str) -> str | None:
        if self.is_kept_out(case_id):
            return None
        # Most cases that the fallback cannot run are declined, which a pack shows without being run.
        kind = "unrunnable" if self.is_unrunnable(case_id) else "pack"
        return f"{_plain(self.backend)}-{self.precision}-{kind}{next(self.dealt[kind]) // PACK_SIZE}"


def _holds_at(defect: KnownDefect, precision: str) -> bool:
    return not defect.precisions or precision in defect.precisions


def _names_any(*defects: KnownDefect) -> Callable[[str], bool]:
    """Most of their cases are plain ids, which a set finds sooner than a pattern."""
    named = {name for defect in defects for name in defect.cases}
    pattern = re.compile("|".join(fnmatch.translate(name) for name in named if re.search(r"[*?[]", name)) or "(?!)")
    return lambda case_id: case_id in named or bool(pattern.match(case_id))


def _on_any(defect: KnownDefect, targets: Sequence[str]) -> bool:
    return not defect.targets or any(fnmatch.filter(targets, pattern) for pattern in defect.targets)


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name)
