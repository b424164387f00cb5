"""Runs a check in a child of its backend, and makes its record."""

import pkgutil
from functools import partial

from edge_cts.backends.base import Backend
from edge_cts.conformance.harness import stages, verdicts
from edge_cts.conformance.harness.adapters import BackendSpec, adapter
from edge_cts.conformance.harness.attempts import record_of
from edge_cts.conformance.harness.checks.context import Concluded, Context
from edge_cts.conformance.harness.checks.rules import Check, Rule, rule_at
from edge_cts.conformance.harness.declared_limits import limits_named_by
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reports.records import Record, Verdict


def run_check(runner: Runner, check: Check) -> Record:
    row, settings = check.row, runner.settings
    process = runner.process(row.backend)
    process.preload(check.module)
    job = partial(_in_child, check.module, check.function, check.implementation, process.spec, settings.seed)
    reply = process.call(job, row.precision or process.info.precisions[0])
    outcome = reply.value if reply.ok else verdicts.outcome_of_trouble(reply, process.limits)
    choice = (str(check.rule.option), check.implementation) if check.named else ()
    record = record_of(
        outcome,
        id=row.id,
        kind=row.kind,
        backend=row.backend,
        precision=row.precision,
        target=row.target,
        implementation=check.implementation,
        backend_options=process.info.options,
        emulated=row.emulated,
        command=settings.command(Address(row.id), row.backend, process.info.options, *choice),
        beyond_limits=limits_named_by(outcome),
        lifted_limits=process.info.lifted_limits,
    )
    runner.keep(record, reply.log)
    return record


def check_here(rule: Rule, implementation: str, backend: Backend, seed: int = 0) -> Outcome:
    """In this process. What the body raises is passed on, in the stage where it was raised."""
    context = Context(backend, rule.row.precision or backend.precisions[0], seed, implementation)
    loaded = rule.implementations.get(implementation, implementation)
    if isinstance(loaded, str):
        with context.under_test():
            loaded = pkgutil.resolve_name(loaded)
    stages.enter(Stage.PREPARE)
    try:
        rule.body(rule.row.case, loaded, context)
    except Concluded as ending:
        return ending.outcome
    return context.outcome(Verdict.PASS)


def _in_child(module: str, function: str, implementation: str, spec: BackendSpec, seed: int) -> Outcome:
    return check_here(rule_at(module, function), implementation, adapter(spec), seed)
