"""Holds each pass of the real pipelines to one rule: the graph that it gives computes what the one that it got did."""

import importlib.metadata
from collections.abc import Iterator, Sequence
from functools import partial

from packaging.version import Version

from edge_cts.conformance.case import Level
from edge_cts.conformance.checks import Check
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.suites.pipelines import edge_cases, qnn_cases, qnn_decompositions, xnnpack_cases
from edge_cts.conformance.suites.pipelines.spec import PassCase

__all__ = ["CASES", "checks"]

_MODULES = (edge_cases, xnnpack_cases, qnn_decompositions, qnn_cases)
CASES: dict[str, PassCase] = {each.case.id: each for module in _MODULES for each in module.cases()}
IMPLEMENTATION = "pipeline"
_SMOKE = (
    "passes/edge/ScalarToTensorPass/fires/integer",
    "passes/xnnpack/FuseActivationPass/fires/conv_relu",
    "passes/qnn/DecomposeFloorDivide/fires/integers",
)


def checks(implementations: Sequence[str]) -> Iterator[Check]:
    """The passes are those of the installed ExecuTorch, so there is no implementation to choose."""
    installed = Version(importlib.metadata.version("executorch")).release
    for id, each in CASES.items():
        for precision in each.precisions if Version(each.since).release <= installed else ():
            level: Level = "smoke" if id in _SMOKE else "standard"
            yield Check(id, each.backend(precision), IMPLEMENTATION, partial(_check, id, precision), level, precision)
    for backend in ("xnnpack", "qnn"):
        yield Check(f"passes/{backend}/all_have_cases", backend, IMPLEMENTATION, partial(_check_coverage, backend))


# The controller lists checks without ExecuTorch, which only their children import.
def _check(id: str, precision: str) -> Outcome:
    from edge_cts.conformance.suites.pipelines.judging import check_pass

    return check_pass(CASES[id], precision)


def _check_coverage(backend: str) -> Outcome:
    from edge_cts.conformance.suites.pipelines.judging import check_coverage

    return check_coverage(backend, CASES.values())
