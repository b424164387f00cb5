"""Holds XNNPACK partitioners against the reference node by node, and what they claim against eager PyTorch."""

from collections.abc import Iterator, Sequence
from functools import partial

from edge_cts.conformance.checks import Check
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.suites.partitioner.cases import CASES

__all__ = ["checks"]

BUILT_IN = ("reference", "XnnpackPartitioner")


def checks(implementations: Sequence[str]) -> Iterator[Check]:
    for implementation in implementations or BUILT_IN:
        for id, case in CASES.items():
            run = partial(_check, id, implementation)
            yield Check(id, "xnnpack", implementation, run, case.level, case.precision, "host")


def _check(id: str, implementation: str) -> Outcome:
    # The controller lists checks without ExecuTorch, which only their children import.
    from edge_cts.conformance.suites.partitioner.judging import check

    return check(CASES[id], implementation)
