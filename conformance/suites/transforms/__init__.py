"""Holds XNNPACK's and QNN's graph transformations, their references, or a vendor's, to the same cases."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from edge_cts.conformance.checks import Check
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.suites.transforms.cases import CASES
from edge_cts.conformance.suites.transforms.table import TRANSFORMATIONS

__all__ = ["REFERENCES", "checks"]

# The class of each real pass, and the dotted name of its reference.
REFERENCES: Mapping[str, str] = {
    each.real: f"edge_cts.reference.transforms.{each.reference}" for each in TRANSFORMATIONS.values()
}

_SMOKE = ("passes/transforms/batch_norm_folding/conv", "passes/transforms/decompose_roll/flat")


def checks(implementations: Sequence[str]) -> Iterator[Check]:
    for id, case in CASES.items():
        for implementation in implementations or ("reference", case.transformation.real):
            run = partial(_check, id, implementation)
            yield Check(id, case.transformation.backend, implementation, run, "smoke" if id in _SMOKE else "standard")


def _check(id: str, implementation: str) -> Outcome:
    # The controller lists checks without ExecuTorch, which only their children import.
    from edge_cts.conformance.suites.transforms.judging import check

    return check(CASES[id], implementation)
