"""Gives the verdict on one pass and one case."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from executorch.exir import EdgeProgramManager
from torch.export import ExportedProgram

from edge_cts.backends.edge_graph import operator_name
from edge_cts.backends.folding import Pass, load_pass, run_pass
from edge_cts.conformance.harness import stages
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.suites.const_prop import programs
from edge_cts.conformance.suites.const_prop.cases import FoldCase
from edge_cts.reference.constant_propagation import MAX_GROWTH
from edge_cts.reference.programs.queries import is_bookkeeping
from edge_cts.reports.records import Verdict


def check_graph(case: FoldCase, implementation: str, as_attributes: bool = False) -> Outcome:
    """Judge the folded graph itself, so that no runtime's fault is charged to the pass."""
    return _fold(case, implementation, as_attributes, run_twice=True)[0]


def check_delegated(case: FoldCase, implementation: str) -> Outcome:
    """Judge the folded graph, then what XNNPACK makes of it."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.runtime import Runtime

    outcome, folded = _fold(case, implementation, as_attributes=False, run_twice=False)
    if folded is None or outcome.verdict.failed:
        return outcome
    expected = programs.observe_eager(case, [])

    stages.enter(Stage.LOWER)
    edge = EdgeProgramManager(folded, compile_config=programs.EDGE_CONFIG).to_backend(XnnpackPartitioner())
    delegated = "executorch_call_delegate" in programs.count_operators(edge.exported_program())
    pte = edge.to_executorch().buffer
    stages.enter(Stage.LOAD)
    loaded = Runtime.get().load_program(pte)
    method = loaded.load_method("forward")
    stages.enter(Stage.RUN)
    actual = list(programs.observe(lambda x: method.execute([x]), case.build()[1]))

    stages.enter(Stage.JUDGE)
    if difference := programs.first_difference(actual, expected):
        detail = f"the folded graph is right, but not once XNNPACK has lowered it: {difference}"
        return replace(outcome, verdict=Verdict.WRONG_RESULT, detail=detail)
    return outcome if delegated else replace(outcome, verdict=Verdict.DECLINED, detail="nothing was delegated")


def _fold(
    case: FoldCase, implementation: str, as_attributes: bool, run_twice: bool
) -> tuple[Outcome, ExportedProgram | None]:
    program = programs.edge_program(case, as_attributes)
    calls = (operator_name(node) for node in program.graph.nodes if node.op == "call_function")
    ops = [op for op in dict.fromkeys(calls) if "." in op and not is_bookkeeping(op)]
    judge = _Judge(case, program)

    stages.enter(Stage.LOWER, ops=ops)
    function: Pass | None = load_pass(implementation, case.propagate_quant)
    if function is None:
        return Outcome(Verdict.DECLINED, "the pass takes no propagate_quant argument", ops), None
    folded = run_pass(function, program)

    stages.enter(Stage.JUDGE)
    metrics = {"growth_bytes": float(programs.stored_bytes(folded) - judge.size)}
    fault, shortfall = judge.fault(folded), judge.shortfall(folded)
    if run_twice and not fault:
        once = (programs.count_operators(folded), programs.stored_bytes(folded))
        stages.enter(Stage.LOWER)
        folded = run_pass(function, folded)
        stages.enter(Stage.JUDGE)
        if fault := judge.fault(folded):
            fault = f"after a second run, {fault}"
        elif (programs.count_operators(folded), programs.stored_bytes(folded)) != once:
            shortfall = shortfall or "a second run changes the program again"
    verdict = Verdict.WRONG_RESULT if fault else Verdict.DECLINED if shortfall else Verdict.PASS
    return Outcome(verdict, fault or shortfall or "", ops, metrics=metrics), folded


class _Judge:
    """Takes note of the program before the pass, which is free to change it in place."""

    def __init__(self, case: FoldCase, program: ExportedProgram) -> None:
        self.size = programs.stored_bytes(program)
        self._case = case
        self._inputs = case.build()[1]
        self._state = programs.mutated_state(program)
        self._unused = programs.unused_constants(program)
        self._remains = Counter(case.remains.split())
        self._expected = programs.observe_eager(case, self._state)
        before = programs.count_operators(program)
        if not self._remains < before:
            raise ValueError(
                f"the case is wrong: '{case.remains}' is not a proper part of '{_listed(before.elements())}'"
            )
        if fault := self.fault(program):
            raise ValueError(f"the program is wrong before any pass: {fault}")

    def fault(self, program: ExportedProgram) -> str | None:
        """What the pass has changed that it must not."""
        try:
            actual = programs.observe_program(program, self._inputs, self._state)
        except Exception as error:
            return f"the folded program does not run: {type(error).__name__}: {error}"
        if difference := programs.first_difference(actual, self._expected):
            return difference
        try:
            program.validate()
        except Exception as error:
            return f"the folded program's signature is wrong: {error}"
        missing = self._remains - programs.count_operators(program)
        if "with_effects" in missing:
            return "a side effect is gone"
        # In the quantization mode all that remains is out of bounds; in the other, quantize and dequantize are.
        if barred := [op for op in missing if self._case.propagate_quant or "quantize_" in op]:
            return f"folded what this mode must leave alone: {_listed(barred)}"
        return None

    def shortfall(self, program: ExportedProgram) -> str | None:
        """Why a program that computes the right results still earns no pass."""
        if missed := programs.count_operators(program) - self._remains:
            return f"left unfolded: {_listed(missed.elements())}"
        if (growth := programs.stored_bytes(program) - self.size) > MAX_GROWTH:
            return f"the results are right, but the constants grew by {growth:,} bytes; the limit is {MAX_GROWTH:,}"
        if unused := programs.unused_constants(program) - self._unused:
            return f"kept constants that nothing reads any more: {_listed(sorted(unused))}"
        return None


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names)
