"""Conformance of Glow-style fusers: `fuser(graph, supported, settings)`, chosen with --glow-fuser."""

from collections.abc import Iterable, Sequence
from functools import partial

from edge_cts.conformance.case import Level
from edge_cts.conformance.checks import Check
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.suites.glow_fuser.generate import random_program
from edge_cts.conformance.suites.glow_fuser.judge import judge
from edge_cts.conformance.suites.glow_fuser.programs import FuserProgram, recordings

__all__ = ["checks"]

_REFERENCE = "edge_cts.reference.glow:fuse"
_SEEDS: dict[Level, range] = {"smoke": range(10), "standard": range(10, 200), "full": range(200, 1000)}
_SMOKE_RECORDINGS = frozenset(
    {"chain_split", "diamond_hazard", "size_used_outside", "inplace_through_view", "write_dropped_after_grouping"}
    | {"min_size_3", "max_merge_4", "start_index", "blocklist", "last_offset_forced", "exception_removed", "cat_fused"}
)


def checks(implementations: Sequence[str]) -> Iterable[Check]:
    for label, fuser in {name: name for name in implementations}.items() or [("reference", _REFERENCE)]:
        for name in recordings():
            level: Level = "smoke" if name in _SMOKE_RECORDINGS else "standard"
            yield Check(f"passes/glow_fuser/recorded/{name}", "glow", label, partial(_recorded, name, fuser), level)
        for level, seeds in _SEEDS.items():
            for seed in seeds:
                yield Check(f"passes/glow_fuser/random/{seed}", "glow", label, partial(_random, seed, fuser), level)


def _recorded(name: str, fuser: str) -> Outcome:
    return judge(FuserProgram.from_record(recordings()[name]), fuser)


def _random(seed: int, fuser: str) -> Outcome:
    return judge(random_program(seed), fuser)
