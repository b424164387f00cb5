import gc
import importlib

import pytest

from edge_cts.backends.import_speedups import apply_import_speedups
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.harness.garbage import importing


@pytest.fixture(scope="session", autouse=True)
def speedups():
    """What is lowered in this process gets the patches that a fork server has, XNNPACK's included."""
    with importing():
        apply_import_speedups()
        importlib.import_module("edge_cts.backends.xnnpack")
        apply_speedups()
    gc.set_threshold(50_000)  # Tracing makes millions of short-lived objects.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a module's fixture stay on one worker, or each worker would build it."""
    for item in items:
        fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        shares = any(each[-1].scope == "module" for each in fixtures.values())
        if shares and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
