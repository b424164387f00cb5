"""Constant propagation changes no result, state or side effect, and folds all that it may.

A pass is `fold(program)`, from edge program to edge program. The `quant/` cases go to one that takes `propagate_quant`.
"""

import inspect
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from parameterized import parameterized
from torch.export import ExportedProgram

from edge_cts.backends.folding import FOLDS
from edge_cts.conformance.errors import first_line
from edge_cts.conformance.harness.checks.context import Context
from edge_cts.conformance.harness.checks.rules import check
from edge_cts.conformance.suites.constant_propagation import DELEGATED_ROWS, ROWS, Folding
from edge_cts.reference.constant_propagation import MAX_GROWTH
from edge_cts.reference.judging.expected import Expectation, Value
from edge_cts.reference.programs.constants import stored_bytes, turn_constants_into_attributes, unused_constants
from edge_cts.reference.programs.queries import base_name, is_bookkeeping
from edge_cts.reference.programs.running import Instance, observe
from edge_cts.reference.programs.state import mutated_state
from edge_cts.reports.records import Verdict

Fold = Callable[..., ExportedProgram]
_NOT_COUNTED = ("clone", "getitem", "alias_copy", "_assert_tensor_metadata")


@parameterized.expand(ROWS)
@check("--const-prop", FOLDS)
def test_folding_keeps_results(folding: Folding, fold: Fold, context: Context) -> None:
    """The folded graph itself is judged, so that no runtime's fault is charged to the pass."""
    program, state = _edge_program(folding, context)
    size, unused = stored_bytes(program), unused_constants(program)
    if folding.propagate_quant:
        context.decline_if(not _takes_propagate_quant(fold) and "the pass takes no propagate_quant argument")
        fold = partial(fold, propagate_quant=True)

    folded = context.apply(fold, program)
    _assert_sound(folded, folding, state, context)
    left, growth, kept = _operators(folded), stored_bytes(folded) - size, unused_constants(folded) - unused
    context.metrics["growth_bytes"] = growth

    again = context.apply(fold, folded)
    _assert_sound(again, folding, state, context, "after a second run, ")

    missed = left - folding.remains
    context.decline_if(missed and f"left unfolded: {', '.join(missed.elements())}")
    grown = f"the results are right, but the constants grew by {growth:,} bytes; the limit is {MAX_GROWTH:,}"
    context.decline_if(growth > MAX_GROWTH and grown)
    context.decline_if(kept and f"kept constants that nothing reads any more: {', '.join(sorted(kept))}")
    settled = (_operators(again), stored_bytes(again)) == (left, size + growth)
    context.decline_if(not settled and "a second run changes the program again")


@parameterized.expand(DELEGATED_ROWS)
@check("--const-prop", FOLDS)
def test_a_folded_graph_is_lowered_rightly(folding: Folding, fold: Fold, context: Context) -> None:
    program, state = _edge_program(folding, context)
    folded = context.apply(fold, program)
    _assert_sound(folded, folding, state, context)

    lowered = context.run(replace(folding.case, tags=frozenset({"model"})), edge_pass=fold)
    if lowered.verdict.failed:
        context.end_with(replace(lowered, detail=f"the folded graph is right, but not once lowered: {lowered.detail}"))
    context.invalid_if(lowered.verdict is Verdict.INVALID and lowered.detail)
    context.decline_if(not lowered.delegated and "nothing was delegated")
    missed = _operators(folded) - folding.remains
    context.decline_if(missed and f"left unfolded: {', '.join(missed.elements())}")


def _assert_sound(
    program: ExportedProgram, folding: Folding, state: list[str], context: Context, lead: str = ""
) -> None:
    """Three calls leave exactly what they leave in eager PyTorch, and nothing is gone that had to stay."""
    model = context.model(folding.case)
    eager = observe(
        model.module, model.inputs, lambda: {name: operator.attrgetter(name)(model.module) for name in state}
    )
    try:
        instance = Instance(program)
        got = observe(instance, model.inputs, lambda: {name: instance.state.get(name) for name in state})
    except Exception as error:
        context.conclude(Verdict.WRONG_RESULT, f"{lead}the folded program does not run: {first_line(error)}")
    wanted, values = ([[Value.of(value) for value in call.values()] for call in side] for side in (eager, got))
    context.assert_outputs(Expectation.within(wanted, names=list(eager[0])), values, f"{lead}it differs from eager: ")
    try:
        program.validate()
    except Exception as error:
        context.conclude(Verdict.WRONG_RESULT, f"{lead}the folded program's signature is wrong: {error}")
    missing = folding.remains - _operators(program)
    context.fail_if("with_effects" in missing and f"{lead}a side effect is gone")
    # In the quantization mode all that remains is out of bounds; in the other, quantize and dequantize are.
    barred = [op for op in missing if folding.propagate_quant or "quantize_" in op]
    context.fail_if(barred and f"{lead}folded what this mode must leave alone: {', '.join(barred)}")


def _edge_program(folding: Folding, context: Context) -> tuple[ExportedProgram, list[str]]:
    """With the names of the state that it updates, which a wrong pass may lose."""
    program = context.edge_program(context.model(folding.case))
    if folding.as_attributes:
        turn_constants_into_attributes(program)
    context.note([op for op in dict.fromkeys(_calls(program)) if "." in op and not is_bookkeeping(op)])
    context.invalid_if(not folding.remains < _operators(program) and "the case has nothing to fold")
    with context.before_the_test():
        _assert_sound(program, folding, mutated_state(program), context)
    return program, mutated_state(program)


def _calls(program: ExportedProgram) -> list[str]:
    from edge_cts.backends.edge_graph import operator_name

    return [operator_name(node) for node in program.graph.nodes if node.op == "call_function"]


def _operators(program: ExportedProgram) -> Counter[str]:
    return Counter(name for name in map(base_name, _calls(program)) if name not in _NOT_COUNTED)


def _takes_propagate_quant(fold: Fold) -> bool:
    try:
        inspect.signature(fold).bind(None, propagate_quant=True)
    except TypeError:
        return False
    return True
