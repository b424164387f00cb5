"""Most of a small case's lowering is fixed cost, so cases share a program.

A failure there that no case shows alone is reported too, with the smallest set of cases that shows it.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from edge_cts.conformance.errors import SuiteError
from edge_cts.conformance.harness.agreement import right_by_bounds_of
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.records import Verdict

PACK_SIZE = 24
_SMALLEST_SPLIT = 3  # fewer are cheaper alone than through a pack that may fail again
_MOST_PROGRAMS = 80  # for one pack; past that, a set that fails together is not shrunk further

Pack = tuple[Address, ...]


@dataclass(frozen=True)
class Shared:
    """What one program for several cases gave."""

    attempts: dict[Address, Attempt] = field(default_factory=dict)  # of the cases that it gave a verdict on
    trouble: Attempt | None = None  # the backend raised or died, on the program as a whole
    unfit: Collection[Address] = ()  # cases that it is no use to try in a smaller pack

    @property
    def wrong(self) -> dict[Address, Attempt]:
        return {address: attempt for address, attempt in self.attempts.items() if attempt.outcome.verdict.failed}

    @property
    def failed(self) -> bool:
        return bool(self.trouble or self.wrong)


@dataclass(frozen=True)
class Settled:
    attempt: Attempt
    together: Pack = ()  # for a failure that no case shows alone, the cases that show it


def settle_together(
    pack: Pack,
    together: Callable[[Pack], Shared],
    alone: Callable[[Address], Attempt],
    packs_soundly: Callable[[Pack], bool],
) -> dict[Address, Settled]:
    """A case on which the suite itself fails is left out. `packs_soundly` tries a pack with no backend."""
    if len(pack) < 2:
        return {}
    settling = _Settling(together, alone, functools.cache(packs_soundly))
    settling.settle(pack)
    settling.explain_failures()
    return settling.settled


@dataclass
class _Settling:
    _together: Callable[[Pack], Shared]
    _alone: Callable[[Address], Attempt]
    _packs_soundly: Callable[[Pack], bool]
    _programs: dict[Pack, Shared] = field(default_factory=dict)
    _run_alone: dict[Address, Attempt | None] = field(default_factory=dict)
    settled: dict[Address, Settled] = field(default_factory=dict)

    def settle(self, pack: Pack) -> None:
        """Each case gets a verdict of its own, from a program that runs through or else alone."""
        shared = self._program(pack)
        for address, attempt in shared.attempts.items():
            if not attempt.outcome.verdict.failed:
                self.settled[address] = Settled(attempt)
        rest = tuple(address for address in pack if address not in shared.attempts and address not in shared.unfit)
        third = -(-len(rest) // 3)
        # Without the cases that are out of the way, the rest may do. If none is, look for the culprit.
        for group in [rest] if len(rest) < len(pack) else [rest[at : at + third] for at in range(0, len(rest), third)]:
            if len(group) >= _SMALLEST_SPLIT:
                self.settle(group)
        for address in pack:
            if address not in self.settled:
                self._by_itself(address)

    def explain_failures(self) -> None:
        """The cases that pass must also pass together, without those that fail or are declined."""
        failed = [pack for pack, shared in self._programs.items() if shared.failed]
        for pack in failed:
            # A later program is a part of the first, and is tried again only if no case accounts for its failure.
            if pack == failed[0] or self._passing(pack) == pack:
                self._explain(pack)

    def _explain(self, pack: Pack) -> None:
        while len(suspects := self._passing(pack)) > 1 and not self._cleared(suspects) and self._failures(suspects):
            smallest = self._shrunk(suspects)
            # Some have passed only in a pack so far.
            for address in smallest:
                self._by_itself(address)
            if self._passing(smallest) != smallest:
                continue
            if not self._packs_soundly(smallest):
                pack = tuple(address for address in pack if address not in smallest)
                continue
            for address, attempt in self._failures(smallest).items():
                alone = self.settled[address].attempt.outcome
                outcome = dataclasses.replace(attempt.outcome, ops=alone.ops, delegated=alone.delegated)
                self.settled[address] = Settled(dataclasses.replace(attempt, outcome=outcome), smallest)

    def _cleared(self, suspects: Pack) -> bool:
        """A program that was wrong on other cases was right on all of these."""
        return any(
            all(address in shared.attempts and address not in shared.wrong for address in suspects)
            for shared in self._programs.values()
            if shared.wrong
        )

    def _failures(self, pack: Pack) -> dict[Address, Attempt]:
        shared = self._program(pack)
        if shared.trouble:
            return dict.fromkeys(pack, shared.trouble)
        # The bounds of a part may differ from those of the case, which is no fault of the backend's.
        return {
            address: attempt
            for address, attempt in shared.wrong.items()
            if not ((alone := self._by_itself(address)) and right_by_bounds_of(alone, attempt))
        }

    def _shrunk(self, pack: Pack) -> Pack:
        """Drops ever shorter runs of cases, until it fails no more without any one of them."""
        length = len(pack) // 2
        while length and len(self._programs) < _MOST_PROGRAMS:
            candidates = (pack[:at] + pack[at + length :] for at in range(0, len(pack), length))
            if smaller := next((each for each in candidates if len(each) > 1 and self._failures(each)), None):
                pack, length = smaller, min(length, len(smaller) // 2)
            else:
                length //= 2
        return pack

    def _passing(self, pack: Pack) -> Pack:
        verdicts = {address: settled.attempt.outcome.verdict for address, settled in self.settled.items()}
        return tuple(address for address in pack if verdicts.get(address) is Verdict.PASS)

    def _program(self, pack: Pack) -> Shared:
        if pack not in self._programs:
            self._programs[pack] = self._together(pack)
        return self._programs[pack]

    def _by_itself(self, address: Address) -> Attempt | None:
        """What a case gives alone replaces what it gave in a pack."""
        if address not in self._run_alone:
            self._run_alone[address] = None
            self.settled.pop(address, None)
            with contextlib.suppress(SuiteError):  # It is raised again, for this case only, when the caller runs it.
                self._run_alone[address] = attempt = self._alone(address)
                self.settled[address] = Settled(attempt)
        return self._run_alone[address]
