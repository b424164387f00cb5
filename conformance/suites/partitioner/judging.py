"""Gives the verdict on one partitioner and one case, in the course of a single lowering."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.nn import Module

from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.errors import first_line
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.pipeline import run_here
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.partitioner.implementations import load_partitioner
from edge_cts.conformance.suites.partitioner.observer import Comparison, Observer, StopLowering, origin_of
from edge_cts.conformance.suites.partitioner.quantizer import SchemeQuantizer, affine_linear
from edge_cts.conformance.suites.partitioner.spec import PartitionCase, Scheme
from edge_cts.reference.programs.queries import operators
from edge_cts.reference.xnnpack_partitioner import NOT_ENABLED
from edge_cts.reference.xnnpack_partitioner.site import is_getitem
from edge_cts.reports.records import Verdict


def check(case: PartitionCase, implementation: str) -> Outcome:
    stages.enter(Stage.LOWER)
    partitioner = load_partitioner(implementation, case.options)
    if partitioner is None:
        return Outcome(Verdict.DECLINED, "the partitioner does not take this case's options")
    trial = _Trial(case, partitioner)
    try:
        ran = run_here(case.as_case(), trial, case.precision)
    except StopLowering:
        return trial.on_paper
    except Exception as error:
        if not trial.over_claim:
            raise
        cause = error.__cause__ if type(error) is Exception and isinstance(error.__cause__, Exception) else error
        raise RuntimeError(f"over-claim: {trial.over_claim}: {first_line(cause)}") from error
    if ran.verdict.failed and trial.over_claim:
        return replace(ran, detail=f"over-claim: {trial.over_claim}: {ran.detail}")
    if ran.verdict.failed or ran.verdict is Verdict.INVALID:
        return ran
    note = trial.over_claim and f"{trial.over_claim}, and computed it rightly here"
    return replace(ran, verdict=trial.on_paper.verdict, detail=trial.on_paper.detail or note)


class _Trial(XnnpackBackend):
    """The XNNPACK adapter, with the partitioner under test in the real one's place."""

    def __init__(self, case: PartitionCase, partitioner: Any) -> None:
        super().__init__()
        self._case, self._partitioner = case, partitioner
        self.on_paper = Outcome(Verdict.INVALID, "the partitioner was never called")
        self.over_claim = ""

    def partitioners(self, precision: str) -> Sequence[Any]:
        return [Observer(self._partitioner, self._case.options, self._compare)]

    def quantizer(self, precision: str) -> Any:
        scheme = self._case.scheme
        return SchemeQuantizer(scheme) if isinstance(scheme, Scheme) else super().quantizer(precision)

    def export(
        self, module: Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str
    ) -> tuple[ExportedProgram, GraphModule | None]:
        stages.enter(Stage.APPROACH)  # Quantizing is not the partitioner's work.
        if self._case.scheme == "torchao":
            program = affine_linear(next(module.parameters()), inputs)
            exported: tuple[ExportedProgram, GraphModule | None] = program, program.module(check_guards=False)
        else:
            exported = super().export(module, inputs, dynamic_shapes, precision)
        stages.enter(Stage.LOWER)
        return exported

    def _compare(self, seen: Comparison) -> None:
        stages.enter(Stage.JUDGE)
        self.on_paper = replace(Outcome(*_on_paper(self._case, seen)), ops=operators(seen.program.graph_module))
        if seen.over_claimed:
            node = min(seen.over_claimed, key=lambda node: str(node.target) != self._case.subject)
            self.over_claim = f"took {node.target}, which the reference refuses ({seen.reference.refusals[node.name]})"
        # A refused operator would run on a portable kernel, whose faults are not the partitioner's.
        subject_taken = self._case.refusal is None and self.on_paper.verdict is Verdict.PASS
        if self.on_paper.verdict.failed or not (subject_taken or self.over_claim):
            raise StopLowering
        stages.enter(Stage.LOWER)


def _on_paper(case: PartitionCase, seen: Comparison) -> tuple[Verdict, str]:
    """The verdict, unless running the program says otherwise."""
    reference = seen.reference
    if unasked := [node for node in seen.over_claimed if reference.refusals[node.name] == NOT_ENABLED]:
        return Verdict.WRONG_RESULT, f"took {_listed(unasked)}, though {NOT_ENABLED}"
    groups = {name: group for group in reference.partitions for name in group}
    if case.options.per_op and any(len({groups[n] for n in part if n in groups}) > 1 for part in seen.partitions):
        return Verdict.WRONG_RESULT, "merged several operators into one partition in per-op mode"

    subjects = [node for node in seen.calls if str(node.target) == case.subject]
    origins = [origin for node in seen.calls if (origin := origin_of(node)) and origin.op == case.subject]
    reasons = {reference.refusals.get(node.name) for node in subjects} or {origin.refusal for origin in origins}
    if reasons != {case.refusal} or not reference.claims:
        raise ValueError(
            f"for {case.subject} the case expects the refusal {case.refusal!r}; the reference gives {reasons}"
        )
    if not subjects and case.refusal is None:
        return Verdict.DECLINED, f"lost opportunity: {case.subject} was decomposed, where the reference keeps it whole"
    if case.partitions not in (None, len(reference.partitions)):
        raise ValueError(
            f"the case expects {case.partitions} partitions; the reference makes {len(reference.partitions)}"
        )

    if seen.under_claimed:
        return Verdict.DECLINED, f"lost opportunity: left out {_listed(seen.under_claimed)}"
    if not seen.over_claimed and len(seen.partitions) > len(reference.partitions):
        made, needed = len(seen.partitions), len(reference.partitions)
        return Verdict.DECLINED, f"lost opportunity: made {made} partitions, where {needed} would do"
    return Verdict.PASS, ""


def _listed(nodes: Iterable[Node]) -> str:
    return ", ".join(dict.fromkeys(str(node.target) for node in nodes if not is_getitem(node)))
