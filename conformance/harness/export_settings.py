"""Finds out whether a user's model that fails by the documented flow is right with a setting, and says which."""

import dataclasses
import json
from collections.abc import Callable, Sequence

from edge_cts.backends.base import ExportSetting
from edge_cts.conformance.checks import Outcome
from edge_cts.conformance.harness.pipeline import Part
from edge_cts.conformance.sources import Address
from edge_cts.reports.records import Verdict

_VERIFIER_ERROR = "SpecViolationError"
_HOW = {
    ExportSetting.INITIALIZED_BUFFERS: (
        "ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([NAMES])]) keeps the initial value of a buffer "
        "that the model updates"
    ),
    ExportSetting.BUFFERS_OUTSIDE: "skip_mutable_buffer=True keeps such a buffer outside the delegate",
    ExportSetting.NO_VERIFIER: "EdgeCompileConfig(_check_ir_validity=False) turns off the verifier that refuses it",
}


def with_needed_settings(
    address: Address, outcome: Outcome, part: Part | None, heeded: Sequence[str], attempt: Callable[[Address], Outcome]
) -> Outcome:
    """The failure stands, and its first line names the settings. `heeded` are the adapter's `catalogue_settings`."""

    def is_right(settings: Sequence[ExportSetting]) -> bool:
        tried = attempt(dataclasses.replace(address, settings=tuple(settings)))
        return tried.verdict in (Verdict.PASS, Verdict.DECLINED)

    needed = [each for each in ExportSetting if each in heeded]
    if not (address.model and outcome.verdict.failed and needed and _may_help(outcome, part) and is_right(needed)):
        return outcome
    for setting in list(needed):
        if (fewer := [each for each in needed if each != setting]) and is_right(fewer):
            needed = fewer
    headline, _, rest = outcome.detail.partition("\n")
    lines = [
        f"{headline}; it is right only with {' and '.join(needed)}",
        f"In your export, {'; '.join(_HOW[each] for each in needed)}.",
        f"If yours does, state it in the model file, beside any other: EXPORT_SETTINGS = {json.dumps(needed)}",
    ]
    if not address.model.lower().endswith(".py"):
        lines.append("That takes a Python model file, whose build() may return torch.export.load(FILE).")
    return dataclasses.replace(outcome, detail="\n".join(filter(None, (*lines, rest))))


def _may_help(outcome: Outcome, part: Part | None) -> bool:
    if part:
        return part.stateful
    # It did not lower, so all that is known of its state is whether some operator writes in place.
    writes = any(op.split(".")[1].endswith("_") for op in outcome.ops)
    return outcome.verdict is not Verdict.TIMEOUT and (writes or _VERIFIER_ERROR in outcome.detail)
