"""Runs the checks of a subject in this process, as the harness would in a child."""

from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.checks.rules import checks_in
from edge_cts.conformance.harness.checks.running import check_here
from edge_cts.conformance.harness.isolation import Limits, attempt
from edge_cts.conformance.harness.verdicts import outcome_of_trouble


def checks(subject, option=None, *names):
    """Of conformance/test_<subject>.py: the built-in implementations, or those that `option` names."""
    return list(checks_in(f"edge_cts.conformance.test_{subject}", {option: names}))


def outcome(check, backend=None, seed=0):
    backend = backend or adapter_named(check.row.backend)
    reply = attempt(lambda: check_here(check.rule, check.implementation, backend, seed))
    return reply.value if reply.ok else outcome_of_trouble(reply, Limits())
