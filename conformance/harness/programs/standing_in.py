"""Makes a `Program` of a user's file, and says by which rules it is judged and what those cannot show."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge_cts.backends.base import Backend, Inexpressible, Node, Program
from edge_cts.backends.pte_delegates import DelegateContents
from edge_cts.backends.pte_files import FORMAT, PTE, SIGNATURE, WEIGHTS_SUFFIX, Schedule
from edge_cts.backends.pte_reading import Method, TensorSlot
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.parts import Part
from edge_cts.conformance.harness.preparation import Prepared, prepare
from edge_cts.conformance.harness.programs.opening import Opened, open_program
from edge_cts.conformance.harness.programs.signatures import Misfit, schedule_for
from edge_cts.conformance.harness.quantized_run import Accuracy
from edge_cts.conformance.models.given import Given
from edge_cts.reference.judging.expected import Expected
from edge_cts.reference.judging.weights import Comparison, compare_weights
from edge_cts.reference.programs.queries import is_bookkeeping, is_quantize_or_dequantize, name_of

# The runtime's own work, and the copies that cross a delegate's edge or write state back.
_NOT_THE_MODELS = ("executorch_prim.", "dim_order_ops.", "et_copy.", "aten.copy_.", "aten.sym_size.")


@dataclass(frozen=True)
class ProgramCase(Case):
    """A model, with the program that was made of it elsewhere."""

    given: Given = dataclasses.field(default_factory=Given)


class StandIn:
    def __init__(self, case: ProgramCase, backend: Backend, precision: str, seed: int) -> None:
        self._opened = opened = open_program(case.given, backend)
        self._quantized = opened.quantized or backend.precision_row(precision).quantized
        self.prepared = _prepared(case, opened, precision, seed)
        try:
            self._schedule = schedule_for(opened.file, self.prepared)
        except Misfit as error:
            raise UsageError(f"{opened.path} does not fit the model {case.id}: {error}") from error

    @property
    def program(self) -> Program:
        weights = {f"weights-{at}{WEIGHTS_SUFFIX}": each for at, each in enumerate(self._opened.weights.values(), 1)}
        files = {PTE: self._opened.file.content, SIGNATURE: _signature(self._schedule), **weights}
        return Program(FORMAT, files, self._nodes(), undefined_state=self._undefined_state())

    def judged(self, part: Part) -> tuple[Part, str]:
        """The part with the rules for this program, and its flow in words."""
        weights = self._compare_weights()
        apart = ", ".join(map(str, self._opened.weights))
        notes = [f"the given program {self._opened.path}" + (f", with the weights {apart}" if apart else "")]
        if self._quantized and not part.arrived_quantized:
            calls = [[Expected("accuracy", each.value, np.inf) for each in call] for call in part.expectation.calls]
            expectation = dataclasses.replace(part.expectation, calls=calls)
            accuracy = Accuracy.without_graph(self.prepared)
            part = dataclasses.replace(part, expectation=expectation, accuracy=accuracy, by_accuracy=True)
            notes += ["it is quantized and the model is not, so only its accuracy is judged", str(weights)]
        elif loose := part.expectation.loose:
            advice = "; give the float model, and accuracy decides" if part.arrived_quantized else ""
            unproven = f"{loose}, and a given program cannot be judged in pieces{advice}"
            part = dataclasses.replace(part, unproven=part.unproven or unproven)
        elif part.needs_pieces:
            notes.append("it is judged as a whole only, where rounding can hide a small fault of one layer")
        part = dataclasses.replace(part, is_given=True, needs_pieces=False, weights=weights)
        return part, "; ".join([*notes, *self._left_open()])

    @property
    def _methods(self) -> list[Method]:
        return [self._opened.file.methods[name] for name in self._schedule.methods]

    @property
    def _contents(self) -> list[DelegateContents]:
        return [each for name in self._schedule.methods for each in self._opened.contents[name]]

    def _undefined_state(self) -> list[str]:
        """State is inside the delegates if no kernel writes it back."""
        writes = sum(op.split(".")[1].endswith("_") for method in self._methods for op in method.kernels)
        inside = writes <= len(self.prepared.expectation.updated_inputs)
        return self.prepared.updated_state if inside and not all(each.clears_state for each in self._contents) else []

    def _compare_weights(self) -> Comparison:
        if not self._quantized:
            return Comparison()
        reader, data = self._opened.backend.delegate_reader(), self._opened.named_data
        delegates = (each for method in self._methods for each in method.delegates)
        held = (weight for each in delegates for weight in reader.quantized_weights(each, data))
        return compare_weights(((each.levels, each.steps) for each in held), self.prepared.exported)

    def _nodes(self) -> list[Node]:
        kernels = (op for method in self._methods for op in method.kernels)
        nodes = [Node(op, False) for op in kernels if _computes(op) and not op.startswith(_NOT_THE_MODELS)]
        delegates = zip((each for method in self._methods for each in method.delegates), self._contents, strict=True)
        nodes += [Node(op, True) for contents in self._contents for op in contents.operators or ()]
        unread = [delegate.id for delegate, contents in delegates if contents.operators is None]
        if unread:  # Those have the rest of the model's operators.
            total = sum(
                bool(name_of(node)) and _computes(str(node.target)) for node in self.prepared.exported.graph.nodes
            )
            nodes += [Node(unread[0], True)] * max(total - len(nodes), len(unread))
        return nodes

    def _left_open(self) -> Iterator[str]:
        file, model = self._opened.file, self.prepared.model
        if others := [name for name in file.methods if name not in self._schedule.methods]:
            yield f"not called: {', '.join(others)}"
        dynamic = any(isinstance(slot, TensorSlot) and slot.dynamic for each in self._methods for slot in each.inputs)
        if dynamic and model.dynamic_shapes is None:
            yield "it takes other sizes too, which were not tried since the model has no dynamic shapes"
        if any(len(each.quantized_as or ()) > 1 for each in self._contents):
            yield "which quantized precision it has cannot be read, and is for --precision to say"
        unread = any(each.operators is None for each in self._contents)
        if unread and not all(node.delegated for node in self._nodes()):
            yield "the share delegated is an estimate"


def _prepared(case: Case, opened: Opened, precision: str, seed: int) -> Prepared:
    """At a quantized precision, the calls that are added stay near the model's own."""
    backend, row = opened.backend, opened.backend.precision_row(precision)
    if row.quantized and str(opened.float_type) == f"torch.{row.dtype}":
        try:
            return prepare(case, backend, precision, seed, backend.limits)
        except Inexpressible:
            pass  # The model is the quantized graph, and is taken as it is.
    return prepare(case, backend, opened.float_precision, seed, backend.limits)


def _computes(op: str) -> bool:
    return not (is_quantize_or_dequantize(op) or is_bookkeeping(op))


def _signature(schedule: Schedule) -> bytes:
    steps = [dataclasses.asdict(step) for step in schedule.steps]
    return json.dumps({"schedule": steps, "shared_memory": schedule.shared_memory}).encode()
