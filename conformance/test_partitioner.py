"""XNNPACK's partitioner: it claims what the reference claims, and what it claims is computed as eager PyTorch does.

Taking more than the reference is a failure only if the program then goes wrong, or if the options forbid it.
Taking less is a lost opportunity, and declined. A partitioner is anything that is called as XnnpackPartitioner is.
"""

import contextlib
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from parameterized import parameterized
from torch.fx import Node

from edge_cts.backends.inspection.partitioner_inspector import Claims
from edge_cts.conformance.errors import first_line, root_cause
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.harness.checks.rules import check
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.partitioner.cases import ROWS
from edge_cts.conformance.suites.partitioner.rows import PartitionCase
from edge_cts.reference.programs.queries import is_getitem, operators
from edge_cts.reference.xnnpack_partitioner import NOT_ENABLED, Partitioning, partition
from edge_cts.reports.records import Verdict

PARTITIONERS = {
    "reference": "edge_cts.backends.xnnpack_reference_partitioner:ReferencePartitioner",
    "XnnpackPartitioner": "executorch.backends.xnnpack.partition.xnnpack_partitioner:XnnpackPartitioner",
}


@parameterized.expand(ROWS)
@check("--partitioner", PARTITIONERS)
def test_claims_are_the_references_and_run_rightly(case: PartitionCase, factory: Any, context: Context) -> None:
    over_claim, lost = "", None

    @stages.judging()
    def on_partitioning(claims: Claims) -> None:
        nonlocal over_claim, lost
        context.ops = operators(claims.program.graph_module)
        reference = partition(claims.program, **case.options)
        context.fail_if(_option_ignored(case, claims, reference))
        _require_a_sound_case(case, claims, reference)
        over_claim, lost = _over_claim(case, claims, reference), _lost_opportunity(case, claims, reference)
        if not over_claim:
            context.decline_if(lost)
            # A refused operator would run on a portable kernel, whose faults are not the partitioner's.
            if case.refusal:
                context.conclude(Verdict.PASS, "")

    with _lowering_with(_built(factory, case, context), case, context, on_partitioning):
        try:
            ran = context.run(case.case)
        except Exception as error:
            if not over_claim:
                raise
            raise RuntimeError(f"over-claim: {over_claim}: {first_line(root_cause(error))}") from error
    if ran.verdict.failed and over_claim:
        context.end_with(replace(ran, detail=f"over-claim: {over_claim}: {ran.detail}"))
    if ran.verdict.failed or ran.verdict is Verdict.INVALID:
        context.end_with(ran)
    context.ops, context.delegated, context.metrics = ran.ops, ran.delegated, ran.metrics
    context.invalid_if(lost is None and "the partitioner was never called")
    context.decline_if(lost)
    context.conclude(Verdict.PASS, over_claim and f"{over_claim}, and computed it rightly here")


def _option_ignored(case: PartitionCase, claims: Claims, reference: Partitioning) -> str:
    if unasked := [n for n in claims.taken_despite(reference.refusals) if reference.refusals[n.name] == NOT_ENABLED]:
        return f"took {_listed(unasked)}, though {NOT_ENABLED}"
    groups = {name: group for group in reference.partitions for name in group}
    if case.options.get("per_op") and any(len({groups[n] for n in p if n in groups}) > 1 for p in claims.partitions):
        return "merged several operators into one partition in per-op mode"
    return ""


def _require_a_sound_case(case: PartitionCase, claims: Claims, reference: Partitioning) -> None:
    """The reference must do what the case says, or the case is not about what it claims to be."""
    reasons = {reference.refusals.get(node.name) for node in claims.calls if str(node.target) == case.subject}
    if not reasons:
        refusals = partition(claims.undecomposed, **case.options).refusals
        origins = filter(None, map(claims.origin_of, claims.calls))
        reasons = {refusals.get(name) for op, name in origins if op == case.subject}
    elif case.partitions not in (None, made := len(reference.partitions)):
        raise ValueError(f"the case expects {case.partitions} partitions; the reference makes {made}")
    if reasons != {case.refusal} or not reference.claims:
        expects = f"for {case.subject} the case expects the refusal {case.refusal!r}"
        raise ValueError(f"{expects}; the reference gives {reasons}")


def _over_claim(case: PartitionCase, claims: Claims, reference: Partitioning) -> str:
    if not (nodes := claims.taken_despite(reference.refusals)):
        return ""
    node = min(nodes, key=lambda node: str(node.target) != case.subject)
    return f"took {node.target}, which the reference refuses ({reference.refusals[node.name]})"


def _lost_opportunity(case: PartitionCase, claims: Claims, reference: Partitioning) -> str:
    if not case.refusal and all(str(node.target) != case.subject for node in claims.calls):
        return f"lost opportunity: {case.subject} was decomposed, where the reference keeps it whole"
    # Weights count: one that is left outside is packed anew on every call.
    if left := [n for n in claims.program.graph.nodes if n.name in reference.claims and n.name not in claims.taken]:
        return f"lost opportunity: left out {_listed(left)}"
    made, needed = len(claims.partitions), len(reference.partitions)
    if made > needed and not claims.taken_despite(reference.refusals):
        return f"lost opportunity: made {made} partitions, where {needed} would do"
    return ""


def _listed(nodes: Iterable[Node]) -> str:
    return ", ".join(dict.fromkeys(str(node.target) for node in nodes if not is_getitem(node)))


def _built(factory: Any, case: PartitionCase, context: Context) -> Any:
    """Only the options that the case sets are passed."""
    from executorch.exir.backend.partitioner import Partitioner

    from edge_cts.backends.xnnpack_partitioning import real_arguments

    arguments = real_arguments(**case.options)
    with context.under_test():
        try:
            inspect.signature(factory).bind(**arguments)
        except TypeError:
            context.decline_if(arguments and "the partitioner does not take this case's options")
        if not isinstance(partitioner := factory(**arguments), Partitioner):
            gave = type(partitioner).__name__
            raise TypeError(f"{context.implementation} must give an ExecuTorch Partitioner, and gave {gave}")
    return partitioner


@contextlib.contextmanager
def _lowering_with(partitioner: Any, case: PartitionCase, context: Context, listener: Any) -> Iterator[None]:
    """Meanwhile the run's adapter quantizes as the case says, and has `partitioner` in the place of its own."""
    from edge_cts.conformance.suites.partitioner.quantizer import SchemeQuantizer, affine_linear

    backend: Any = context.backend
    own_export, scheme = backend.export, case.scheme

    def export(module: Any, inputs: tuple[Any, ...], *rest: Any) -> Any:
        stages.enter(Stage.APPROACH)  # Quantizing is not the partitioner's work.
        exported = affine_linear(module, inputs) if scheme and scheme.by_torchao else own_export(module, inputs, *rest)
        stages.enter(Stage.LOWER)
        return exported

    quantizer = (lambda _: SchemeQuantizer(scheme)) if scheme else backend.quantizer
    with (
        patch.multiple(backend, export=export, quantizer=quantizer, partitioners=lambda _: [partitioner]),
        backend.inspector().partitioner.watching(backend, context.precision, listener),
    ):
        yield
