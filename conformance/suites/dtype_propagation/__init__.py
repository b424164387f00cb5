"""The rows of test_dtype_propagation.py. Each case is a function from the run's seed to Trials."""

from functools import partial

from edge_cts.conformance.case import Level
from edge_cts.conformance.harness.checks.rules import Row
from edge_cts.conformance.suites.dtype_propagation.generate import random_trials
from edge_cts.conformance.suites.dtype_propagation.operators import PROGRAMS, operator_trials

_PREFIX = "passes/dtype_propagation"
_NUMBERS: dict[Level, range] = {"smoke": range(1), "standard": range(1, 60), "full": range(60, 400)}
_SMOKE = frozenset({"topk", "quantize_per_tensor"})

ROWS = [
    Row(f"{_PREFIX}/operators/{op}", "glow", partial(operator_trials, op), "smoke" if op in _SMOKE else "standard")
    for op in PROGRAMS
] + [
    Row(f"{_PREFIX}/random/{number}", "glow", partial(random_trials, number), level)
    for level, numbers in _NUMBERS.items()
    for number in numbers
]
