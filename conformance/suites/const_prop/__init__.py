"""Holds implementations of constant propagation against eager PyTorch and against what each case says must fold."""

from collections.abc import Iterator, Sequence
from functools import partial

from edge_cts.backends.folding import BUILT_IN, apply_pass
from edge_cts.conformance.checks import Check
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.suites.const_prop.cases import CASES, DELEGATED_CASES

__all__ = ["apply_pass", "checks"]

_SMOKE = ("float/random/rand.lifted",)


def checks(implementations: Sequence[str]) -> Iterator[Check]:
    for implementation in implementations or BUILT_IN:
        for name in CASES:
            for form in ("lifted", "attributes"):
                yield Check(
                    f"passes/const_prop/{name}.{form}",
                    "portable",
                    implementation,
                    partial(_check_graph, name, implementation, form == "attributes"),
                    level="smoke" if f"{name}.{form}" in _SMOKE else "standard",
                )
        for name in DELEGATED_CASES:
            run = partial(_check_delegated, name, implementation)
            yield Check(f"passes/const_prop/{name}", "xnnpack", implementation, run, precision="fp32", target="host")


# The controller lists checks without ExecuTorch, which only their children import.
def _check_graph(name: str, implementation: str, as_attributes: bool) -> Outcome:
    from edge_cts.conformance.suites.const_prop.judging import check_graph

    return check_graph(CASES[name], implementation, as_attributes)


def _check_delegated(name: str, implementation: str) -> Outcome:
    from edge_cts.conformance.suites.const_prop.judging import check_delegated

    return check_delegated(DELEGATED_CASES[name], implementation)
