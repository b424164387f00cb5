"""Checks of passes and lowerings. Each suite holds the reference and the real implementations to the same cases."""

import importlib
from collections.abc import Iterable, Sequence

from edge_cts.conformance.checks import Check

# The option that puts a vendor's implementation in the real one's place, and the suite's module.
SUITES = {
    "--const-prop": "const_prop",
    "--partitioner": "partitioner",
    "--index-put": "index_put",
    "--glow-fuser": "glow_fuser",
    "--dtype-propagation": "dtype_propagation",
    "--transforms": "transforms",
    "--lowering": "lowerings",
}
# These watch what an adapter really runs, so there is nothing to put in its place.
_WITHOUT_OPTION = ("pipelines",)


def checks_of(option: str, implementations: Sequence[str]) -> Iterable[Check]:
    return _checks(SUITES[option], implementations)


def checks_without_option() -> Iterable[Check]:
    return [check for module in _WITHOUT_OPTION for check in _checks(module, ())]


def _checks(module: str, implementations: Sequence[str]) -> Iterable[Check]:
    checks: Iterable[Check] = importlib.import_module(f"{__name__}.{module}").checks(implementations)
    return checks
