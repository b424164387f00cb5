"""Whom a failure blames: the same case is tried with no delegate, on the backend's fallback."""

import dataclasses
import re

from edge_cts.backends.base import Unavailable
from edge_cts.conformance.errors import own_work
from edge_cts.conformance.harness.agreement import same_values
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.case_runner import CaseRunner
from edge_cts.conformance.harness.packing import Pack
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.records import Blame, Verdict


def blame_for(cases: CaseRunner, address: Address, ours: Attempt, together: Pack) -> Blame:
    if address.given.program:  # How it was made is not known, and it cannot be made again without the delegate.
        return "unknown"
    name = cases.process.info.fallback
    if ours.outcome.blame or name is None or (ours.part and ours.part.delegated == 1):
        return ours.outcome.blame or "backend"
    try:
        process = cases.processes.process(name)
        if not cases.processes.fits(process, cases.target):
            return "unknown"
    except Unavailable:
        return "unknown"
    precision = cases.precision if cases.precision in process.info.precisions else process.info.precisions[0]
    fallback = dataclasses.replace(cases, process=process, precision=precision)
    if together:
        shared = fallback.together(together)
        theirs = shared.trouble or shared.attempts.get(address)
    else:
        theirs = fallback.alone(dataclasses.replace(address, on_fallback=bool(address.model)))
    return blame_after_fallback(ours, theirs, process.info.no_kernel_message) if theirs else "unknown"


def blame_after_fallback(ours: Attempt, fallback: Attempt, no_kernel_message: str | None) -> Blame:
    outcome, theirs = ours.outcome, fallback.outcome
    if theirs.verdict is Verdict.PASS:
        return "backend"
    alike = outcome.failure and theirs.failure and outcome.failure.repeats(theirs.failure)
    if outcome.verdict is Verdict.WRONG_RESULT:
        with own_work("comparing the results with and without the delegate"):
            return "fallback" if alike and same_values(ours, fallback) else "unknown"
    lacks_kernel = no_kernel_message and re.search(no_kernel_message, outcome.detail)
    return "fallback" if alike or (theirs.verdict is Verdict.DECLINED and lacks_kernel) else "unknown"
