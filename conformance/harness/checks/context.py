"""What the body of a check works with: the adapter, the seed, the stages, the two comparators and the verdicts."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, cast

from torch.export import ExportedProgram

from edge_cts.backends.base import Backend
from edge_cts.backends.folding import as_program
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.harness import pipeline, stages
from edge_cts.conformance.harness.declared_limits import Beyond, BeyondLimits
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.preparation import hold_to_limits
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.equivalence import Behaviour, compare
from edge_cts.reference.judging.expected import Expectation, Results
from edge_cts.reports.failures import Failure
from edge_cts.reports.records import Verdict

if TYPE_CHECKING:
    from edge_cts.backends.executorch_backend import ExecuTorchBackend


class Concluded(BaseException):
    """Ends a check before its last line. It is no Exception, so that no handler around a pass can swallow it."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


@dataclass
class Context:
    """A body that returns has passed. What it raises is the implementation's fault only inside `under_test`."""

    backend: Backend  # with the run's options
    precision: str
    seed: int
    implementation: str
    ops: Sequence[str] = ()
    delegated: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)

    def model(self, case: Case) -> Model:
        return case.model(self.seed)

    def note(self, ops: Sequence[str], delegated: float | None = None) -> None:
        """For the record, even if the process dies."""
        self.ops, self.delegated = ops, delegated
        stages.note(ops=ops, delegated=delegated)

    @contextlib.contextmanager
    def under_test(self, stage: Stage = Stage.LOWER) -> Iterator[None]:
        stages.enter(stage)
        yield
        stages.enter(Stage.JUDGE)

    @contextlib.contextmanager
    def before_the_test(self) -> Iterator[None]:
        """An assertion that fails here shows a bad case, and says nothing of the implementation."""
        try:
            yield
        except Concluded as ending:
            self.conclude(Verdict.INVALID, f"before the implementation has run, {ending.outcome.detail}")

    def apply(self, rewrite: Callable[[ExportedProgram], Any], program: ExportedProgram) -> ExportedProgram:
        """The pass may change `program` in place."""
        with self.under_test():
            return as_program(rewrite(program))

    def edge_program(self, model: Model) -> ExportedProgram:
        """As the adapter has it before it delegates."""
        backend = cast("ExecuTorchBackend", self.backend)
        program, _ = backend.export(model.module, model.inputs[0], model.dynamic_shapes, self.precision)
        return backend.edge_program(program)

    def run(self, case: Case, edge_pass: Callable[[ExportedProgram], Any] | None = None) -> Outcome:
        """Lower, run and judge a case as the execution tests do, in this process."""
        backend = copy.copy(self.backend)
        vars(backend).update({"edge_pass": edge_pass} if edge_pass else {})
        outcome = pipeline.run_here(case, backend, self.precision, self.seed)
        if isinstance(outcome, Beyond):
            self.end_with(outcome)
        return outcome

    def decline_beyond_limits(self, model: Model) -> None:
        """Call it before the adapter lowers the model, unless that is by `run`."""
        try:
            hold_to_limits(model, self.backend.limits)
        except BeyondLimits as error:
            self.end_with(error.outcome)

    def assert_outputs(self, expectation: Expectation, results: Results, lead: str = "") -> None:
        """The comparator of outputs. `lead` starts the message."""
        if faults := judge(expectation, results).faults:
            self.end_with(
                replace(self.outcome(Verdict.WRONG_RESULT, f"{lead}{faults[0]}"), failure=Failure.of(faults[0]))
            )

    def assert_same(self, before: Behaviour, after: Behaviour, lead: str = "", **options: bool) -> None:
        """The comparator of graphs, with its options."""
        found = compare(before, after, **options)
        self.fail_if(found.status == "changed" and lead + found.detail)
        self.invalid_if(found.status == "undetermined" and lead + found.detail)

    def fail_if(self, fault: Any, verdict: Verdict = Verdict.WRONG_RESULT) -> None:
        """`fault` is the message, or anything false."""
        if fault:
            self.conclude(verdict, fault)

    def decline_if(self, shortfall: Any) -> None:
        """For an implementation that is right, but has not done what the case is about."""
        if shortfall:
            self.conclude(Verdict.DECLINED, shortfall)

    def invalid_if(self, doubt: Any) -> None:
        """For a case that cannot tell right from wrong."""
        if doubt:
            self.conclude(Verdict.INVALID, doubt)

    def conclude(self, verdict: Verdict, detail: str) -> NoReturn:
        self.end_with(self.outcome(verdict, detail))

    def end_with(self, outcome: Outcome) -> NoReturn:
        raise Concluded(outcome)

    def outcome(self, verdict: Verdict, detail: str = "") -> Outcome:
        return Outcome(verdict, detail, self.ops, self.delegated, metrics=self.metrics)
