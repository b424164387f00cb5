"""The rows of test_glow_fuser.py. Each case is a function that gives a FuserProgram."""

from functools import partial

from edge_cts.conformance.case import Level
from edge_cts.conformance.harness.checks.rules import Row
from edge_cts.conformance.suites.glow_fuser.generate import random_program
from edge_cts.conformance.suites.glow_fuser.programs import recorded_program, recordings

_NUMBERS: dict[Level, range] = {"smoke": range(10), "standard": range(10, 200), "full": range(200, 1000)}
_SMOKE = frozenset(
    {"chain_split", "diamond_hazard", "size_used_outside", "inplace_through_view", "write_dropped_after_grouping"}
    | {"min_size_3", "max_merge_4", "start_index", "blocklist", "last_offset_forced", "exception_removed", "cat_fused"}
)

ROWS = [
    Row(f"passes/glow_fuser/recorded/{n}", "glow", partial(recorded_program, n), "smoke" if n in _SMOKE else "standard")
    for n in recordings()
] + [
    Row(f"passes/glow_fuser/random/{number}", "glow", partial(random_program, number), level)
    for level, numbers in _NUMBERS.items()
    for number in numbers
]
