"""Finds out whether a user's model that fails by the documented flow is right with a setting, and says which."""

import dataclasses
import json
from collections.abc import Callable, Sequence

from edge_cts.backends.base import FOR_STATE, ExportSetting
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.harness.parts import Part
from edge_cts.conformance.harness.sources import Address
from edge_cts.reference.programs.queries import is_quantize_or_dequantize
from edge_cts.reports.records import Verdict

_VERIFIER_ERROR = "SpecViolationError"
_HOW = {
    ExportSetting.INITIALIZED_BUFFERS: (
        "ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([NAMES])]) keeps the initial value of a buffer "
        "that the model updates"
    ),
    ExportSetting.BUFFERS_OUTSIDE: "skip_mutable_buffer=True keeps such a buffer outside the delegate",
    ExportSetting.NO_VERIFIER: "EdgeCompileConfig(_check_ir_validity=False) turns off the verifier that refuses it",
    ExportSetting.QUANT_FUSION: "ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True) gives it its kernels",
    ExportSetting.SHARED_BUFFERS: "MemoryPlanningPass(share_mutable_buffers=True) gives the methods one state",
}


def with_needed_settings(
    address: Address, outcome: Outcome, part: Part | None, heeded: Sequence[str], attempt: Callable[[Address], Outcome]
) -> Outcome:
    """The failure stands, and its first line names the settings. `heeded` are the adapter's `catalogue_settings`."""

    def is_right(settings: Sequence[ExportSetting]) -> bool:
        tried = attempt(dataclasses.replace(address, settings=tuple(settings)))
        return tried.verdict in (Verdict.PASS, Verdict.DECLINED)

    is_lowered_here = address.model and not address.given.program
    needed = _worth_trying(outcome, part, heeded) if is_lowered_here and outcome.verdict.failed else []
    if not (outcome.failure and needed and is_right(needed)):
        return outcome
    for setting in list(needed):
        if (fewer := [each for each in needed if each != setting]) and is_right(fewer):
            needed = fewer
    headline, _, rest = outcome.detail.partition("\n")
    lines = [
        f"{headline.rstrip(':')}; it is right only with {' and '.join(needed)}",
        f"In your export, {'; '.join(_HOW[each] for each in needed)}.",
        f"If yours does, state it in the model file, beside any other: EXPORT_SETTINGS = {json.dumps(needed)}",
    ]
    if not str(address.model).lower().endswith(".py"):
        lines.append("That takes a Python model file, whose build() may return torch.export.load(FILE).")
    failure = outcome.failure.model_copy(update={"only_with": tuple(map(str, needed))})
    return dataclasses.replace(outcome, detail="\n".join(filter(None, (*lines, rest))), failure=failure)


def _worth_trying(outcome: Outcome, part: Part | None, heeded: Sequence[str]) -> list[ExportSetting]:
    known = [each for each in ExportSetting if each in heeded]
    if part:
        shared = [ExportSetting.SHARED_BUFFERS] if len({node.method for node in part.nodes}) > 1 else []
        return [*(each for each in known if each in FOR_STATE), *shared] if part.stateful else []
    if not known or outcome.verdict is Verdict.TIMEOUT:
        return []
    # It did not lower, and one cause may hide another. Its operators are all that is known of it.
    writes = any(op.split(".")[1].endswith("_") for op in outcome.ops)
    if any(map(is_quantize_or_dequantize, outcome.ops)):
        return [*known, ExportSetting.QUANT_FUSION]
    return known if writes or _VERIFIER_ERROR in outcome.detail else []
