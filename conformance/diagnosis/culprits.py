"""Names the part of a backend that a failure comes from. docs/verdicts.md gives the rules, in the order used here.

Each name rests on something that was observed. Where nothing was, the culprit is `undetermined`.
"""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case
from edge_cts.conformance.diagnosis.confirming import Confirmer
from edge_cts.conformance.diagnosis.kernels import name_kernel
from edge_cts.conformance.diagnosis.lowerings import Agreement, LoweringFinding, interpret_delegates
from edge_cts.conformance.diagnosis.passes import PassTrace, trace_passes
from edge_cts.conformance.diagnosis.stacks import Stack, stack_of_lowering
from edge_cts.conformance.diagnosis.suspects import builders_sharing_a_constant, passes_behind_builders
from edge_cts.conformance.diagnosis.symptoms import Symptom
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.replies import Reply
from edge_cts.conformance.harness.settings import HOST
from edge_cts.conformance.harness.sources import Address
from edge_cts.reports.confirmations import Confirmation
from edge_cts.reports.failures import Stage
from edge_cts.reports.records import Record, Verdict

_CHECKS_OF_PARTITIONERS = ("_sanity_check_graph_for_non_decomp_ops", "_get_node_list_with_same_tag")
_OWN_KERNEL_FAILED = "KernelCall failed"  # as ExecuTorch's runtime logs it; a delegate's failure is CALL_DELEGATE
_INPUT_REFUSED = "set_inputs()"  # as its bindings say


class Part(StrEnum):
    PARTITIONER = "partitioner"
    PASS = "pass"
    LOWERING = "lowering"
    KERNEL = "kernel"
    QUANTIZER = "quantizer"
    EXPORT = "export without"
    FALLBACK = "fallback runtime"
    UNDETERMINED = "undetermined"


@dataclass(frozen=True)
class Diagnosis:
    part: Part | None  # None if nothing failed
    evidence: str = ""
    name: str = ""
    confirmation: Confirmation | None = None  # for a pass, a builder or the partitioner

    @classmethod
    def of_culprit(cls, culprit: str, evidence: str) -> "Diagnosis":
        part = next(part for part in Part if culprit.startswith(part))
        return cls(part, evidence, culprit.removeprefix(part).strip())

    @property
    def culprit(self) -> str | None:
        return f"{self.part} {self.name}".strip() if self.part else None

    def agrees_with(self, smaller: "Diagnosis") -> bool:
        """Whether a part of the model may have the same defect. It can narrow down which kernel is meant."""
        if self.part is Part.UNDETERMINED:
            return smaller.part is not None
        if self.part is Part.KERNEL and smaller.part is Part.KERNEL:
            return self.name == smaller.name or not (self.name and smaller.name)
        return self.culprit == smaller.culprit

    def noted_in(self, record: Record) -> Record:
        if self.part is None:
            return record
        headline, _, rest = record.detail.partition("\n")
        detail = "\n".join(filter(None, (headline, f"Diagnosis: {self.evidence}", rest)))
        return record.model_copy(update={"culprit": self.culprit, "confirmation": self.confirmation, "detail": detail})


def diagnose(trials: Trials, address: Address, record: Record) -> Diagnosis:
    """`record` is what `trials` gave for that address."""
    if not record.verdict.failed:
        return Diagnosis(None)
    inquiry = _Inquiry(trials, address, record)
    return confirm(inquiry.confirmer, inquiry.conclude())


def confirm(confirmer: Confirmer, suspected: Diagnosis) -> Diagnosis:
    """If the suspect's reference does not cure the failure and that of the next suspect does, it is that one."""
    if suspected.part is Part.PARTITIONER:
        return dataclasses.replace(suspected, confirmation=confirmer.of_partitioner().confirmation)
    if suspected.part not in (Part.PASS, Part.LOWERING):
        return suspected
    own = (confirmer.of_pass if suspected.part is Part.PASS else confirmer.of_builder)(suspected.name)
    # Another reference may only step around a fault, so a suspect that could not be tried is not cleared.
    if own.tried and not own.confirmation.confirmed:
        for other in _next_suspects(confirmer, suspected):
            if other.confirmation and other.confirmation.confirmed:
                evidence = f"It shows in {suspected.culprit}, whose own reference does not mend it."
                return dataclasses.replace(other, evidence=f"{evidence} {suspected.evidence}")
    return dataclasses.replace(suspected, confirmation=own.confirmation)


def _next_suspects(confirmer: Confirmer, suspected: Diagnosis) -> Iterator[Diagnosis]:
    # A pass that was seen to spoil a valid graph is not cleared by a later one.
    if suspected.part is Part.LOWERING:
        for name in confirmer.trials.probe(passes_behind_builders, confirmer.address).value_or([]):
            yield Diagnosis(Part.PASS, "", name, confirmer.of_pass(name).confirmation)
        sharing = partial(builders_sharing_a_constant, suspected.name)
        for name in confirmer.trials.probe(sharing, confirmer.address).value_or([]):
            yield Diagnosis(Part.LOWERING, "", name, confirmer.of_builder(name).confirmation)
    yield Diagnosis(Part.PARTITIONER, confirmation=confirmer.of_partitioner().confirmation)


class _Inquiry:
    """Each kind of evidence costs a lowering, and is gathered when a rule first asks for it."""

    def __init__(self, trials: Trials, address: Address, record: Record) -> None:
        self.trials, self.address, self.record = trials, address, record
        self.symptom = Symptom.of(record)
        self.failure = self.symptom.failure
        self.died = record.verdict in (Verdict.CRASH, Verdict.TIMEOUT)
        self.in_lowering = self.failure.stage is Stage.LOWER
        self.confirmer = Confirmer(trials, address)

    def conclude(self) -> Diagnosis:
        if self.record.blame == "quantizer":
            return Diagnosis(Part.QUANTIZER, "The quantize/dequantize graph is wrong before any backend has it.")
        if settings := " and ".join(self.failure.only_with):
            return Diagnosis(Part.EXPORT, "With that setting, this failure is gone.", settings)
        found = self._changing_pass() or self._overclaim() or self._failing_pass() or self._builder()
        found = found or (self._while_lowering() if self.in_lowering else self._while_running())
        return found or Diagnosis(Part.UNDETERMINED, self._doubts())

    def _changing_pass(self) -> Diagnosis | None:
        """A pass must keep the results of any graph that it is given, whoever gave it."""
        if self.record.verdict is Verdict.WRONG_RESULT and self.interpreted.status is Agreement.AGREES:
            return None
        step = self.passes.first_wrong
        if step is None or step.status != "changed":
            return None
        return Diagnosis(Part.PASS, f"The results are wrong since this pass: {_first(step.detail)}", step.name)

    def _overclaim(self) -> Diagnosis | None:
        if self.record.delegated == 0 or (self.on_host and not self.symptom.shown_by(self.on_host)):
            return None
        restrained = self.confirmer.restrained
        withheld = restrained.facts.get("withheld")
        if not withheld or restrained.outcome.verdict in (self.record.verdict, Verdict.INVALID):
            return None
        claimed = "; and ".join(f"{op}, though {reason}" for op, reason in withheld)
        return Diagnosis(Part.PARTITIONER, f"It claims {claimed}. With that left outside, this failure is gone.")

    def _failing_pass(self) -> Diagnosis | None:
        if not self.in_lowering:
            return None
        if step := self.passes.first_wrong:
            return Diagnosis(Part.PASS, f"Given a valid graph, this pass raised {_first(step.detail)}", step.name)
        for step in self.passes.undetermined[:1]:
            if step.leaves_error(self.failure.message):
                return Diagnosis(
                    Part.PASS, "Evaluating the graph that this pass leaves gives the same error.", step.name
                )
        if self.died and not self.tracing.ok and (name := self.tracing.facts.get("current_pass")):
            return Diagnosis(Part.PASS, f"In this pass, {self.tracing.why}.", name)
        return None

    def _builder(self) -> Diagnosis | None:
        found = self.interpreted
        # A builder that emits something wrong does not explain an exception of somebody else's.
        if found.builder is None or (
            self.in_lowering and found.status is Agreement.DIFFERS and not self.stack.compiling
        ):
            return None
        return Diagnosis(Part.LOWERING, _first(found.detail), str(found.builder))

    def _while_lowering(self) -> Diagnosis | None:
        stack = self.stack
        if builder := stack.builder or (self.died and self.interpreting.facts.get("current_builder")):
            return Diagnosis(Part.LOWERING, "It happens while this builder has control.", builder)
        if stack.within("prepare_pt2e", "convert_pt2e"):
            return Diagnosis(Part.QUANTIZER, "It happens while the model is being quantized.")
        if stack.within("partition", "ops_to_not_decompose"):
            return Diagnosis(Part.PARTITIONER, "It happens while the partitioner has control.")
        if stack.within(*_CHECKS_OF_PARTITIONERS):
            return Diagnosis(Part.PARTITIONER, "ExecuTorch rejects what it has tagged, or kept whole and then left.")
        if stack.compiling and stack.delegate_without_inputs:
            return Diagnosis(Part.PARTITIONER, "It makes a delegate that has no inputs, which does not compile.")
        if stack.compiling and self.interpreted.status is Agreement.AGREES:
            return self._kernel("The emitted graph is right when interpreted, and the library fails to compile it.")
        return self._fallback() or self._kept_whole()

    def _while_running(self) -> Diagnosis | None:
        if fallback := self._fallback():
            return fallback
        if _OWN_KERNEL_FAILED in self.record.detail:
            return Diagnosis(
                Part.FALLBACK, "The runtime reports that a kernel of its own failed, outside the delegate."
            )
        if _INPUT_REFUSED in self.failure.message:
            return Diagnosis(Part.UNDETERMINED, "The runtime refuses an input, before any kernel runs.")
        if self.record.blame != "backend":
            return None
        if found := self._kept_whole() or self._input_misread():
            return found
        if self.interpreted.status is Agreement.AGREES:
            return self._kernel("The emitted graph is right when interpreted. Only the real run goes wrong.")
        if self.on_host and self.on_host.verdict is Verdict.PASS:
            return self._kernel("The same model passes on the host.")
        return None

    def _fallback(self) -> Diagnosis | None:
        info = self.trials.process.info
        if self.record.blame == "fallback":
            return Diagnosis(Part.FALLBACK, f"With no delegate, on {info.fallback}, it fails in the same way.")
        if (self.record.delegated == 0 or not info.delegates) and self.on_executorch:
            return Diagnosis(Part.FALLBACK, "Nothing is delegated.")
        return None

    def _kept_whole(self) -> Diagnosis | None:
        """The runtime lacks a kernel for an operator of the model, which it runs decomposed if there is no delegate."""
        missing = re.search(r"Missing (?:out variants|operator)\W+(?:\d+\W+)?(\w+)::(\w+)", self.record.detail)
        op = ".".join(missing.groups()) if missing else None
        if self.record.blame != "backend" or not any(each.startswith(f"{op}.") for each in self.record.ops):
            return None
        return Diagnosis(Part.PARTITIONER, f"It keeps {op} from being decomposed, and then does not take it.")

    def _input_misread(self) -> Diagnosis | None:
        """The runtime copies the inputs, so it has a part in a wholly delegated model too."""
        fallback, call = self.trials.process.info.fallback, self.failure.call
        if not (fallback and call and call == self.trials.probe(_relaid_call, self.address).value_or(None)):
            return None
        in_float = dataclasses.replace(self.trials, backend=fallback, precision="fp32")
        theirs = in_float.attempt_variant(self.address).outcome.failure
        if theirs is None or theirs.call != call:
            return None
        evidence = f"Only the call whose input has another memory format is wrong, and so it is on {fallback}."
        return Diagnosis(Part.FALLBACK, evidence)

    def _kernel(self, evidence: str) -> Diagnosis | None:
        kernels = self.interpreted.kernels
        # The fallback was tried in float, so what a quantized program leaves outside its delegates is not cleared.
        unclear = self.record.is_quantized and not self.in_lowering and self.record.delegated != 1
        # Nor is the runtime's keeping of state, if the first call is right.
        updates = any(re.fullmatch(r"aten\.\w*[^_]_\.\w+", op) for op in self.record.ops)
        call = self.failure.call
        unclear |= updates and call is not None and not (call == 1 and self.failure.output)
        # And the interpreter does not know every rule by which a library refuses to load a graph.
        unclear |= self.record.verdict is Verdict.LOAD_ERROR
        name = kernels[0] if len(kernels) == 1 and not unclear else None
        if kernels and not name and self.trials.target == HOST and not self.in_lowering:
            reply = self.trials.probe(name_kernel, self.address)
            died_too = self.died and reply.trouble and reply.trouble.kind.is_death
            name = reply.value if reply.ok else reply.facts.get("kernel") if died_too else None
        if unclear and not name:
            return None
        unnamed = f" Its ops are {', '.join(kernels)}." if kernels and not name else ""
        return Diagnosis(Part.KERNEL, evidence + unnamed, name or "")

    def _doubts(self) -> str:
        passes = self.passes
        if doubtful := passes.undetermined:
            about_passes = f"The pass {doubtful[0].name} could not be judged: {_first(doubtful[0].detail)}."
        elif passes.passes:
            about_passes = "No pass that ran is wrong."
        else:
            about_passes = f"No pass was seen ({passes.error})." if passes.error else "No pass was seen."
        return f"{about_passes} Of the emitted graph: {' '.join(self.interpreted.detail.splitlines()[:2])}"

    @cached_property
    def on_executorch(self) -> bool:
        return self.trials.probe(_is_executorch, self.address).value_or(False)

    @cached_property
    def tracing(self) -> Reply[PassTrace]:
        return self.trials.probe(trace_passes, self.address)

    @property
    def passes(self) -> PassTrace:
        return self.tracing.value_or(PassTrace([], self.tracing.why))

    @cached_property
    def interpreting(self) -> Reply[LoweringFinding]:
        return self.trials.probe(interpret_delegates, self.address)

    @property
    def interpreted(self) -> LoweringFinding:
        return self.interpreting.value_or(LoweringFinding(Agreement.UNDETERMINED, self.interpreting.why))

    @cached_property
    def stack(self) -> Stack:
        reply = self.trials.probe(stack_of_lowering, self.address)
        return reply.value if reply.ok else Stack.of_crash(reply.log)

    @cached_property
    def on_host(self) -> Outcome | None:
        """For a failure on another target."""
        if self.trials.target == HOST or self.in_lowering:
            return None
        return dataclasses.replace(self.trials, target=HOST).attempt(self.address).outcome


def _is_executorch(case: Case, backend: Backend, precision: str, seed: int) -> bool:
    return hasattr(backend, "edge_pass")


def _relaid_call(case: Case, backend: Backend, precision: str, seed: int) -> int | None:
    model = case.model(seed)
    return len(model.inputs) if model.usage.relaid else None


def _first(text: str) -> str:
    return text.partition("\n")[0]
