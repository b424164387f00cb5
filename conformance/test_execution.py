"""Every case, on every selected backend, precision and target."""

from edge_cts.conformance.plugin.plan import Execution
from edge_cts.conformance.plugin.session import Conclude, SuiteSession


def test_case(suite: SuiteSession, execution: Execution, conclude: Conclude) -> None:
    conclude(suite.execute(execution))
