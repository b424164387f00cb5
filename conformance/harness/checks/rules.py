"""How a test of a subject is written, and the checks that it stands for.

    @parameterized.expand(ROWS)
    @check("--const-prop", {"reference": "edge_cts.backends.folding:reference"})
    def test_folding_keeps_results(case, fold, context): ...

That is one check for each row and implementation. The body runs in a child of the row's backend.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from edge_cts import conformance
from edge_cts.conformance.case import Level
from edge_cts.conformance.harness.checks.context import Context
from edge_cts.reports.records import Kind

Body = Callable[[Any, Any, Context], None]
# By the name that records give it. A module:name is loaded in the child, and anything else is passed as it is.
Implementations = Mapping[str, Any]
Chosen = Mapping[str, Sequence[str]]  # by option, the implementations that a run names
_MARK = "edge_cts_rule"


@dataclass(frozen=True)
class Row:
    id: str  # starts with passes/ or lowerings/; letters, digits and _ / . - only
    backend: str  # selects the check, and gives it its adapter
    case: Any = field(default=None, repr=False)
    level: Level = "standard"
    precision: str | None = None  # of the record; without one, the check is lowered at the adapter's first
    target: str | None = None
    emulated: bool = False
    implementations: Implementations = field(default_factory=dict, repr=False)  # after those of the test

    @property
    def kind(self) -> Kind:
        return "lowering" if self.id.startswith("lowerings/") else "pass"


@dataclass(frozen=True)
class Rule:
    """A test's body with one of its rows."""

    body: Body
    row: Row
    option: str | None
    implementations: Implementations
    takes_yours: bool


@dataclass(frozen=True)
class Check:
    module: str
    function: str  # the name that `parameterized` gave the test of this row
    rule: Rule
    implementation: str  # "reference", a short name for a real one, or a user's module:name
    named: bool = False  # by the rule's option

    @property
    def row(self) -> Row:
        return self.rule.row

    @property
    def label(self) -> str:
        return "-".join(filter(None, (self.row.backend, self.row.precision, self.implementation, self.row.id)))


def check(
    option: str | None = None, implementations: Implementations | None = None, takes_yours: bool = True
) -> Callable[[Body], Callable[[Row], Rule]]:
    """A run that gives `option` checks only what that names: some of `implementations`, or a user's module:name."""

    def decorate(body: Body) -> Callable[[Row], Rule]:
        def with_row(row: Row) -> Rule:
            return Rule(body, row, option, {**(implementations or {}), **row.implementations}, takes_yours)

        with_row.__name__ = body.__name__
        setattr(with_row, _MARK, True)
        return with_row

    return decorate


def is_rule(function: object) -> bool:
    return getattr(function, _MARK, False) is True


def checks_of(module: str, function: str, chosen: Chosen) -> Iterator[Check]:
    rule = rule_at(module, function)
    named = chosen.get(rule.option or "", ())
    for name in named or rule.implementations:
        if name in rule.implementations or (rule.takes_yours and ":" in name):
            yield Check(module, function, rule, name, bool(named))


def checks_in(module: str, chosen: Chosen | None = None) -> Iterator[Check]:
    for name, function in vars(importlib.import_module(module)).items():
        if is_rule(function):
            yield from checks_of(module, name, chosen or {})


def all_checks(chosen: Chosen | None = None) -> Iterator[Check]:
    for module in pkgutil.iter_modules(conformance.__path__):
        if module.name.startswith("test_"):
            yield from checks_in(f"{conformance.__name__}.{module.name}", chosen)


@functools.cache
def rule_at(module: str, function: str) -> Rule:
    rule: Rule = getattr(importlib.import_module(module), function)()
    return rule
