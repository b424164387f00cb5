"""Makes a pytest item of each check that a test of a subject stands for."""

from collections.abc import Iterable
from typing import Any

import pytest

from edge_cts.conformance.harness.checks.rules import Check

CHECK = pytest.StashKey[Check]()


def items_of(collector: pytest.Collector, checks: Iterable[Check]) -> list[pytest.Item]:
    items: list[pytest.Item] = []
    for check in checks:
        name = f"{check.rule.body.__name__}[{check.label}]"
        items.append(pytest.Function.from_parent(collector, name=name, callobj=_test_of(check)))
        items[-1].stash[CHECK] = check
    return items


def _test_of(check: Check) -> Any:
    def test(suite: Any, conclude: Any) -> None:
        conclude(suite.check(check))

    # pytest then names the rule, and not this function, as the place of a failure or a skip.
    test.place_as = check.rule.body  # type: ignore[attr-defined]
    return test
