"""Confirms a culprit that only a check of that part alone shows. No kernel runs: graphs are interpreted."""

from functools import partial

from edge_cts.conformance.diagnosis.substitutions import ReferenceBuilder, ReferencePass
from edge_cts.conformance.harness import verdicts
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.checks.rules import Check, rule_at
from edge_cts.conformance.harness.checks.running import check_here, run_check
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.sources import Variation
from edge_cts.conformance.harness.stages import Stage, enter
from edge_cts.reports.confirmations import Confirmation
from edge_cts.reports.records import Verdict


def confirm_by_check(runner: Runner, check: Check, substitution: ReferencePass | ReferenceBuilder) -> Confirmation:
    """The check is of the real flow. It must fail as it is, and pass with the reference in that part's place."""
    if not (real := run_check(runner, check)).verdict.failed:
        return Confirmation(confirmed=False, detail=f"The check gives {real.verdict} as it is.", rests_on="check")
    process = runner.process(check.row.backend)
    precision = check.row.precision or process.info.precisions[0]
    where = check.module, check.function, check.implementation
    reply = process.call(partial(_in_child, *where, substitution, process.spec, precision, runner.settings.seed))
    outcome = reply.value if reply.ok else verdicts.outcome_of_trouble(reply, process.limits)
    passed = outcome.verdict is Verdict.PASS
    ending = "passes. No kernel is run." if passed else f"gives {outcome.verdict}: {outcome.headline}"
    detail = f"With the reference in the place of {substitution.name}, the check of that part alone {ending}"
    return Confirmation(confirmed=passed, detail=detail, rests_on="check")


def _in_child(
    module: str, function: str, implementation: str, variation: Variation, spec: BackendSpec, precision: str, seed: int
) -> Outcome:
    enter(Stage.APPROACH)
    with variation(adapter(spec), precision):
        return check_here(rule_at(module, function), implementation, adapter(spec), seed)
