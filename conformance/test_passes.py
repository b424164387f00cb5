"""Passes and lowerings: the reference and the real implementations, on the same cases."""

from edge_cts.conformance.plugin.plan import SelectedCheck
from edge_cts.conformance.plugin.session import Conclude, SuiteSession


def test_check(suite: SuiteSession, selected_check: SelectedCheck, conclude: Conclude) -> None:
    conclude(suite.check(selected_check))
