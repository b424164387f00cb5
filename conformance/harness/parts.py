"""One case's share of a lowered program, with all that is known of it before the program runs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from edge_cts.backends.base import Node
from edge_cts.conformance.harness import delegation
from edge_cts.conformance.harness.declared_limits import Beyond
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.preparation import Prepared
from edge_cts.conformance.harness.quantized_run import Accuracy, QuantizedRun, quantizer_fault
from edge_cts.conformance.models.prequantized import has_quantized_operators
from edge_cts.reference.judging.distribution import Distribution
from edge_cts.reference.judging.expected import Expectation
from edge_cts.reference.judging.faults import Fault
from edge_cts.reference.judging.pieces import is_deep
from edge_cts.reference.judging.weights import Comparison
from edge_cts.reference.precision import Precision
from edge_cts.reference.programs.queries import declared_dtype, module_path
from edge_cts.reports.failures import Failure
from edge_cts.reports.records import Verdict


@dataclass(frozen=True)
class Part:
    """One case's share of a program, and what is expected of it."""

    id: str
    ops: list[str]
    nodes: list[Node]
    inputs: range  # positions among the program's flat inputs
    outputs: range
    expectation: Expectation
    declined: str = ""  # why a right result is no pass
    must_run: bool = True
    quantizer_fault: Outcome | None = None  # found before the program is run
    accuracy: Accuracy | None = None  # at a quantized precision
    arrived_quantized: bool = False
    unproven: str = ""  # why a right result proves nothing
    needs_pieces: bool = False  # one wrong layer could be lost in the rounding errors of all
    right_in_pieces: bool = False
    stateful: bool = False  # its calls update buffers or parameters
    state_fault: Fault | None = None  # it reads memory that nobody has cleared, so a right result is luck
    distribution: Distribution | None = None  # of its outputs, if they are independent draws
    is_given: bool = False  # the program is a user's own file
    by_accuracy: bool = False  # a user's quantized program, with only the float model to hold it against
    weights: Comparison = dataclasses.field(default_factory=Comparison)  # a user's quantized program's with the model's
    has_task: bool = False  # it has data to be evaluated on
    left_out: str = ""  # what of the user's model this is not
    beyond: Beyond | None = None  # the backend's limits, so that it is in no program

    @classmethod
    def left_unlowered(cls, id: str, beyond: Beyond) -> "Part":
        none, nothing = range(0), Expectation([[]], [])
        return cls(id, list(beyond.ops), [], none, none, nothing, declined=beyond.detail, must_run=False, beyond=beyond)

    @property
    def unrun(self) -> Outcome:
        """Of one that need not run."""
        return self.beyond or self.outcome(Verdict.DECLINED, self.declined)

    @property
    def delegated(self) -> float:
        return sum(node.delegated for node in self.nodes) / max(len(self.nodes), 1)

    def outcome(self, verdict: Verdict, detail: str = "", **fields: Any) -> Outcome:
        return Outcome(verdict, detail, self.ops, self.delegated, **fields)


def with_proof(part: Part, prepared: Prepared, precision: Precision) -> Part:
    tags, graph, expectation = prepared.case.tags, prepared.exported.graph_module, part.expectation
    arrived = prepared.case.is_model and has_quantized_operators(prepared.exported)
    narrow = any(declared_dtype(node) in (torch.float16, torch.bfloat16) for node in graph.graph.nodes)
    coarse = (not precision.keeps_float32 or arrived or narrow) and is_deep(graph.graph)
    too_wide = prepared.case.is_whole_model and bool(coarse or expectation.loose or expectation.random)
    return dataclasses.replace(
        part,
        # A piece shows state that the model masks. Whether that may be undefined is for the whole model to say.
        state_fault=None if prepared.case.in_pieces else part.state_fault,
        arrived_quantized=arrived,
        has_task=prepared.model.task is not None,
        left_out=prepared.model.left_out,
        unproven=("" if "random" in tags else expectation.random) or prepared.untried,
        needs_pieces=too_wide or prepared.more_pieces,
    )


def with_delegation(part: Part, prepared: Prepared, subject: Sequence[str]) -> Part:
    if not part.delegated:
        return dataclasses.replace(part, declined="nothing was delegated", must_run=prepared.case.is_model)
    outside = [] if prepared.case.is_model else delegation.left_outside(subject, part.nodes)
    return dataclasses.replace(part, declined=f"not delegated: {', '.join(outside)}") if outside else part


def with_quantization(
    part: Part,
    prepared: Prepared,
    subject: Sequence[str],
    run: QuantizedRun,
    prefix: str,
    inputs: Sequence[Any],
    precision: Precision,
) -> Part:
    updated, all_updated = part.expectation.updated_inputs, run.expectation.updated_inputs
    first_updated = len(run.results[0]) - len(all_updated)
    own = [*part.outputs, *(first_updated + all_updated.index(part.inputs[position]) for position in updated)]
    expectation = dataclasses.replace(part.expectation, calls=[[c[at] for at in own] for c in run.expectation.calls])
    accuracy = Accuracy.of(prepared, expectation, [[call[at] for at in own] for call in run.results])

    nodes = [node for node in run.module.graph.nodes if f"{module_path(node)}.".startswith(prefix)]
    in_float = delegation.left_in_float(subject, nodes)
    refused = len(in_float) == len(subject) or (in_float and not prepared.case.is_model)
    fault = quantizer_fault(prepared, run, nodes, prefix, inputs, accuracy, precision)
    return dataclasses.replace(
        part,
        expectation=expectation,
        accuracy=accuracy,
        declined=part.declined or (f"not quantized: {', '.join(in_float)}" if refused else ""),
        quantizer_fault=Outcome(Verdict.WRONG_RESULT, str(fault), failure=Failure.of(fault)) if fault else None,
        must_run=part.must_run or bool(fault),
    )
