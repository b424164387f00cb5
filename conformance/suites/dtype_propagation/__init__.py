"""Conformance of dtype propagations: `propagate(graph)`, chosen with --dtype-propagation."""

from collections.abc import Iterable, Sequence
from functools import partial

from edge_cts.conformance.case import Level
from edge_cts.conformance.checks import Check
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.suites.dtype_propagation.generate import random_trial
from edge_cts.conformance.suites.dtype_propagation.judge import REFERENCE, judge
from edge_cts.conformance.suites.dtype_propagation.operators import PROGRAMS, operator_trials

__all__ = ["checks"]

_BUILT_IN = {"reference": REFERENCE, "torch": "edge_cts.reference.torchscript.api:torch_propagate_dtypes"}
_SEEDS: dict[Level, range] = {"smoke": range(1), "standard": range(1, 60), "full": range(60, 400)}
_SMOKE_OPERATORS = frozenset({"topk", "quantize_per_tensor"})


def checks(implementations: Sequence[str]) -> Iterable[Check]:
    for label, function in ({name: name for name in implementations} or _BUILT_IN).items():
        for name in PROGRAMS:
            level: Level = "smoke" if name in _SMOKE_OPERATORS else "standard"
            run = partial(_operator, name, function)
            yield Check(f"passes/dtype_propagation/operators/{name}", "glow", label, run, level)
        for level, seeds in _SEEDS.items():
            for seed in seeds:
                run = partial(_random, seed, function)
                yield Check(f"passes/dtype_propagation/random/{seed}", "glow", label, run, level)


def _operator(name: str, function: str) -> Outcome:
    return judge(operator_trials(name), function)


def _random(seed: int, function: str) -> Outcome:
    return judge([random_trial(seed)], function)
